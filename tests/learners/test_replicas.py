"""The learner on two logical CPUs, and how a process finds its devices and its peers."""

import json

import numpy as np
import pytest
import tensorflow as tf

import seed_dist
from seed_dist._learners.agents import batches
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.run import JobSettings
from seed_dist._learners.training.cluster import Cluster, _mirrored
from seed_dist._learners.training.inference import Inference
from seed_dist._learners.training.replicas import Replicas
from seed_dist._src.backends import devices, hooks
from tests.helpers import close
from tests.learners.rig import PICTURES_AND_MEMORY, Rig, cluster_of, gradient_gap, gradient_of
from tests.running import TINY, saved


@pytest.mark.parametrize(
    ("agent", "flags"),
    [("ppo", {}), ("ppo", PICTURES_AND_MEMORY), ("vtrace", PICTURES_AND_MEMORY)],
    ids=["ppo", "ppo, conv and LSTM", "vtrace, conv and LSTM"],
)
def test_two_mirrored_replicas_give_the_gradient_of_one(agent, flags):
    assert gradient_gap(cluster_of("mirrored"), agent, **flags) < 1e-5


@pytest.mark.compiles
def test_each_replica_holds_its_state_and_only_its_own_rows(monkeypatch):
    rig, sizes, place = Rig(epochs=3, num_minibatches=2), [], Replicas.place
    learner, unroll = rig.learner_on(cluster_of("mirrored")), rig.unroll()
    work = rig.work(unroll, learner)

    def counting(self, each):
        sizes.append(sum(x.nbytes for x in tf.nest.flatten(each[0])))
        return place(self, each)

    monkeypatch.setattr(Replicas, "place", counting)
    learner.update(work, 1, 1e-3)
    assert sizes == [4 * 3 * 6 + 16 + 4 * 9]  # The schedule, the key and the nine float flags.
    for i, held in enumerate(zip(learner.states, learner.scalings, work.shards, strict=True)):
        assert {x.backing_device[-5:] for x in tf.nest.flatten(held)} == {f"CPU:{i}"}
        assert np.array_equal(held[2]["action"][:, 0], unroll.steps.action.reshape(2, 6, 1)[i])
    assert learner.states[1].steps == 6
    assert np.array_equal(learner.states[0].weights, learner.states[1].weights)

    work.shards[1]["target"] *= np.nan  # One replica's bad rows spoil no replica's weights.
    before = [state.weights.numpy() for state in learner.states]
    assert learner.update(work, 1, 1e-3) is None
    assert np.array_equal(before, [state.weights for state in learner.states])


def test_a_callers_own_strategy_is_no_obstacle():
    theirs = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for size, strategy in enumerate((theirs, cluster_of("mirrored").strategy), 1):
        replicas = Replicas(strategy)
        total = replicas.on_each(lambda x: tf.distribute.get_replica_context().all_reduce("SUM", x))
        assert np.array_equal(total(replicas.copies(np.ones(size))), np.full((2, size), 2))


def test_rows_that_do_not_divide_come_back_in_order():
    shares = Replicas(cluster_of("mirrored").strategy).send({"x": np.arange(5)})
    assert [share["x"].numpy().tolist() for share in shares] == [[0, 1, 2], [3, 4, 0]]
    assert batches.fetch(shares, "x", 5).tolist() == [0, 1, 2, 3, 4]


def test_replicas_draw_different_noise():
    # Unsaturated, so that noise matters.
    rig = Rig(agent="sac", replay_start=1, batch_size=2, spread=0.2)
    (rows,), _ = rig.work(rig.unroll())
    first = tf.nest.map_structure(lambda x: x.numpy()[[0, 0]], rows)

    def on(learner):
        schedule = np.zeros((learner.replicas, 1, 1), int)
        return gradient_of(learner, batches.UpdateData(learner.send(first), schedule))

    # Both replicas get one row. With the same noise, their mean would be one replica's gradient.
    assert np.abs(on(rig.learner_on(cluster_of("mirrored"))) - on(rig.learner)).max() > 1e-3


