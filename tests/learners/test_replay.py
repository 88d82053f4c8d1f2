"""The replay buffer, against a list of every transition that the environments made."""

import tracemalloc

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.environments import unrolls
from seed_dist._learners.environments.actor import ActorStep, Outcome, Truncations
from seed_dist._learners.training.replay_keeper import ReplayKeeper


class Source:
    """One environment, whose every observation is a new number. `made` has its transitions."""

    def __init__(self, first, length, ending, made):
        self.count, self.ending, self.made = first, ending, made
        self.recorder = unrolls.Recorder(ActorStep(*self.observe(), None), 1, length)

    def observe(self):
        self.count += 1
        return np.uint16([[self.count]]).view(np.uint8), np.array([[self.count % 3 == 0]])

    def unroll(self, rng):
        while True:
            now, (terminated, truncated) = self.count, rng.random((2, 1)) < self.ending
            self.recorder.acted(np.array([now]), np.zeros((1, 1)), np.float32([[now]]), 0)
            following = self.observe()
            self.made[now] = None if terminated else self.count
            cut = Truncations(np.array([0]), *following) if truncated and not terminated else None
            outcome = Outcome(np.array([-now]), terminated, truncated, *np.zeros((3, 1)))
            step = ActorStep(
                *(self.observe() if terminated or truncated else following), outcome, cut
            )
            if unroll := self.recorder.record(step):
                return unroll


def numbers(observations):
    return np.ascontiguousarray(observations).view(np.uint16)[..., 0]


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
        batch = unrolls.join([sources[i].unroll(rng) for i in rng.integers(3, size=width)])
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
        unroll = unrolls.join([source.unroll(rng) for source in sources])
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
    assert not ReplayKeeper(second, tmp_path / "replay.npz", steps, 1).refills_with(unroll)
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
    unroll = Source(0, 50, ending, {}).unroll(np.random.default_rng(0))
    steps, ends = (x._replace(observation=x.observation.repeat(5000, -1)) for x in unroll[::2])
    unroll, first, second = (
        unroll._replace(steps=steps, bootstraps=ends),
        Replay(2000, 0),
        Replay(2000, 0),
    )
    for _ in range(50):
        first.add(unroll)
    tracemalloc.start()
    try:
        ReplayKeeper(first, tmp_path / "replay.npz", 0, 1).save(2500)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * first.nbytes
        assert not ReplayKeeper(second, tmp_path / "replay.npz", 2500, 1).refills_with(unroll)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * first.nbytes
    finally:
        tracemalloc.stop()
    assert len(second) == 2000


def test_it_holds_each_observation_once_as_bytes():
    rng, replay = np.random.default_rng(0), Replay(1000, 0)
    sources = [Source(10_000 * i, 4, 0, {}) for i in range(2)]
    for _ in range(200):
        replay.add(unrolls.join([source.unroll(rng) for source in sources]))
    assert replay._arrays["observation"].nbytes == 2 * 1000
    assert len(replay._bootstraps) == 2  # What each environment is to act on next.
