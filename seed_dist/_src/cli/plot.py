"""Draw a run's learning curve, and each head's entropy and saturation."""

import os
from typing import Any

from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.errors import RunError
from seed_dist._src.runs import files
from seed_dist._src.runs.metrics import MetricsFiles

_PANELS = {
    ("episode_return", "eval_return"): "Episode return",
    ("entropy/",): "Entropy (nats)",
    ("saturation/",): "Share of saturated actions",
}


def define(given: CommandFlags) -> None:
    given.add_logdir()
    given.add_output("The picture to write: .png, .svg or .pdf. Unset, plot.png in the logdir.")


def _style(text: str) -> Any:
    """Matplotlib's settings under which a user's text, such as `text`, stays as it is."""
    from matplotlib import font_manager

    others = [] if text.isascii() else sorted(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in others if "Last Resort" not in name)]
    return {"text.parse_math": False, "svg.fonttype": "none", "font.family": fonts}


def _draw(lines: list[dict[str, Any]], names: list[str], heading: str) -> Any:
    from matplotlib.figure import Figure

    panels = {
        title: curves
        for starts, title in _PANELS.items()
        if (curves := [name for name in names if name.startswith(starts)])
    }
    figure = Figure(figsize=(8, 2.8 * len(panels)), layout="constrained")
    labels = {
        "episode_return": "latest episodes",
        "episode_return_100": "last 100 episodes",
        "eval_return": "greedy evaluation",
    }
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (title, curves) in zip(column, panels.items(), strict=True):
        for name in curves:
            points = [line for line in lines if line.get(name) is not None]
            axes.plot(
                [point["frames"] for point in points],
                [point[name] for point in points],
                marker="o" if len(points) == 1 else None,
                label="curve",
            )
        axes.set_ylabel(title)
        axes.grid(alpha=0.3)
        # Set afterwards, since a legend leaves out a label that starts with an underscore.
        for text, name in zip(axes.legend().get_texts(), curves, strict=True):
            text.set_text(labels.get(name, name.partition("/")[2]))
    column[-1].set_xlabel("Frames")
    figure.suptitle(heading)
    return figure


def run(given: CommandFlags) -> None:
    logdir = given.path("logdir")
    output = given.path("output") if given["output"] else logdir / "plot.png"
    lines = MetricsFiles(logdir).read()
    names = list(dict.fromkeys(name for line in lines for name in line))
    if not any(name.startswith(starts) for name in names for starts in _PANELS):
        raise RunError(f"There are no metrics in --logdir={given['logdir']!r}.")

    import matplotlib

    heading = os.fsencode(logdir.resolve().name).decode(errors="replace")
    kind = output.suffix[1:].lower()
    with matplotlib.rc_context(_style("".join([heading, *names]))):
        figure = _draw(lines, names, heading)
        if kind not in figure.canvas.get_supported_filetypes():
            raise RunError(f"--output must end in .png, .svg or .pdf, but got {str(output)!r}.")
        files.check_same_type(output, "output")
        with files.writing(output), files.atomic_write(output) as file:
            figure.savefig(file, format=kind, dpi=120)
    print(f"Wrote {output}.")
