"""Timing several contenders on one row, once their results agree."""

import dataclasses

import numpy as np


def check_agreement(row, name, results, ours):
    """Exact quantities must match. Those with noise in them must match on average."""
    squashed = any(not part.choices for part in row.parts)
    if row.step == "actor":
        exact, noisy = [], [1]
    elif row.step == "imitation":
        exact, noisy = [0, 1], []
    else:
        exact, noisy = ([0, 1, 3], [2, 4]) if squashed else (range(5), [])
    for i in exact:
        np.testing.assert_allclose(results[i], ours[i], 2e-3, 1e-3 * row.iterations, err_msg=name)
    for i in noisy:
        gap = np.subtract(results[i], ours[i])
        # Our log-prob of a saturated sample is the tail's, where the peers' is the density.
        slack = 0.02 * np.abs(ours[i]).mean() if squashed and row.step == "actor" else 0
        slack += 1e-5 * np.abs(ours[i]).mean()  # Rounding, where there is no noise.
        assert abs(gap.mean()) <= 5 * gap.std() / len(gap) ** 0.5 + slack, (name, i, gap.mean())


def time_rounds(contenders, records, rounds):
    for i in range(rounds):
        for contender in contenders[:: -1 if i % 2 else 1]:
            record = records[contender.name]
            if "error" not in record:
                answer = contender.ask("time")
                record.setdefault("seconds", []).append(answer.pop("seconds", None))
                record.update(answer)
    for contender in contenders:
        if "error" not in records[contender.name]:
            contender.ask("unload")


def measure(row, contenders, rounds):
    # Memory holds one contender of the widest row at a time, so there they cannot alternate.
    wide = row.workload == "Box(921600)"
    records, results = {}, {}
    for group in [[contender] for contender in contenders] if wide else [contenders]:
        for contender in group:
            name = contender.name
            records[name] = contender.ask("load", **dataclasses.asdict(row))
            results[name] = records[name].pop("results", None)
            if results[name] and name != "floor":
                check_agreement(row, name, results[name], results["seed_dist"])
        time_rounds(group, records, 1 if wide else rounds)
    return records
