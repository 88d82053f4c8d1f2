"""Tables, ratios and a chart from the measurements."""

import statistics

from matplotlib.figure import Figure

from benchmarks.speed.workloads import UNTUNED

OURS = "seed_dist"
PEERS = ("SEED RL", "TFP eager", "TFP tf.function", "TFP XLA", "Distrax", "torch", "torch.compile")


def median(row, name):
    record = row["records"].get(name, {"error": "not run"})
    return None if "error" in record else statistics.median(record["seconds"])


def title(row):
    return f"{row['workload']}, batch {' × '.join(f'{size:,}' for size in row['batch'])}"


def progress_line(row):
    cells = [
        f"{name} {record.get('error') or format(1e6 * median(row, name), '.0f')}"
        for name, record in row["records"].items()
    ]
    return (
        f"{row['step']} {'loop' if row['loop'] else 'call'} {title(row)} (µs): {' | '.join(cells)}"
    )


def ratio(row, names, ours=OURS):
    """The fastest of these contenders' time over ours."""
    times = [seconds for name in names if (seconds := median(row, name))]
    return min(times) / median(row, ours) if times and median(row, ours) else None


def _first_call_ratio(row, ours):
    """Our first call's time over that of SEED RL's module."""
    if not (median(row, ours) and median(row, "SEED RL")):
        return None
    first = [row["records"][name]["compile"] + median(row, name) for name in (ours, "SEED RL")]
    return first[0] / first[1]


def _summary(values):
    values = [value for value in values if value]
    if not values:
        return "not run"
    span = f"{min(values):.2f} to {max(values):.2f}"
    return f"{statistics.geometric_mean(values):.2f}× ({span} over {len(values)} rows)"


def markdown(header, lines):
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def time_cell(row, name):
    record = row["records"][name]
    if "error" in record:
        return record["error"][:30]
    seconds = median(row, name)
    spread = (max(record["seconds"]) - min(record["seconds"])) / 2 / seconds
    return _number(1e3 * seconds) + (f" ±{spread:.0%}" if len(record["seconds"]) > 1 else "")


def _cost_cell(row, name):
    record = row["records"][name]
    return "" if "error" in record else f"{record['compile']:.2f} / {record['memory'] / 2**20:,.0f}"


def table_of(rows, cell):
    names = list(rows[0]["records"])
    lines = [[title(row), *(cell(row, name) for name in names)] for row in rows]
    return markdown(["Row", *names], lines)


def _rows_of(table, step, loop=False, untuned=False):
    kind = step, loop, untuned
    return [row for row in table if (row["step"], row["loop"], row["workload"] in UNTUNED) == kind]


def summary(table, pairs):
    learner, actor = _rows_of(table, "learner"), _rows_of(table, "actor")
    looped = _rows_of(table, "learner", loop=True)
    untuned = _rows_of(table, "learner", untuned=True)
    scaling = [p for p in pairs if p["kind"] != "objects"]

    def over_floor(rows):
        return [1 / x for r in rows if list(r["batch"]) == [32000] and (x := ratio(r, ["floor"]))]

    figures = {
        "SEED RL over `methods`": [ratio(r, ["SEED RL"], "methods") for r in learner],
        "The same on untuned sizes": [ratio(r, ["SEED RL"], "methods") for r in untuned],
        "First call of `methods` over SEED RL's": [
            _first_call_ratio(r, "methods") for r in learner
        ],
        "Fastest peer over `seed_dist`": [ratio(r, PEERS) for r in learner],
        "The same inside a loop": [ratio(r, PEERS) for r in looped],
        "Fastest peer over `XLA`": [ratio(r, PEERS, "XLA") for r in learner],
        "Fastest peer over `XLA, native`": [ratio(r, PEERS, "XLA, native") for r in learner],
        "`seed_dist` over the floor, batch 32,000": over_floor(learner),
        "The same over the floor inside a loop": over_floor(looped),
        "Actor step: fastest peer over eager `seed_dist`": [ratio(r, PEERS) for r in actor],
        "Actor step: SEED RL over `methods`": [ratio(r, ["SEED RL"], "methods") for r in actor],
        "TFP objects over the methods": [p["time"] for p in pairs if p["kind"] == "objects"],
        "Time at ten times the size": [p["time"] for p in scaling],
        "Memory at ten times the size": [p["memory"] for p in scaling],
    }
    return markdown(["Ratio", "Geometric mean"], [[k, _summary(v)] for k, v in figures.items()])


def chart(rows, path):
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    axes = figure.subplots()
    for peer, marker in zip(PEERS, "*osD^vP", strict=True):
        points = [(value, i) for i, row in enumerate(rows) if (value := ratio(row, [peer]))]
        if points:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=peer)
    axes.axvline(1, color="black")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(rows)), map(title, rows))
    axes.invert_yaxis()
    axes.set_xlabel("Peer's time over seed_dist's (right of the line, seed_dist is faster)")
    axes.set_title("Learner step, called from Python")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110)


def _pairs_table(pairs):
    cells = {}
    for pair in pairs:
        memory = "" if pair["kind"] == "objects" else f" / {pair['memory']:.1f}×"
        cells.setdefault(title(pair), {})[pair["kind"]] = f"{pair['time']:.2f}×{memory}"
    return markdown(
        ["Row", "Objects", "10× the batch: time / memory", "10× the dimensions: time / memory"],
        [
            [name, *(row.get(kind, "") for kind in ("objects", "batch", "dimensions"))]
            for name, row in cells.items()
        ],
    )


def write(table, pairs, directory):
    sections = [summary(table, pairs)]
    for step in ("learner", "actor"):
        for loop in (False, True):
            rows = _rows_of(table, step, loop)
            if rows:
                where = "inside a loop" if loop else "called from Python"
                sections += [f"### {step.capitalize()} step, {where}", table_of(rows, time_cell)]
            if rows and (step, loop) == ("learner", False):
                sections += [
                    "Tracing and compiling (s) / a call's peak memory (MiB):",
                    table_of(rows, _cost_cell),
                ]
                chart(rows, directory / "speed.png")
    if rows := _rows_of(table, "learner", untuned=True):
        sections += ["### Learner step, on untuned sizes", table_of(rows, time_cell)]
    sections += ["### seed_dist against itself, on the learner step", _pairs_table(pairs)]
    (directory / "tables.md").write_text("\n\n".join(sections) + "\n")
    print(sections[0])
