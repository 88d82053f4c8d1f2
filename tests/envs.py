"""Small environments for `--env_factory`. Faults are set through environment variables."""

import enum
import os
import pathlib
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step. Episodes of 3 steps end by time limit and by rule in turn."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Box(-0.1, 0.7, (1,))

    def __init__(self):
        self.episodes = self.total = 0

    def reset(self, *, seed=None, options=None):
        self.episodes, self.t = self.episodes + 1, 0
        return np.float32([0]), {}

    def reward(self):
        return 1.0

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        ended, by_limit = self.t == 3, self.episodes % 2 == 1
        return np.float32([self.t]), self.reward(), ended and not by_limit, ended and by_limit, {}


class Aim(gymnasium.Env):
    """One step, whose reward is minus the action's distance from a cue."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = np.float32(self.np_random.uniform(-1, 1, 1))
        return self.cue, {}

    def step(self, action):
        return self.cue, -float(abs(action - self.cue)[0]), True, False, {}


class Portfolio(gymnasium.Env):
    """One step, paid the mean log of wealth. By Kelly's rule the best shares are the odds."""

    ODDS = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])
    observation_space = spaces.Discrete(2)
    action_space = spaces.Box(0, 1, (3,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.market = self.np_random.integers(2)
        return self.market, {}

    def step(self, action):
        assert abs(action.sum() - 1) < 1e-15
        return self.market, self.ODDS[self.market] @ np.log(action + 1e-9), True, False, {}


class NanReward(Counter):
    def reward(self):
        return np.nan if self.total == 1000 else 1.0


class NanRewardsFromThenOn(Counter):
    def reward(self):
        return np.nan if self.total >= 100 else 1.0


class NanObservation(Counter):
    def step(self, action):
        assert np.isfinite(action).all()
        observation, *rest = super().step(action)
        return observation * (np.nan if self.total == 100 else 1), *rest


class AlwaysFails(Counter):
    def step(self, action):
        raise OSError("the simulator is gone")


class Faulty(Counter):
    """Dies, hangs and raises, once each over all processes, in the middle of an unroll."""

    def step(self, action):
        assert "tensorflow" not in sys.modules
        for fault in ("dies", "hangs", "raises") if self.total == 13 else ():
            try:
                (pathlib.Path(os.environ["FAULT_DIRECTORY"]) / fault).touch(exist_ok=False)
            except FileExistsError:
                continue
            if fault == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "hangs":
                time.sleep(600)
            raise OSError("a passing fault")
        if self.total == 40:
            pathlib.Path(os.environ["FAULT_DIRECTORY"], f"healthy-{os.getpid()}").touch()
        return super().step(action)


class ReportsItsNode(Counter):
    def reset(self, **arguments):
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            node = sys.modules["ray"].get_runtime_context().get_node_id()
            pathlib.Path(os.environ["FAULT_DIRECTORY"], f"node-{node}").touch()
        return super().reset(**arguments)

    def close(self):
        if self.total:
            pathlib.Path(os.environ["FAULT_DIRECTORY"], f"recording-{os.getpid()}").touch()


class StrictTaxi(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Taxi"))

    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "a masked action"
        return super().step(action)


class EverySpace(gymnasium.Env):
    observation_space = spaces.Tuple(
        (spaces.Discrete(3, start=2), spaces.Box(0, 255, (2, 2), np.uint8))
    )
    action_space = spaces.Tuple(
        (
            spaces.MultiDiscrete([2, 3]),
            spaces.OneOf((spaces.Box(0, np.inf, ()), spaces.Box(-1, 1, (2,), np.int32))),
        )
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {"action_mask": (([0, 1], None), None)}

    def step(self, action):
        assert action[0][0] == 1
        assert action in self.action_space
        return self.reset()[0], 0.0, False, True, self.reset()[1]


class BeforeGym026:
    """`reset` takes no seed and gives no info; `step` gives four values."""

    def __init__(self):
        import gym

        self.observation_space, self.action_space = (
            gym.spaces.Discrete(4),
            gym.spaces.MultiBinary(2),
        )

    def reset(self):
        self.t = 0
        return 0

    def step(self, action):
        self.t += 1
        return self.t, 1.0, self.t == 3, {"TimeLimit.truncated": self.t == 3}

    def close(self):
        pass


class WrappedBeforeGym026(BeforeGym026):
    """As gym's wrappers were: `reset` takes anything, and passes it on."""

    def __init__(self):
        super().__init__()
        self.unwrapped = BeforeGym026()
        self.step = self.unwrapped.step

    def reset(self, **kwargs):
        return self.unwrapped.reset(**kwargs)


class Huge(Counter):
    action_space = spaces.Box(0, 1, (int(os.environ.get("HUGE_SIZE", "9216")),))

    def reward(self):
        return 0.0


class Part(enum.Enum):
    ARM = "arm"


class OddKeys(Counter):
    observation_space = spaces.Dict([(Part.ARM, spaces.Box(0, 3, (1,)))])
    action_space = spaces.Dict(
        [
            (("arm", 0), spaces.Box(-1, 1, (1,))),
            (np.int64(3), spaces.Discrete(2)),
            (Part.ARM, spaces.Box(0, 2, (1,))),
        ]
    )

    def reset(self, **arguments):
        return {Part.ARM: super().reset()[0]}, {}

    def step(self, action):
        assert action in self.action_space
        observation, *rest = super().step(action)
        return {Part.ARM: observation}, *rest


class OddText(gymnasium.Env):
    """Its keys are mathematics to Matplotlib, collide when joined, or are not Latin."""

    KEYS = "温度", "湿度", "mission"
    observation_space = spaces.Dict(
        list(zip(KEYS, [spaces.Discrete(2), spaces.Discrete(3), spaces.Text(5)], strict=True))
    )
    action_space = spaces.Dict(
        {
            "cost $x^$": spaces.Discrete(2),
            "_own": spaces.Discrete(2),
            "a/b": spaces.Discrete(2),
            "a": spaces.Dict(b=spaces.Discrete(3)),
        }
    )

    def reset(self, **arguments):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class OnlyOnce(gymnasium.Env):
    """A simulator that one process can start once. It never ends, and forbids the action 0."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)
    starts = closes = 0

    def __init__(self):
        OnlyOnce.starts += 1
        assert OnlyOnce.starts == 1, "started twice"

    def reset(self, **arguments):
        return 0, None

    def action_masks(self):
        return [False, True, True]

    def step(self, action):
        assert action, "a masked action"
        return 0, np.ones(1), False, False, None

    def close(self):
        OnlyOnce.closes += 1


class Screen(gymnasium.Env):
    """A picture of bytes, a number and a mask. Episodes end as `Counter`'s do, after 5 steps."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (2, 8, 8), np.uint8),
        level=spaces.Box(-9, 9, (1,)),
        action_mask=spaces.MultiBinary(4),
    )
    action_space = spaces.Discrete(4)
    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.episodes, self.render_mode = 0, render_mode

    def observe(self):
        self.seen = {
            "picture": self.np_random.integers(256, size=(2, 8, 8), dtype=np.uint8),
            "level": np.float32(self.np_random.normal(size=1)),
            "action_mask": np.int8(np.arange(4) != self.np_random.integers(4)),
        }
        return self.seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.t = self.episodes + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.seen["action_mask"][action], "a masked action"
        self.t += 1
        ended, by_limit = self.t == 5, self.episodes % 2 == 1
        info = {"is_success": by_limit}
        return self.observe(), float(action), ended and not by_limit, ended and by_limit, info

    def render(self):
        return np.full((6, 10, 3), 50 * self.t, np.uint8) if self.render_mode else None


class LargeScreen(gymnasium.wrappers.TransformObservation):
    def __init__(self):
        space = spaces.Box(0, 255, (36, 36), np.uint8)
        super().__init__(Counter(), lambda step: np.full((36, 36), step, np.uint8), space)


class MixedCounter(Counter):
    action_space = spaces.Tuple(
        (spaces.Discrete(3), Counter.action_space, spaces.MultiBinary(1), spaces.Discrete(2))
    )


class Choices(Counter):
    action_space = spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)))


