"""The learner under a real `TPUStrategy`, whose resolver is a mock. Graphs are traced, never run.

The real resolver asks cloud metadata servers, so nothing here may make one.
"""

import contextlib
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import seed_dist
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.run import JobSettings
from seed_dist._learners.training import cluster as clusters
from seed_dist._learners.training.cluster import Cluster
from seed_dist._src.backends import devices, hooks
from tests.learners.rig import Rig
from tests.running import TINY, saved

HOST = "/job:localhost/replica:0/task:0"


@pytest.fixture
def initialize(monkeypatch, own_programs):
    """Stands in for a TPU of two cores. Gives the mock of `initialize_tpu_system`."""
    resolver, initialize = mock.MagicMock(), mock.Mock()
    cores = [mock.Mock() for _ in range(2)]
    for i, core in enumerate(cores):
        core.name = f"{HOST}/device:TPU:{i}"
    metadata = resolver.get_tpu_system_metadata.return_value
    metadata.configure_mock(devices=cores, num_cores=2, num_hosts=1, num_of_cores_per_host=2)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", lambda _: resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", mock.Mock())
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", initialize)
    monkeypatch.setattr(clusters, "_TPUS", {}, raising=False)
    return initialize


def connected(**flags):
    cluster = Cluster(JobSettings(strategy="tpu", **flags))
    cluster.connect()
    return cluster


def test_a_process_initialises_its_tpu_once(initialize):
    assert connected().strategy is connected().strategy
    assert initialize.call_count == 1
    with pytest.raises(RunError, match="uses the TPU 'local'"):
        connected(tpu_name="another")


@pytest.fixture
def graphs(monkeypatch):
    """Each function that holds a TPU computation gives ones, and adds its graph to this list."""
    found, stock = [], type(tf.function(abs)).__call__

    def call(function, *arguments, **keywords):
        if tf.executing_eagerly() and function.python_function.__module__.endswith(".replicas"):
            traced = function.get_concrete_function(*arguments)
            found.append(traced.graph)
            return tf.nest.map_structure(
                lambda x: tf.ones(x.shape, x.dtype),
                traced.structured_outputs,
                expand_composites=True,
            )
        return stock(function, *arguments, **keywords)

    monkeypatch.setattr(type(tf.function(abs)), "__call__", call)
    return found


def as_on_a_tpu_vm(monkeypatch):
    """But arrays stay on the host."""
    monkeypatch.setattr(hooks, "XLA_ON_CPU", False)
    monkeypatch.setattr(hooks, "has_accelerator", lambda: True)
    monkeypatch.setattr(devices, "on", lambda device: contextlib.nullcontext())


def operations(graph):
    """With those of the functions that it calls."""
    nested = [
        node for function in graph.as_graph_def().library.function for node in function.node_def
    ]
    return [*graph.as_graph_def().node, *nested]


def test_a_whole_run_gets_past_its_first_update(initialize, graphs, monkeypatch, tmp_path):
    as_on_a_tpu_vm(monkeypatch)
    flags = {**TINY, "strategy": "tpu", "total_environment_frames": 32}
    seed_dist.train("CartPole-v1", logdir=tmp_path, **flags)
    assert saved(tmp_path)["updates"] == 2
    assert any(node.op == "CrossReplicaSum" for node in operations(graphs[-1]))


NETWORKS = {
    "mlp": {"env": "MixedCounter"},
    "lstm": {"env": "Counter", "lstm_size": 2},
    "small_conv": {"env": "Screen", "network": "small_conv", "lstm_size": 2},
    "nature": {"env": "LargeScreen", "network": "nature"},
    "impala": {"env": "Screen", "network": "impala", "lstm_size": 2},
}


@pytest.mark.parametrize(
    ("agent", "network"),
    [
        *[("ppo", "nature"), ("ppo", "lstm")],  # Each agent without memory, and with it.
        *[("vtrace", "mlp"), ("vtrace", "impala")],
        *[("sac", "mlp"), ("sac", "small_conv")],
    ],
)
def test_an_update_has_static_shapes_one_all_reduce_and_no_native_op(
    agent, network, initialize, graphs, monkeypatch
):
    replay = (
        {"replay_start": 1, "batch_size": 12, "updates_per_frame": 0.1} if agent == "sac" else {}
    )
    rig = Rig(agent=agent, spread=0.1, **NETWORKS[network], **replay)
    unroll = rig.unroll()
    as_on_a_tpu_vm(monkeypatch)
    learner = rig.learner_on(connected(), 0.9)
    assert isinstance(learner._cluster.strategy, tf.distribute.TPUStrategy)
    work = rig.work(unroll, learner)
    assert learner.update(work._replace(schedule=work.schedule[:, :1]), 1, 1e-3) is not None

    assert len(graphs) >= 2
    for graph in graphs:
        nodes = operations(graph)
        kinds = [node.op for node in nodes]
        assert kinds.count("TPUReplicateMetadata") == 1
        assert kinds.count("CrossReplicaSum") == (graph is graphs[-1])
        assert not {"SeedDistKernel", "XlaCallModule", "PyFunc", "EagerPyFunc"} & set(kinds)
        assert not [key for node in nodes for key in node.attr if key.startswith("_seed_dist")]
        (metadata,) = [node for node in nodes if node.op == "TPUReplicateMetadata"]
        assert (metadata.attr["num_replicas"].i, list(metadata.attr["padding_map"].list.s)) == (
            2,
            [],
        )
        floats = [x for op in graph.get_operations() for x in op.outputs if x.dtype.is_floating]
        assert [x for x in floats if not x.shape.is_fully_defined()] == []
    (reduce,) = [op for op in graphs[-1].get_operations() if op.type == "CrossReplicaSum"]
    assert reduce.inputs[0].shape[0] >= np.size(rig.weights)
