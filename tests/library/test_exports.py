"""A caller's graph, exported with default settings: it runs without this package or a compiler."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium import spaces
from tensorflow.core.protobuf import saved_model_pb2

from seed_dist._src.backends import choice
from tests import fresh, graphs
from tests.helpers import box, close, config, f32, for_space
from tests.library.families import FAMILIES, SAME_FORMULAS, exact_log_probs, oracle_of, other_terms

pytestmark = pytest.mark.compiles

_WITHOUT_THE_PACKAGE = """
import sys
import numpy as np
import tensorflow as tf

model, given, results = tf.saved_model.load("."), np.load("given.npz"), {}
for name, parameters in given.items():
    for rows in (1, 3):
        for key, value in getattr(model, name)(parameters[:rows]).items():
            results[f"{name} {key}"] = value
assert not [name for name in sys.modules if name.startswith(("seed_dist", "tensorflow_prob"))]
np.savez("results.npz", **results)
"""


def serving(d):
    def serve(p):
        sample, log_prob = d.sample_and_log_prob(p, [1, 2])
        return {"sample": sample, "log_prob": log_prob, "entropy": d.entropy(p), "mode": d.mode(p)}

    return tf.function(serve, [tf.TensorSpec([None, d.param_size])], autograph=False)


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_a_saved_model_runs_in_a_process_without_the_package(tmp_path):
    names = [name for name in FAMILIES if name not in SAME_FORMULAS]
    module, rng, given = tf.Module(), np.random.default_rng(0), {}
    for name in names:
        d = FAMILIES[name].distribution
        given[name] = f32(rng.normal(0, 0.5, (3, d.param_size)))
        setattr(module, name, serving(d))
    given["terms"] = f32(rng.normal(size=(3, 8)))
    module.terms = tf.function(other_terms, [tf.TensorSpec([None, 8])], autograph=False)
    with choice.uncompiled():
        here = {x: getattr(module, x).python_function(given[x]) for x in given}
    tf.saved_model.save(module, tmp_path)
    stored = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    assert not graphs.needs_a_compiler_or_this_package(stored.meta_graphs[0].graph_def)

    np.savez(tmp_path / "given.npz", **given)
    fresh.run_code(_WITHOUT_THE_PACKAGE, tmp_path)
    there = np.load(tmp_path / "results.npz")
    for name in names:
        exact = exact_log_probs(FAMILIES[name], given[name], there[f"{name} sample"])
        close(there[f"{name} log_prob"], exact, 1e-3)
    for name, values in here.items():
        for key, value in values.items():
            close(there[f"{name} {key}"], value)


def as_tflite(function, *specs):
    """`function` in TFLite's interpreter. The converter's default allows only built-in ops."""
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    model = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert()
    return tf.lite.Interpreter(model_content=model).get_signature_runner()


@pytest.mark.parametrize(
    "name",
    ["categorical", "wide", "ragged", "bernoulli", "normal", "clipped", "above", "mixed_box"],
)
def test_tflite_samples_and_scores(name):
    case = FAMILIES[name]
    d, rows = case.distribution, 2000
    row = f32(np.random.default_rng(0).normal(0, 0.5, d.param_size))

    def serve(p):
        sample, own = d.sample_and_log_prob(p)
        scores = {"own": own, "log_prob": d.log_prob(p, sample), "entropy": d.entropy(p)}
        return {"sample": sample, "other": d.sample(p), "mode": d.mode(p), **scores}

    lite = as_tflite(serve, tf.TensorSpec([None, d.param_size]))
    assert len(lite(p=row[None])["sample"]) == 1
    found, oracle = lite(p=np.tile(row, (rows, 1))), oracle_of(case, row)
    close(found["own"][:9], exact_log_probs(case, [row] * 9, found["sample"][:9]), 1e-3)
    close(found["log_prob"], found["own"])
    close(found["entropy"][0], oracle.entropy())
    close(found["mode"][0], d.mode(row))
    assert np.any(found["sample"] != found["other"])
    samples = np.float64(found["sample"]).reshape(rows, -1)
    error = samples.mean(0) - np.float64(oracle.moments(1))
    assert np.all(np.abs(error) < 6 * samples.std(0) / rows**0.5)  # TFLite's noise has no seed.


def test_tflite_draws_distinct_choices_and_decodes_features():
    d, logits = for_space(spaces.Discrete(4)), f32([[0, 90, -np.inf, 50]])

    def serve(p):
        return {"distinct": d.sample_distinct(d.mix_uniform(p, 0), 4), "action": d.denormalize(p)}

    found = as_tflite(serve, tf.TensorSpec([None, 4]))(p=logits)
    assert (found["distinct"].T.tolist(), found["action"].tolist()) == ([[1, 3, 0, 0]], [1])


@pytest.mark.parametrize("batch", [2, None])
def test_tflite_masks_a_joint(batch):
    d = for_space(spaces.Tuple((spaces.Discrete(3), box(-np.inf, np.inf))), config())

    def serve(p, mask):
        masked = d.apply_mask(p, (mask, None))
        return {"sample": d.sample(masked), "entropy": d.entropy(masked)}

    lite = as_tflite(serve, tf.TensorSpec([batch, 5]), tf.TensorSpec([batch, 3], tf.bool))
    found = lite(p=np.zeros((2, 5), np.float32), mask=np.array([[0, 0, 1], [1, 1, 0]], bool))
    assert found["sample"][0, 0] == 2 != found["sample"][1, 0]
    close(found["entropy"], scipy.stats.norm.entropy() + np.log([1, 2]))


def test_a_mask_needs_no_op_that_onnx_lacks():
    d = for_space(spaces.Discrete(3))
    masked = tf.function(d.apply_mask).get_concrete_function(
        tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, 3], tf.bool)
    )
    assert "BroadcastArgs" not in graphs.op_types(masked.graph.as_graph_def())
    found = masked(tf.ones([2, 1, 3]), tf.constant([[True, False, True], [False, True, True]]))
    close(found, [[[1, -np.inf, 1], [-np.inf, 1, 1]]] * 2)