@pytest.mark.parametrize("strategy", ["one_device", "mirrored"])
def test_an_update_ends_before_the_step_whose_kl_is_too_high(strategy):
    rig = Rig(epochs=50, target_kl=0.01, spread=0.3)
    unroll, learner = rig.unroll(), rig.learner_on(cluster_of(strategy))
    work = rig.work(unroll, learner)
    learner.update(work, 1, 2e-3)
    state = learner.states[0]
    assert 1 < state.steps < 50

    def kl(weights):
        steps = rig.agent.as_steps(rig.scaling, rig.agent.rows_of(unroll))
        new = rig.agent.predict(rig.agent.weight_layout.unpack(weights), steps).parameters
        return np.mean(rig.agent.distribution.kl_divergence(steps["parameters"], new))

    momentum, velocity = (
        state.momentum / (1 - 0.9**state.steps),
        state.velocity / (1 - 0.999**state.steps),
    )
    before_the_last = state.weights + 2e-3 * momentum / (np.sqrt(velocity) + 1e-5)
    assert kl(before_the_last) <= 0.01 < kl(state.weights)


@pytest.mark.parametrize(
    "flags", [{"env": "Aim"}, {"env": "AimByPicture", "network": "small_conv"}], ids=str
)
@pytest.mark.compiles
@pytest.mark.slow
def test_a_ppo_ratio_starts_at_1_in_mixed_precision(flags):
    """Inference is float32 here, to stand in for an accelerator's, which rounds otherwise."""
    flags = {**flags, "action_std_for_zero_param": 0.05, "state_independent_std": True}
    flags |= {"num_envs": 8, "unroll_length": 8, "num_minibatches": 4, "spread": 0.5}
    unroll, rig = Rig(**flags).unroll(), Rig(mixed_precision=True, **flags)
    work = rig.work(unroll)

    def first_step(parameters):
        data = [{**work.shards[0], "parameters": tf.convert_to_tensor(parameters)}]
        learner = rig.learner_on(cluster_of("one_device"))
        return learner.update(batches.UpdateData(data, work.schedule[:, :1]), 1, 1e-3)

    assert first_step(rig.agent.rows_of(unroll)["parameters"])["kl"] > 1e-4
    rescored = first_step(work.shards[0]["parameters"])
    assert rescored["kl"] < 1e-9
    advantages = work.shards[0]["advantage"].numpy()[work.schedule[0, 0]]
    close(rescored["policy_loss"], -advantages.mean(), 1e-6)  # As it is with every ratio at 1.


def test_inference_runs_on_the_first_replica(own_programs):
    rig, seen = Rig(), []
    inference = Inference(rig.agent.networks, "CPU:1", rig.rng)
    learner = rig.learner_on(cluster_of("mirrored"))
    inference.publish(learner.states[1].weights, learner.scalings[1], 0)
    arguments = Observed((np.zeros((2, 1), "f"),), np.zeros((2, 0), bool)), np.zeros((2, 0), "f")
    inference(*arguments)
    ((kind, (call, blanks)),) = inference._step._traces.items()
    inference._step._traces[kind] = lambda *x: seen.append(call(*x)) or seen[-1], blanks
    inference(*arguments)
    assert {x.backing_device[-5:] for x in seen[0]} == {"CPU:1"}
    assert learner.device.endswith("CPU:0")


def config(task="worker", **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}})


@pytest.mark.parametrize("strategy", ["auto", "multi_worker"])
@pytest.mark.parametrize("text", ["", " ", "{}", config(), config("master", master=["a:1"])])
def test_a_tf_config_of_one_task_or_none_is_one_process(monkeypatch, strategy, text):
    monkeypatch.setenv("TF_CONFIG", text)
    cluster = Cluster(JobSettings(strategy=strategy))
    assert (cluster.name, cluster.workers) == ("one_device", 1)


