"""The replay buffer, against a list of every transition that the environments made."""

import tracemalloc

import hypothesis
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import strategies as st

from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.environments import unrolls
from seed_dist._learners.environments.buffers import UnrollBuffer
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.training.replay_keeper import ReplayKeeper
from seed_dist._src.spaces.reading import read_space
from tests.learners.rig import config_for


class Source:
    """One environment, whose every observation is a new number. `made` has its transitions.

    One with `gaps` spends a step on each reset.
    """

    def __init__(self, first, length, ending, made, gaps=False, size=2):
        self.count, self.ending, self.made, self.gaps = first, ending, made, gaps
        picture = read_space(spaces.Box(0, 255, (size,), np.uint8), observation=True)
        spec = EnvSpec(picture, read_space(spaces.Discrete(2)), "info", ("uint8",))
        self.buffer = UnrollBuffer(config_for(None, spec, 1, length))
        self.buffer.observed.put(0, self.observe())
        self.batcher, self.is_resetting = unrolls.Batcher(1), False
        self.recorder = unrolls.Recorder(self.buffer, 1, first, self.batcher)

    def observe(self):
        self.count += 1
        row = np.resize(
            np.uint16([self.count]).view(np.uint8), self.buffer.final.observation[0].size
        )
        return Observed((row,), self.count % 3 == 0)

    def unroll(self, rng):
        while not self.batcher.batches:
            now, t, is_gap = self.count, self.recorder.step, self.is_resetting
            terminated, truncated = (rng.random(2) < self.ending) & (not is_gap)
            self.recorder.acted(0 if is_gap else now, 0, np.float32([[now]]), 0)
            outcome = -now, terminated, truncated, not is_gap, 0, 0, 0
            for array, value in zip(self.buffer.steps.outcomes, outcome, strict=True):
                array[t] = value
            following = self.observe()
            self.made[now] = self.count
            self.buffer.final.put(0, following)
            self.buffer.observed.put(
                t + 1, self.observe() if terminated or truncated else following
            )
            self.is_resetting = self.gaps and (terminated or truncated)
            self.recorder.record()
        return self.batcher.batches.pop()


def joined(each):
    batcher = unrolls.Batcher(len(each))
    for unroll in each:
        batcher.add(unroll)
    return batcher.batches.pop()


