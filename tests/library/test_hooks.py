"""A TensorFlow or a NumPy that has dropped something private."""

import importlib.util
import pkgutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats

from seed_dist._src.backends import compiling, dispatch, hooks, library
from tests.helpers import (
    box,
    close,
    f32,
    for_space,
    given_std,
    using,
    value_and_gradient,
    without_compiling,
)

pytestmark = pytest.mark.compiles


def hooks_without(gone):
    """A fresh import of the hooks, and the names that it probed. `gone(name)` hides one."""
    resolve, probed = pkgutil.resolve_name, []

    def hide(name):
        probed.append(name)
        if gone(name):
            raise AttributeError(name)
        return resolve(name)

    module = importlib.util.module_from_spec(hooks.__spec__)
    with mock.patch.object(pkgutil, "resolve_name", hide):
        hooks.__spec__.loader.exec_module(module)
    return module, probed


NAMES = hooks_without(lambda name: False)[1]


@pytest.fixture
def lose(monkeypatch):
    """lose(names) is as if this process had started without those hooks."""

    def forget():
        dispatch._loads_or_warns.cache_clear()
        compiling._trace.cache_clear()

    def apply(names):
        for name, value in vars(hooks_without(names.__contains__)[0]).items():
            if not name.startswith("__"):
                monkeypatch.setattr(hooks, name, value)
        monkeypatch.setattr(library, "_loaded", None)
        forget()

    yield apply
    forget()


def test_this_tensorflow_has_every_hook():
    assert NAMES
    assert not hooks.MISSING


def test_a_probe_refuses_what_has_gone_or_takes_other_arguments():
    fresh, _ = hooks_without(lambda name: False)
    assert fresh.probe("shutil:which", 1)
    refused = [("no_such_module:x", None), ("shutil:no_such_name", None), ("shutil:which", 9)]
    assert [fresh.probe(*each) for each in refused] == [None] * 3
    assert [name for name, _ in refused] == fresh.MISSING


@pytest.mark.parametrize("name", NAMES, ids=lambda name: name.partition(":")[2])
def test_without_one_hook_results_are_right_and_one_line_says_so(name, lose, caplog):
    lose([name])
    d, p = for_space(box(-np.inf, np.inf), given_std()), f32([[0.5, 2.0]])
    with without_compiling():  # The next test compiles.
        assert d.sample(p).shape == (1, 1)
        value, gradient = value_and_gradient(lambda p: d.log_prob(p, [[1.5]]), p)
    close(value, [stats.norm.logpdf(1.5, 0.5, 2)])
    close(gradient, [[1 / 4, 1 / 8 - 1 / 2]])
    (line,) = (record.getMessage() for record in caplog.records if record.name == "seed_dist")
    assert name in line
    with using("native"), pytest.raises(RuntimeError, match="gone or changed"):
        d.entropy(p)


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
@pytest.mark.parametrize("names", [NAMES, [n for n in NAMES if "xla_context" in n]], ids=len)
def test_without_any_hook_every_mode_is_right(names, mode, lose):
    lose(names)
    d = for_space(spaces.Tuple((spaces.Discrete(3), box(-np.inf, np.inf))), given_std())

    def step(p):
        return *d.sample_and_log_prob(p), *value_and_gradient(d.entropy, p)

    run = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla", autograph=False)
    actions, log_prob, entropy, gradient = run(tf.constant([0.0, 1.0, -np.inf, 0.5, 2.0]))
    logs = special.log_softmax([0.0, 1.0])
    own = stats.entropy(np.exp(logs))
    close(log_prob, logs[int(actions[0])] + stats.norm.logpdf(actions[1], 0.5, 2))
    close(entropy, own + stats.norm.entropy(0.5, 2))
    close(gradient, [*(-np.exp(logs) * (logs + own)), 0, 0, 1 / 2])


def test_the_tpu_build_compiles_nothing_for_the_host(monkeypatch):
    monkeypatch.setattr(hooks, "XLA_ON_CPU", False)
    d, p = for_space(box(-np.inf, np.inf), given_std()), np.float64([0.5, 2.0])
    function = compiling.own_function(lambda p: value_and_gradient(d.entropy, p))
    assert "_XlaMustCompile" not in str(function.get_concrete_function(p).function_def)
    assert "PartitionedCall" not in str(function.get_concrete_function(p).function_def)
    close(function(p)[0], stats.norm.entropy(0.5, 2))
