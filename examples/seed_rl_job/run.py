"""Runs one script of a SEED RL checkout on today's TensorFlow, and edits none of its files.

    python run.py --seed_rl=CHECKOUT mujoco/vtrace_main.py --run_mode=learner [its other flags]

Each function below makes one change from docs/migrating.md, before the script starts.
"""

import argparse
import importlib.machinery
import importlib.util
import os
import pathlib
import runpy
import sys
import types


def add_module(name, **contents):
    """Makes `import name` give a module with these contents."""
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents)


def import_checkout(checkout):
    """As the package `seed_rl`. On `sys.path`, its `grpc` folder would hide grpcio."""
    spec = importlib.machinery.ModuleSpec("seed_rl", loader=None, is_package=True)
    spec.submodule_search_locations = [str(checkout)]
    sys.modules["seed_rl"] = importlib.util.module_from_spec(spec)


def use_keras_2():
    """Its agents are `tf.Module`s of Keras layers, and its learners call `_create_slots`."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    tf.keras.optimizers.Adam = tf.keras.optimizers.legacy.Adam


def use_seed_dist():
    from seed_dist import grpc, parametric_distribution

    sys.modules["seed_rl.grpc"] = grpc
    sys.modules["seed_rl.common.parametric_distribution"] = parametric_distribution
    add_module("seed_rl.grpc.python", ops=grpc)  # Where its own tests look.


def stand_in_for_missing_modules():
    add_module("seed_rl.common.google_utils")  # `sac_main.py` imports it, and never uses it.
    add_module("gin.tf.utils", GinConfigSaverHook=None)  # It needs the removed `tf.estimator`.


def share_the_std_over_any_batch():
    """Saving traces each Keras layer with an unknown batch size, which this one cannot take."""
    import tensorflow as tf
    from seed_rl.agents.policy_gradient.modules import continuous_control_agent

    def with_raw_stds(layer, means):
        return tf.concat([means, tf.zeros_like(means[..., :1]) + layer.var], -1)

    continuous_control_agent._ConcatTrainableTensor.call = with_raw_stds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed_rl", type=pathlib.Path, required=True, help="The checkout.")
    parser.add_argument("script", help="A path in the checkout, or an absolute one.")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="The script's own.")
    options = parser.parse_args()
    checkout = options.seed_rl.expanduser().resolve()
    for path in (checkout / "common/actor.py", checkout / options.script):
        if not path.is_file():
            parser.error(f"There is no {path}. Is --seed_rl a checkout of SEED RL?")

    import_checkout(checkout)
    use_keras_2()
    use_seed_dist()
    stand_in_for_missing_modules()
    import environments

    environments.use_gymnasium()
    if (checkout / options.script).parent.name == "atari":
        environments.use_ale()
    if any(flag.startswith("--gin_") for flag in options.flags):
        share_the_std_over_any_batch()
    sys.argv = [str(checkout / options.script), *options.flags]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