def numbers(observation):
    return np.ascontiguousarray(observation[0]).view(np.uint16)[..., 0]


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    capacity=st.integers(1, 60),
    length=st.integers(1, 5),
    width=st.integers(1, 3),
    ending=st.sampled_from([0, 0.1, 0.5]),
    seed=st.integers(0, 99),
)
def test_it_gives_the_newest_transitions_from_actors_in_any_order(
    capacity, length, width, ending, seed
):
    rng, made, added = np.random.default_rng(seed), {}, []
    sources = [Source(10_000 * i, length, ending, made) for i in range(3)]
    replay, memories = Replay(capacity, 1), {}
    for _ in range(12):
        batch = joined([sources[i].unroll(rng) for i in rng.integers(3, size=width)])
        replay.add(batch)
        added += batch.steps.action.ravel().tolist()
        memories |= zip(batch.steps.action[0].tolist(), batch.state.tolist(), strict=True)
        samples = [replay.transitions(1500, rng)]
        assert set(samples[0]["action"].ravel()) == set(added[-capacity:])
        if capacity >= length * width:
            samples.append(rows := replay.sequences(20, rng))
            assert rows["memory"].tolist() == [memories[x] for x in rows["action"][:, 0]]
            assert set(np.diff(rows["action"]).ravel()) <= {1, 2}
        for rows in samples:
            now, goes_on = rows["action"], ~rows["terminated"]
            assert np.array_equal([numbers(rows["observation"]), -rows["reward"]], [now, now])
            following = numbers(rows["next_observation"])[goes_on]
            assert following.tolist() == [made[x] for x in now[goes_on]]
            assert np.array_equal(rows["next_mask"][goes_on][:, 0], following % 3 == 0)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    capacities=st.tuples(st.integers(12, 60), st.integers(12, 60)),
    length=st.integers(1, 4),
    widths=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    memory=st.integers(0, 1),
    ending=st.sampled_from([0, 0.1, 0.5]),
    seed=st.integers(0, 99),
)
def test_a_saved_buffer_comes_back_at_any_capacity(
    tmp_path, monkeypatch, capacities, length, widths, memory, ending, seed
):
    """Without a memory, the number of environments may change too."""
    monkeypatch.setattr("seed_dist._learners.agents.replay._PIECE_BYTES", 100)
    rng, made, added, memories = np.random.default_rng(seed), {}, [], {}

    def batch(sources):
        unroll = joined([source.unroll(rng) for source in sources])
        added.extend(unroll.steps.action.ravel().tolist())
        memories.update(zip(unroll.steps.action[0].tolist(), unroll.state.tolist(), strict=True))
        return unroll

    first, second = (Replay(capacity, memory) for capacity in capacities)
    sources = [Source(10_000 * i, length, ending, made) for i in range(widths[0])]
    for _ in range(9):
        first.add(batch(sources))
    ReplayKeeper(first, tmp_path / "replay.npz", 0, 1).save(steps := len(added))
    whole = length * widths[0] if memory else 1  # With a memory, only whole unrolls are kept.
    del added[: steps - len(first) // whole * whole]

    sources = [Source(10_000 * (i + 3), length, ending, made) for i in range(widths[not memory])]
    unroll = batch(sources)
    assert not ReplayKeeper(second, tmp_path / "replay.npz", steps, 1).refills_with(unroll, 1)
    second.add(unroll)
    rows = second.transitions(1500, rng)
    now, goes_on = rows["action"], ~rows["terminated"]
    assert set(now.ravel()) == set(added[-capacities[1] :])
    assert np.array_equal([numbers(rows["observation"]), -rows["reward"]], [now, now])
    assert numbers(rows["next_observation"])[goes_on].tolist() == [made[x] for x in now[goes_on]]
    if memory:
        rows = second.sequences(20, rng)
        assert rows["memory"].tolist() == [memories[x] for x in rows["action"][:, 0]]


@pytest.mark.parametrize("ending", [0, 0.5])
def test_saving_and_restoring_make_no_second_copy(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("seed_dist._learners.agents.replay._PIECE_BYTES", 2**18)
    unroll = Source(0, 50, ending, {}, size=10_000).unroll(np.random.default_rng(0))
    first, second = Replay(2000, 0), Replay(2000, 0)
    for _ in range(50):
        first.add(unroll)
    tracemalloc.start()
    try:
        ReplayKeeper(first, tmp_path / "replay.npz", 0, 1).save(2500)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * first.nbytes
        assert not ReplayKeeper(second, tmp_path / "replay.npz", 2500, 1).refills_with(unroll, 1)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * first.nbytes
    finally:
        tracemalloc.stop()
    assert len(second) == 2000


def test_it_holds_each_observation_once_as_bytes():
    rng, replay = np.random.default_rng(0), Replay(1000, 0)
    sources = [Source(10_000 * i, 4, 0, {}) for i in range(2)]
    for _ in range(200):
        replay.add(joined([source.unroll(rng) for source in sources]))
    assert replay._arrays["observation0"].nbytes == 2 * 1000
    assert len(replay._bootstraps) == 2  # What each environment is to act on next.


@hypothesis.settings(max_examples=30)
@hypothesis.given(length=st.integers(1, 5), memory=st.integers(0, 1), seed=st.integers(0, 99))
def test_a_step_that_is_no_transition_only_holds_a_place_in_a_sequence(length, memory, seed):
    rng, made, added, replay = np.random.default_rng(seed), {}, [], Replay(30, memory)
    sources = [Source(10_000 * i, length, 0.3, made, gaps=True) for i in range(2)]
    for _ in range(20):
        replay.add(batch := joined([source.unroll(rng) for source in sources]))
        added += batch.steps.action.ravel().tolist()
    assert 0 in added  # The action of a gap.
    rows = (replay.sequences if memory else replay.transitions)(1500, rng)
    now, goes_on = rows["action"], rows["is_transition"] & ~rows["terminated"]
    assert np.array_equal(rows["is_transition"], now > 0)
    assert memory or set(now.ravel()) == set([x for x in added if x][-30:])
    assert numbers(rows["next_observation"])[goes_on].tolist() == [made[x] for x in now[goes_on]]
