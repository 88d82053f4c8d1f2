"""Learning curves, as the manual shows them."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.commands import metrics


def of(logdir, metric="episode_return_100"):
    """A run's points: frames, and the metric."""
    return [(line["frames"], line[metric]) for line in metrics(logdir)]


def draw(panels, path):
    """`panels` maps a title, and then a label, to the points of each seed. A label is a colour."""
    figure = Figure(figsize=(1 + 3.5 * len(panels), 3.4), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, labels) in zip(grid, panels.items(), strict=True):
        for colour, (label, seeds) in enumerate(labels.items()):
            for points in seeds:
                (line,) = axes.plot(*zip(*points, strict=True), color=f"C{colour}", linewidth=1)
            line.set_label(label)
        axes.set(title=title, xlabel="Frames", ylabel="Training return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if len(labels) > 1:
            axes.legend()
    figure.savefig(path, dpi=100)
