"""Draws docs/images/densities.png."""

import numpy as np
from gymnasium.spaces import Box
from matplotlib.figure import Figure

import seed_dist

FAMILIES = {
    name: {"action_postprocessor": name}
    for name in ("Tanh", "ClippedIdentity", "Censored", "Truncated")
}
FAMILIES["beta"] = {"action_base": "beta"}


def main():
    figure = Figure(figsize=(13, 3.2), layout="constrained")
    actions = np.linspace(-0.995, 0.995, 400, dtype=np.float32)[:, None]
    for axes, (name, arguments) in zip(
        figure.subplots(1, 5, sharey=True), FAMILIES.items(), strict=True
    ):
        config = seed_dist.continuous_action_config(**arguments)
        d = seed_dist.get_parametric_distribution_for_action_space(Box(-1, 1, (1,)), config)
        for p in ([0.0, 0.0], [-0.4, -1.5], [1.5, -0.7]):
            (line,) = axes.plot(actions, np.exp(d.log_prob(p, actions)), label=f"parameters {p}")
            if name == "Censored":
                axes.plot(
                    [-1, 1], np.exp(d.log_prob(p, [[-1.0], [1.0]])), "o", color=line.get_color()
                )
        axes.set(
            title=f"{name} (dots: masses)" if name == "Censored" else name,
            xlabel="Action",
            ylim=(0, 2.5),
        )
    figure.axes[0].set_ylabel("exp(log_prob)")
    figure.axes[1].legend(fontsize=8)
    figure.savefig("docs/images/densities.png", dpi=90)


if __name__ == "__main__":
    main()
