"""Draw the metrics of one run or several. Runs that differ only in their seed share a band."""

import dataclasses
import difflib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_dist._learners import files, flag_values
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import curves
from seed_dist._learners.runs.curves import Curve
from seed_dist._src.for_learners import flag

# For each setting, by its label, the curve of each metric.
_Settings = dict[str, dict[str, Curve]]

_MOST_HEADS = 5  # Of one run, in one panel.
_DASHES = "-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))
_LABELS = {
    "episode_return": "latest episodes",
    "episode_return_100": "last 100 episodes",
    "eval_return": "greedy evaluation",
}


class _Panel(NamedTuple):
    """The metrics of these `names`, or under them. Of many heads, those that `rank` highest."""

    title: str
    names: tuple[str, ...]
    rank: Callable[[np.ndarray], float] = np.max
    ranked_by: str = "highest"

    def shows(self, metric: str) -> bool:
        return any(metric == name or metric.startswith(f"{name}/") for name in self.names)


_PANELS = (
    _Panel("Episode return", tuple(_LABELS)),
    _Panel("Entropy (nats)", ("entropy",), np.ptp, "most changed"),
    _Panel("Share of saturated actions", ("saturation",)),
)


@dataclasses.dataclass(frozen=True)
class _Flags:
    logdir: tuple[str, ...] = flag(
        (), "The directory of a training run. Repeat it to compare several.", repeats=True
    )
    metrics: tuple[str, ...] = flag(
        (),
        "Those to draw, with commas between, each in a panel. 'std' stands for every std/HEAD. "
        "Unset, the returns, the entropy and the saturation.",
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


def _panels(wanted: Sequence[str], logged: Sequence[str]) -> list[_Panel]:
    panels = [_Panel(name, (name,)) for name in (x.strip().rstrip("/") for x in wanted)]
    for panel in panels:
        if not any(map(panel.shows, logged)):
            similar = difflib.get_close_matches(panel.title, logged, 1)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"They have {logged!s:.600}."
            raise RunError(f"--metrics has {panel.title!r}, which no run has logged. {hint}")
    if not (panels := panels or [panel for panel in _PANELS if any(map(panel.shows, logged))]):
        raise RunError(f"No run has logged a return. Give --metrics, from {logged!s:.600}.")
    return panels


def _draw_panel(axes: Any, panel: _Panel, settings: _Settings) -> None:
    labels, title = [], None
    for index, (setting, each) in enumerate(settings.items()):
        shown = list(filter(panel.shows, each))
        if len(shown) > _MOST_HEADS:
            title = f"The {_MOST_HEADS} {panel.ranked_by} of {len(shown)} heads"
            shown = sorted(shown, key=lambda x: -panel.rank(each[x].values.mean(0)))[:_MOST_HEADS]
        for position, metric in enumerate(shown):
            frames, values = each[metric]
            # Of several settings, each keeps one colour through all the panels.
            style = (
                {"color": f"C{index}", "linestyle": _DASHES[position]} if len(settings) > 1 else {}
            )
            marker = "o" if len(frames) == 1 else None
            (line,) = axes.plot(frames, values.mean(0), marker=marker, label="curve", **style)
            if len(values) > 1:
                band = values.min(0), values.max(0)
                axes.fill_between(frames, *band, color=line.get_color(), alpha=0.2, linewidth=0)
            part = _LABELS.get(metric, metric.partition("/")[2]) if metric != panel.title else ""
            labels.append(": ".join(filter(None, [setting * (len(settings) > 1), part])) or setting)
    axes.set_ylabel(panel.title)
    axes.grid(alpha=0.3)
    legend = axes.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    # Set afterwards, since a legend leaves out a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _draw(settings: _Settings, panels: Sequence[_Panel]) -> Any:
    from matplotlib.figure import Figure

    height = max(2.8, 0.2 * _MOST_HEADS * len(settings) + 0.5)  # Room for the legend.
    figure = Figure(figsize=(10, height * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        _draw_panel(axes, panel, settings)
    column[-1].set_xlabel("Frames")
    has_bands = any(len(x.values) > 1 for each in settings.values() for x in each.values())
    bands = "The mean over seeds, in a band from their least to their greatest"
    figure.suptitle(bands if has_bands else ", ".join(settings))
    return figure


def run(given: dict[str, Any]) -> None:
    flags = flag_values.section(_Flags, given)
    logdirs = {files.local_path(x, "logdir"): x for x in flags.logdir if x}
    if not logdirs:
        raise RunError("Give --logdir: The directory of a training run.")
    settings = curves.by_setting(curves.read({path.resolve(): x for path, x in logdirs.items()}))
    logged = list(dict.fromkeys(metric for each in settings.values() for metric in each))
    panels = _panels(flags.metrics, logged)
    output = files.local_path(flags.output or str([*logdirs][-1] / "plot.png"), "output")

    import matplotlib

    kind = output.suffix[1:].lower()
    with matplotlib.rc_context(_style("".join([*settings, *logged]))):
        figure = _draw(settings, panels)
        if kind not in figure.canvas.get_supported_filetypes():
            raise RunError(f"--output must end in .png, .svg or .pdf, but got {str(output)!r}.")
        files.check_same_type(output, "output")
        with files.writing(output), files.atomic_write(output) as file:
            figure.savefig(file, format=kind, dpi=120)
    print(f"Wrote {output}.")
