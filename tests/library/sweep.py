"""The accuracy sweep: locs in ±50, stds from 1e-3 to 1e3, actions from the centre to the bounds."""

import itertools

import numpy as np

from tests.helpers import f32
from tests.library.families import FAMILIES, HIGH, LOW, exact_log_probs, oracle_of

NAMES = [
    "normal",
    "above",
    "below",
    "tanh",
    "clipped",
    "censored",
    "truncated",
    "beta",
    "full",
    "full_tanh",
    "full_clipped",
]
LOCS = [-50, -12, -3, -1, -0.3, 0, 0.01, 0.9, 1, 1.01, 2, 5, 50]
STDS = [1e-3, 3e-3, 1e-2, 0.1, 0.5, 1, 3, 10, 100, 1e3]
POSITIONS = [-1, -0.9995, -0.9, -0.3, 0, 0.011, 0.5, 0.998, 1]


def _parameters(name, loc, std):
    excess = max(std - 1e-3, 1e-9)
    raw = excess + np.log(-np.expm1(-excess))
    if name.startswith("full"):
        return [loc, -loc / 2, 0, raw, raw, raw, 0.5 * std, -0.3 * std, 0.2 * std]
    return [loc, raw]  # For Beta these two set the concentrations.


def _action(name, position):
    if name in ("above", "below"):
        return [(1 if name == "above" else -1) * (1 + 25 * (1 + position) ** 2)]
    action = (LOW + HIGH) / 2 + (HIGH - LOW) / 2 * position
    return [action] * (3 if name.startswith("full") else 1)


def sweep(name, stride=1):
    """For each quantity, its float32 arguments and its exact values."""
    case = FAMILIES[name]
    grid = list(itertools.product(LOCS, STDS))[::stride]
    p = f32([_parameters(name, loc, std) for loc, std in grid])
    near = f32([_parameters(name, loc + 0.1 * min(std, 1), 1.1 * std) for loc, std in grid])
    q = np.concatenate([near, np.random.default_rng(0).permutation(p)])
    rows = np.repeat(p, len(POSITIONS), 0)
    actions = f32([_action(name, position) for position in POSITIONS] * len(p))
    oracles = [oracle_of(case, row) for row in p]
    kl = [a.kl(oracle_of(case, b)) for a, b in zip(oracles * 2, q, strict=True)]
    return {
        "log_prob": ((rows, actions), np.float64(exact_log_probs(case, rows, actions))),
        "entropy": ((p,), np.float64([oracle.entropy() for oracle in oracles])),
        "kl_divergence": ((np.concatenate([p, p]), q), np.float64(kl)),
    }


def errors(actual, exact):
    """Absolute or relative, whichever is smaller. NaN stays NaN."""
    return np.abs(np.float64(actual) - exact) / np.maximum(1, np.abs(exact))
