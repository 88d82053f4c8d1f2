"""Draw the learning curve of one run or several, and their heads' entropy and saturation."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seed_dist._learners import files, flag_values
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.metrics import MetricsFiles
from seed_dist._src.for_learners import flag

_MOST_HEADS = 5  # Of one run, in one panel.
_LABELS = {
    "episode_return": "latest episodes",
    "episode_return_100": "last 100 episodes",
    "eval_return": "greedy evaluation",
}


class _Curve(NamedTuple):
    metric: str
    frames: list[int]
    values: list[float]


class _Panel(NamedTuple):
    """The metrics whose names have these `starts`. Of many heads, those that `rank` highest."""

    title: str
    starts: tuple[str, ...]
    rank: Callable[[Sequence[float]], float] = max
    ranked_by: str = "highest"


_PANELS = (
    _Panel("Episode return", ("episode_return", "eval_return")),
    _Panel("Entropy (nats)", ("entropy/",), lambda x: max(x) - min(x), "most changed"),
    _Panel("Share of saturated actions", ("saturation/",)),
)


@dataclasses.dataclass(frozen=True)
class _Flags:
    logdir: tuple[str, ...] = flag(
        (), "The directory of a training run. Repeat it to compare several.", repeats=True
    )
    output: str | None = flag(
        None, "The picture to write: .png, .svg or .pdf. Unset, plot.png in the last logdir."
    )


FLAGS = {"Plot": dataclasses.fields(_Flags)}


def _style(text: str) -> Any:
    """Matplotlib's settings under which a user's text, such as `text`, stays as it is."""
    from matplotlib import font_manager

    others = [] if text.isascii() else sorted(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in others if "Last Resort" not in name)]
    return {"text.parse_math": False, "svg.fonttype": "none", "font.family": fonts}


def _curves(logdir: Path, typed: str) -> list[_Curve]:
    curves: dict[str, _Curve] = {}
    for line in MetricsFiles(logdir).read():
        for name, value in line.items():
            if value is not None and any(name.startswith(panel.starts) for panel in _PANELS):
                curve = curves.setdefault(name, _Curve(name, [], []))
                curve.frames.append(line["frames"])
                curve.values.append(value)
    if not curves:
        raise RunError(f"There are no metrics in --logdir={typed!r}.")
    return list(curves.values())


def _names(logdirs: Sequence[Path]) -> list[str]:
    """Each one's path from the folder that holds them all."""
    folder = os.path.commonpath([x.parent for x in logdirs])
    return [os.fsencode(x.relative_to(folder)).decode(errors="replace") for x in logdirs]


def _draw_panel(axes: Any, panel: _Panel, runs: dict[str, list[_Curve]]) -> None:
    labels, title = [], None
    for run_name, curves in runs.items():
        shown = [curve for curve in curves if curve.metric.startswith(panel.starts)]
        if len(shown) > _MOST_HEADS:
            title = f"The {_MOST_HEADS} {panel.ranked_by} of {len(shown)} heads"
            shown = sorted(shown, key=lambda curve: -panel.rank(curve.values))[:_MOST_HEADS]
        for metric, frames, values in shown:
            axes.plot(frames, values, marker="o" if len(frames) == 1 else None, label="curve")
            label = _LABELS.get(metric, metric.partition("/")[2])
            labels.append(f"{run_name}: {label}" if len(runs) > 1 else label)
    axes.set_ylabel(panel.title)
    axes.grid(alpha=0.3)
    legend = axes.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    # Set afterwards, since a legend leaves out a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _draw(runs: dict[str, list[_Curve]]) -> Any:
    from matplotlib.figure import Figure

    metrics = [curve.metric for curves in runs.values() for curve in curves]
    panels = [panel for panel in _PANELS if any(x.startswith(panel.starts) for x in metrics)]
    height = max(2.8, 0.2 * _MOST_HEADS * len(runs) + 0.5)  # Room for the legend.
    figure = Figure(figsize=(10, height * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        _draw_panel(axes, panel, runs)
    column[-1].set_xlabel("Frames")
    figure.suptitle(", ".join(runs))
    return figure


def run(given: dict[str, Any]) -> None:
    flags = flag_values.section(_Flags, given)
    logdirs = {x: files.local_path(x, "logdir") for x in flags.logdir if x}
    if not logdirs:
        raise RunError("Give --logdir: The directory of a training run.")
    curves = {path.resolve(): _curves(path, typed) for typed, path in logdirs.items()}
    runs = dict(zip(_names(list(curves)), curves.values(), strict=True))
    output = files.local_path(flags.output or str([*logdirs.values()][-1] / "plot.png"), "output")

    import matplotlib

    text = "".join([*runs, *(curve.metric for each in runs.values() for curve in each)])
    kind = output.suffix[1:].lower()
    with matplotlib.rc_context(_style(text)):
        figure = _draw(runs)
        if kind not in figure.canvas.get_supported_filetypes():
            raise RunError(f"--output must end in .png, .svg or .pdf, but got {str(output)!r}.")
        files.check_same_type(output, "output")
        with files.writing(output), files.atomic_write(output) as file:
            figure.savefig(file, format=kind, dpi=120)
    print(f"Wrote {output}.")