def test_an_empty_tf_config_is_no_obstacle_to_mirroring(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "")
    assert _mirrored.__wrapped__(("CPU:0", "CPU:1")).num_replicas_in_sync == 2


@pytest.mark.parametrize(
    "text", ["{", "[]", config(master=["a:1"], worker=["b:1"]), config("ps", worker=["a:1", "b:1"])]
)
def test_any_other_tf_config_must_name_this_task(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(RunError, match="TF_CONFIG that names this task"):
        Cluster(JobSettings())


@pytest.mark.parametrize(("chip", "warned"), [("0x0063", True), ("0x0042", False)])
def test_a_local_tpu_is_not_passed_over_in_silence(tmp_path, monkeypatch, caplog, chip, warned):
    """0x0042 is a network card of Google's."""
    (tmp_path / "0000:00:04.0").mkdir()
    for name, text in (("vendor", "0x1ae0"), ("device", chip)):
        (tmp_path / "0000:00:04.0" / name).write_text(f"{text}\n")
    monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path)
    Cluster(JobSettings())
    assert ("--strategy=tpu" in caplog.text) == warned


@pytest.mark.parametrize(("count", "used"), [(2, 2), (3, 2), (5, 4), (6, 4), (7, 4), (8, 8)])
def test_auto_takes_as_many_devices_as_divide_the_rows(monkeypatch, caplog, count, used):
    gpus = [tf.config.LogicalDevice(f"GPU:{i}", "GPU") for i in range(count)]
    for name in ("list_physical_devices", "list_logical_devices"):
        monkeypatch.setattr(tf.config, name, lambda kind: gpus)
    monkeypatch.setattr("seed_dist._learners.training.cluster._mirrored", lambda names: names)
    cluster = cluster_of("auto")
    cluster.fit_to(64)
    assert cluster.strategy == tuple(x.name for x in gpus[:used])
    assert (f"Using {used} of {count} devices" in caplog.text) == (used < count)


def test_a_step_of_one_row_runs_on_one_of_two_devices_unless_both_are_asked_for(tmp_path, caplog):
    flags = {
        **TINY,
        "num_envs": 1,
        "batch_size": 1,
        "cpu_devices": 2,
        "total_environment_frames": 8,
    }
    with pytest.raises(RunError, match="cannot share evenly"):
        seed_dist.train("CartPole-v1", strategy="mirrored", **flags)
    seed_dist.train("CartPole-v1", logdir=tmp_path, **flags)
    assert saved(tmp_path)["updates"] == 1
    assert "Using 1 of 2 devices" in caplog.text


@pytest.mark.compiles
@pytest.mark.slow
def test_a_gpu_with_no_xla_runs_plain_ops(monkeypatch, own_programs, tmp_path):
    """As Apple's does. The second logical CPU stands in for it."""
    stock = tf.function

    def function(python_function=None, **options):
        def refuse(*_):
            raise tf.errors.NotFoundError(None, None, "could not find registered platform")

        return stock(refuse if options.get("jit_compile") else python_function, **options)

    monkeypatch.setattr(tf, "function", function)
    monkeypatch.setattr(devices, "accelerator", lambda: "/device:CPU:1")
    monkeypatch.setattr(hooks, "has_accelerator", lambda: True)
    d = seed_dist.categorical_distribution(23, tf.int32)
    close(d.entropy(tf.zeros([7, 23])), np.full(7, np.log(23)))
    close(tf.function(d.entropy)(tf.zeros([9, 23])), np.full(9, np.log(23)))
    policy = seed_dist.train("Pendulum-v1", logdir=tmp_path, total_environment_frames=16, **TINY)
    assert saved(tmp_path)["updates"] == 1
    assert np.isfinite(policy.act([1, 0, 0])[0])


def test_gpu_memory_grows_on_demand(monkeypatch):
    asked = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [f"a {kind}"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *x: asked.append(x))
    cluster_of("one_device")
    assert asked == [("a GPU", True)]