class Console(gymnasium.Env):
    """A picture, a number and a masked Dict action, in episodes of 4 steps."""

    observation_space = spaces.Dict(
        level=spaces.Box(-9, 9, (1,)), picture=spaces.Box(0, 255, (4, 4, 1), np.uint8)
    )
    action_space = spaces.Dict(
        fire=spaces.MultiBinary(2),
        move=spaces.Box(-1, 3, (2, 1), np.float64),
        tool=spaces.Discrete(3, start=1),
    )

    def observe(self):
        picture = self.np_random.integers(256, size=(4, 4, 1), dtype=np.uint8)
        self.mask = np.arange(3) != self.np_random.integers(3)
        level = np.float32(self.np_random.normal(size=1))
        return {"level": level, "picture": picture}, {"action_mask": {"tool": self.mask}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert action in self.action_space
        assert self.mask[action["tool"] - 1], "a masked action"
        self.t += 1
        observation, info = self.observe()
        return observation, float(action["tool"] + action["move"].sum()), self.t == 4, False, info


class AimByPicture(gymnasium.wrappers.TransformObservation):
    def __init__(self):
        ramp = np.linspace(-1, 1, 64, dtype="f").reshape(8, 8)
        super().__init__(Aim(), lambda cue: cue * ramp, spaces.Box(-1, 1, (8, 8)))


class Sign(gymnasium.Env):
    """Episodes of 10 steps, which reward the sign of `x[0]`. Chance scores 5, and the best is 10.

    It shows `offset + unit * x`, for `x` in ±1, and pays `reward_unit` for the right choice.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0.0, unit=1.0, reward_unit=1.0, dtype="float32"):
        self.offset, self.unit, self.reward_unit, self.total = offset, unit, reward_unit, 0
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), dtype)

    def shown(self):
        return (self.offset + self.unit * self.x).astype(self.observation_space.dtype)

    def observe(self):
        self.x = self.np_random.integers(-64, 64, 3) / 64 + 1 / 128  # Exact in any binary unit.
        return self.shown()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        reward = self.reward_unit * float(action == (self.x[0] > 0))
        return self.observe(), reward, self.t == 10, False, {}
