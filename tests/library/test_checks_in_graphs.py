"""What eager code refuses, a graph refuses too, though its shapes and values come only later."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from tests.helpers import box, close, every_mode, f32, for_space

pytestmark = pytest.mark.compiles

INF = np.inf
THREE, PAIR = (
    for_space(spaces.Discrete(3)),
    for_space(spaces.Dict({"腕": spaces.MultiDiscrete([2, 2])})),
)
GRID, BITS = for_space(box(-INF, INF, (2, 3))), for_space(spaces.MultiBinary(2))
OWN = seed_dist.ParametricDistribution(2, lambda p: tfp.distributions.Normal(p[..., 0], 1.0))


@pytest.mark.parametrize(
    ("d", "rows", "message"),
    [
        (THREE, f32([[0, 0, -1e9], [1, 0, 1]]), "boolean or 0/1"),
        (THREE, np.int32([[0, 2, 1], [1, 0, 1]]), "boolean or 0/1"),
        (THREE, f32([[1, np.nan, 1], [1, 0, 1]]), "boolean or 0/1"),
        (BITS, np.array([[True, False], [True, True]]), "no categorical logits"),
    ],
    ids=["additive", "count", "nan", "bits"],
)
@every_mode
def test_a_bad_mask_is_an_error_or_else_nan_in_its_row(call, d, rows, message):
    p = tf.zeros(d.param_size)
    if call.in_xla:
        masked = call(d.apply_mask, p, rows)
        assert np.isnan(masked[0]).all()
        close(masked[1], np.where(rows[1], 0, -INF), 0)
        return
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        call(d.apply_mask, p, rows)
    close(call(d.apply_mask, p, rows[1]), np.where(rows[1], 0, -INF), 0)


def masked_pair(p, first, second):
    return PAIR.apply_mask(p, {"腕": (first, second)})


def sample(p, seed):
    return THREE.sample(p, tf.cast(seed, tf.int32))


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("ranks_known", [True, False])
@pytest.mark.parametrize(
    ("fn", "good", "bad", "message"),
    [
        (THREE.log_prob, [(4, 3), (2, 4)], [(4, 3), (4, 1)], "last.axis.of.1"),
        (THREE.log_prob, [(1, 3), (1, 1)], [(4, 2), (1, 4)], "Parameters.must"),
        (GRID.normalize, [(5, 2, 3)], [(5, 3, 2)], "Actions.must"),
        (OWN.entropy, [(5, 2)], [(5, 3)], "Parameters.must"),
        (sample, [(3,), (2,)], [(3,), (3,)], "seed.must"),
    ],
    ids=["column", "width", "transposed", "own", "seed"],
)
def test_shapes_that_were_unknown_while_tracing(fn, good, bad, message, ranks_known, jit_compile):
    signature = [tf.TensorSpec([None] * len(x) if ranks_known else None) for x in good]
    traced = tf.function(fn, signature, jit_compile=jit_compile, autograph=False)
    close(traced(*map(tf.ones, good)), fn(*map(tf.ones, good)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        traced(*map(tf.ones, bad))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_pieces_of_a_mask_whose_widths_only_add_up(jit_compile, kernels):
    signature = [tf.TensorSpec([4]), *[tf.TensorSpec([None], tf.bool)] * 2]
    traced = tf.function(masked_pair, signature, jit_compile=jit_compile, autograph=False)
    close(traced(tf.zeros(4), [True, False], [True, True]), [0, -INF, 0, 0], 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"mask.at.path"):
        traced(tf.zeros(4), [True], [False, True, True])
