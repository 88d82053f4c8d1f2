"""Worst errors against mpmath over the whole sweep, beside stock TFP's. Prints a table."""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import integrate, special, stats

from tests.helpers import box, config, for_space, using
from tests.library import sweep

tfb, tfd = tfp.bijectors, tfp.distributions
MIDDLE, HALF = (sweep.LOW + sweep.HIGH) / 2, (sweep.HIGH - sweep.LOW) / 2
RESCALE = [tfb.Shift(MIDDLE), tfb.Scale(HALF)]
KERNELS = ("native", "portable")  # A cell is the worse of these.
MAPS = {
    "above": [tfb.Shift(1.0), tfb.Softplus()],
    "below": [tfb.Shift(-1.0), tfb.Scale(-1.0), tfb.Softplus(), tfb.Scale(-1.0)],
    "tanh": [*RESCALE, tfb.Tanh()],
    "clipped": RESCALE,
    "truncated": RESCALE,
    "beta": [tfb.Shift(sweep.LOW), tfb.Scale(2 * HALF)],
}


def stock(name, p):
    """The same family from TFP's own classes."""
    p = tf.constant(p)
    if name == "censored":
        raise NotImplementedError
    if name.startswith("full"):
        d0, d1, d2 = tf.unstack(tf.nn.softplus(p[:, 3:6]) + 1e-3, axis=1)
        entries = [d0, 0 * d0, 0 * d0, p[:, 6], d1, 0 * d0, p[:, 7], p[:, 8], d2]
        base = tfd.MultivariateNormalTriL(p[:, :3], tf.reshape(tf.stack(entries, 1), [-1, 3, 3]))
    else:
        loc, std = p[:, :1], tf.nn.softplus(p[:, 1:]) + 1e-3
        if name == "beta":
            base = tfd.Beta(1 + tf.nn.softplus(p[:, :1]), 1 + tf.nn.softplus(p[:, 1:]))
        else:
            base = (
                tfd.TruncatedNormal(loc, std, -1, 1)
                if name == "truncated"
                else tfd.Normal(loc, std)
            )
        base = tfd.Independent(base, 1)
    maps = MAPS.get(name.removeprefix("full_"))
    return tfd.TransformedDistribution(base, tfb.Chain(maps)) if maps else base


def stock_cell(name, quantity, arguments, exact):
    first, *rest = arguments
    try:
        rest = [stock(name, rest[0])] if quantity == "kl_divergence" else rest
        errors = sweep.errors(getattr(stock(name, first), quantity)(*rest), exact)
    except NotImplementedError:
        return "none"
    broken = ~np.isfinite(errors)
    worst = f"{errors[~broken].max():.0e}"
    return f"{worst}, {broken.mean():.0%} not finite" if broken.any() else worst


def error(kernels, distribution, quantity, arguments, exact):
    with using(kernels):
        return sweep.errors(getattr(distribution, quantity)(*arguments), exact).max()


def print_mixture_errors(rows=300):
    """Of 4 tanh normals on one element, with normal parameters and a step of 0.1 in each."""
    d, rng = for_space(box(), config(action_components=4)), np.random.default_rng(0)
    old = rng.normal(size=(rows, d.param_size))
    new, x = old + 0.1 * rng.normal(size=old.shape), np.linspace(-25, 25, 20_001)

    def log_density(parameters):  # Before the tanh.
        (named,) = d.head_parameters(parameters).values()
        each = stats.norm(named["loc"], named["std"]).logpdf(x)
        return special.logsumexp(each, 1, np.asarray(named["weights"])[..., None])

    p, q, log_slope = log_density(old), log_density(new), -2 * np.log(np.cosh(x))
    entropy, kl = (integrate.trapezoid(np.exp(p) * f, x) for f in (log_slope - p, p - q))
    for name, values in (
        ("entropy, less the truth", d.entropy(old) - entropy),
        ("KL, over the truth", d.kl_divergence(old, new) / kl),
    ):
        print(f"A mixture's {name}: least, median, most", np.quantile(values, [0, 0.5, 1]).round(2))


def main():
    print("| Family | Log-prob | TFP | Entropy | TFP | KL | TFP |\n|" + " --- |" * 7)
    worst = []
    for name in sweep.NAMES:
        d = sweep.FAMILIES[name].distribution
        cells = [
            d._backend.dispatcher.family.label
            + {"above": ", lower bound", "below": ", upper bound"}.get(name, "")
        ]
        for quantity, (arguments, exact) in sweep.sweep(name).items():
            worst.append(
                np.max([error(kernels, d, quantity, arguments, exact) for kernels in KERNELS])
            )
            cells += [f"{worst[-1]:.0e}", stock_cell(name, quantity, arguments, exact)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print_mixture_errors()
    sys.exit(0 if np.max(worst) < 1e-4 else "An error is above 1e-4.")


if __name__ == "__main__":
    main()
