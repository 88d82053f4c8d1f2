"""Records what release 33b2a45 stored and offered. Run it on that release, never on a later one:

mkdir /tmp/release && git archive 33b2a45 | tar -x -C /tmp/release
cd tests/format_1 && PYTHONPATH=/tmp/release python record.py
"""

import contextlib
import inspect
import io
import json
import pathlib
import shutil
import tempfile

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist

SMALL = "--num_envs=2 --unroll_length=8 --hidden_sizes=4,3 --log_frames=1 --learning_rate=0.01"
RUNS = {
    "ppo": "--env_name=Pendulum-v1 --state_independent_std --target_entropy=0 --epochs=2",
    "vtrace": "--env_name=CartPole-v1 --kl_cost=0.1",
    "sac": "--env_name=Pendulum-v1 --replay_start=8 --batch_size=8 --polyak=0.05",
}
FRAMES, RESUMED_FRAMES = 64, 96
# Later releases leave a tuned entropy cost out of the clip, so the resumed updates have none.
RESUMED = "--max_gradient_norm=1e9", f"--total_environment_frames={RESUMED_FRAMES}"
FEATURES = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def arguments(function):
    """The name, kind and default of each. A default that is no plain value is only named."""

    def default(value):
        return "required" if value is inspect.Parameter.empty else type(value).__name__

    return [
        [p.name, p.kind.name, p.default if _is_plain(p.default) else default(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _is_plain(value):
    return value is None or isinstance(value, int | float | str)


def public_names():
    """Each name with its arguments, or None if it takes none. Then the documented members."""
    found = {}
    for module in (seed_dist, seed_dist.parametric_distribution):
        for name in module.__all__:
            value = getattr(module, name)
            is_code = inspect.isclass(value) or inspect.isfunction(value)
            found[f"{module.__name__}:{name}"] = arguments(value) if is_code else None
    for member, value in vars(seed_dist.ParametricDistribution).items():
        if member == "__call__" or not member.startswith("_"):
            is_method = inspect.isroutine(value)
            name = f"seed_dist:ParametricDistribution.{member}"
            found[name] = arguments(value) if is_method else None
    return found


def flags_of(command, holder):
    """Each flag's type, default and choices. `holder` is the object that commands define on."""
    main._COMMANDS[command].define(holder)
    flags = {name: holder.flag_values[name] for name in holder.flag_values}
    return {
        name: [flag.flag_type(), flag.default, list(getattr(flag.parser, "enum_values", ()))]
        for name, flag in flags.items()
    }


def record_interface():
    from seed_dist._src.cli.options import Options
    from seed_dist._src.learners.settings import Settings

    interface = {
        "names": public_names(),
        "flags": {command: flags_of(command, Options()) for command in main._COMMANDS},
        "defaults": {agent: Settings(env_name="x", agent=agent).as_flags() for agent in RUNS},
    }
    parts = [
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in rows.items()) + "\n}"
        for part, rows in interface.items()
    ]
    pathlib.Path("interface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


def record_run(agent):
    flags = [f"--agent={agent}", *SMALL.split(), *RUNS[agent].split(), f"--logdir={agent}"]
    main.run(["train", *flags, f"--total_environment_frames={FRAMES}"])
    logdir = pathlib.Path(agent)
    for path in (*logdir.glob("events.*"), *logdir.glob(".lock"), min(logdir.glob("*/*.npz"))):
        path.unlink()
    record_later(agent)


def record_later(agent):
    """Beside a logdir: its greedy return, and its checkpoint after two more updates."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main.run(["evaluate", f"--logdir={agent}", "--episodes=1", "--seed=3"])
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(agent, pathlib.Path(folder, agent))
        main.run(["train", f"--flagfile={agent}/run.flags", f"--logdir={copy}", *RESUMED])
        resumed = dict(np.load(max(copy.glob("checkpoints/*.npz"))))
    del resumed["header"], resumed["seconds"]
    score = json.loads(printed.getvalue())["mean_return"]
    np.savez_compressed(f"{agent}_later.npz", greedy_return=score, **resumed)


def record_action_head():
    mixed = spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf]))
    space = spaces.Dict([("z", spaces.Discrete(3, start=1)), ("a", mixed)])
    config = seed_dist.continuous_action_config(0.01, "safe_exp", 0.5, "Censored")
    head = seed_dist.ActionHead(space, {("a",): config}, state_independent_std=True)
    model, rng = keras.Sequential([keras.Input([3]), head]), np.random.default_rng(0)
    model.set_weights([rng.normal(size=x.shape) for x in model.get_weights()])
    model.save("action_head.keras")
    p, d = model(FEATURES), head.distribution
    np.savez("action_head.npz", parameters=p, mode=d.mode(p), entropy=d.entropy(p))


def record_saved_model():
    """One that returns a distribution, and so holds the name of its class's module."""
    module = tf.Module()
    module.policy = tf.function(
        lambda loc: seed_dist.TanhTransformedDistribution(tfp.distributions.Normal(loc, 1.0)),
        [tf.TensorSpec([None])],
    )
    tf.saved_model.save(module, "saved_model")


if __name__ == "__main__":
    from seed_dist._src.cli import main  # Where that release has it.

    record_interface()
    record_action_head()
    record_saved_model()
    for name in RUNS:
        record_run(name)
