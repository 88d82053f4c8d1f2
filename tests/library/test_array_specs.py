"""The specs of dm_env and TF-Agents, and plain containers of specs and spaces."""

import collections
import types

import numpy as np
import pytest
import tensorflow as tf
import tree
from dm_env import specs
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.python.framework.tensor import BoundedTensorSpec  # Which TF-Agents exports.

from seed_dist import ActionHead
from tests.helpers import close, for_space
from tests.library.families import SEED

Pair = collections.namedtuple("Pair", "left right")
SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
INTEGERS = st.sampled_from([np.int8, np.uint8, np.int32, np.int64])
LEAVES = st.one_of(
    st.builds(specs.DiscreteArray, st.integers(1, 9), INTEGERS),
    st.builds(specs.BoundedArray, SHAPES, INTEGERS, st.integers(0, 3), st.integers(3, 9)),
    st.builds(specs.BoundedArray, SHAPES, FLOATS, st.sampled_from([-np.inf, -0.1]), st.just(0.3)),
    st.builds(specs.Array, SHAPES, FLOATS | st.just(bool)),
)
NESTS = st.recursive(
    LEAVES,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=3),
        st.tuples(parts, parts),
        st.builds(Pair, parts, parts),
        st.dictionaries(st.sampled_from("zay"), parts, min_size=1),
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(NESTS)
def test_dm_env_accepts_every_action(nest):
    d = ActionHead.from_config(ActionHead(nest).get_config()).distribution
    p = np.random.default_rng(0).choice(np.float32([-50, 0, 1, 50]), (3, d.param_size))
    for action in d.sample(p, SEED):
        value = d.to_env(action)
        tf.nest.assert_same_structure(nest, value)
        tf.nest.assert_same_structure(nest, d.unpack_actions(action))
        tree.map_structure(lambda spec, x: spec.validate(x), nest, value, check_types=False)
        close(d.from_env(value), action, 1e-3)


def test_bounds_are_inclusive_and_broadcast():
    nest = {
        "move": specs.BoundedArray((2,), np.int32, [-1, 2], 3),
        "arm": Pair(BoundedTensorSpec([2, 1], tf.float32, 0, [[2], [4]]), spaces.Discrete(2)),
        "word": BoundedTensorSpec([], tf.int64, 0, 99_999),
        "push": [tf.TensorSpec([1]), types.SimpleNamespace(shape=(), dtype="float32")],
    }
    d = for_space(nest)
    assert list(d.heads) == [("move",), ("arm", 0), ("arm", 1), ("word",), ("push", 0), ("push", 1)]
    sizes = [head.distribution.param_size for head in d.heads.values()]
    assert sizes == [5 + 2, 4, 2, 100_000, 2, 2]
    value = d.to_env(d.mode(tf.range(d.param_size, dtype=tf.float32)))
    assert (type(value["arm"]), type(value["push"])) == (Pair, list)
    assert (value["move"].tolist(), value["word"]) == ([3, 3], 99_999)
    close(value["arm"].left, [[2], [4]])
    batch = d.to_env(d.mode(tf.zeros([3, d.param_size])))
    assert (batch["move"].tolist(), batch["push"][0].shape) == ([[-1, 2]] * 3, (3, 1))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (specs.Array((2,), np.int32), "integers need a minimum and a maximum"),
        (specs.StringArray(()), "dtype must be a NumPy integer, float or bool"),
        (specs.Array((0,), np.float32), "shape must be known, and not empty"),
        (tf.TensorSpec([None, 2]), "shape must be known"),
        (tf.TensorSpec(None), "shape must be known"),
        (BoundedTensorSpec([], tf.float32, 1, 0), "minimum, 1.0, must be at most its maximum"),
        (specs.BoundedArray((), np.int64, -(2**63), 2**63 - 1), "past the limit"),
        ([], "it is empty"),
        (np.zeros(3), "no gym or Gymnasium space, and no array spec"),
        (spaces.Space((3,), np.float32), "no gym or Gymnasium space, and no array spec"),
    ],
)
def test_what_is_refused_is_named_by_its_path(spec, message):
    with pytest.raises(ValueError, match=rf"path \('a', 0\).*{message}"):
        for_space({"a": [spec]})
