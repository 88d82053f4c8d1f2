"""A trained policy as a SavedModel or a TFLite file, in stock ops only."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from seed_dist._src.actors.environments import MASK_KEY
from seed_dist._src.backends import choice
from seed_dist._src.runs import files
from seed_dist._src.runs.models import GreedyPolicy
from seed_dist._src.spaces import specs


class Input(NamedTuple):
    spec: tf.TensorSpec
    meaning: str  # Such as "observation['dial']".


def _input_name(path: specs.Path) -> str:
    """TensorFlow takes only ASCII here, so any other character is spelled as its code point."""
    text = "_".join(map(str, ("observation", *path)))
    spelled = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in text)
    return re.sub(r"[^a-z0-9_]", "_", spelled.lower())


def _inputs(greedy: GreedyPolicy) -> list[Input]:
    """One input for each leaf of the observation, then the mask if there is one."""
    spec, inputs = greedy.policy.spec, dict[str, Input]()
    for path, leaf in specs.leaves(spec.observation):
        name = _input_name(path)
        while name in inputs:
            name += "_"
        dtype = tf.float32 if isinstance(leaf, specs.Floats) else tf.int64
        meaning = "observation" + "".join(f"[{key!r}]" for key in path)
        inputs[name] = Input(tf.TensorSpec([None, *leaf.shape], dtype, name), meaning)
    if spec.mask_source:
        width = greedy.policy.distribution.param_size
        inputs[MASK_KEY] = Input(tf.TensorSpec([None, width], tf.bool, MASK_KEY), "the flat mask")
    return list(inputs.values())


def _save(greedy: GreedyPolicy, directory: Path) -> list[Input]:
    inputs = _inputs(greedy)

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        leaves = list(tensors)
        mask = leaves.pop() if greedy.policy.spec.mask_source else None
        flat = [
            tf.reshape(tf.cast(x, tf.float32), [-1, x.shape[1:].num_elements()]) for x in leaves
        ]
        return {"action": greedy(tf.concat(flat, -1), mask)}

    module = tf.Module()
    module.serve = tf.function(serve, input_signature=[x.spec for x in inputs], autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with choice.uncompiled():
            signature = module.serve.get_concrete_function()
            tf.saved_model.save(module, str(directory), signature, options)
    except tf.errors.OpError as error:
        raise OSError(error.message) from None
    return inputs


def to_saved_model(greedy: GreedyPolicy, output: Path) -> list[Input]:
    """Returns the inputs of `serving_default`. A failure leaves `output` as it was."""
    with files.staged_folder(output) as directory:
        return _save(greedy, directory)


def to_tflite(greedy: GreedyPolicy, output: Path) -> list[Input]:
    """As `to_saved_model`."""
    with tempfile.TemporaryDirectory() as directory:
        inputs = _save(greedy, Path(directory))
        model = tf.lite.TFLiteConverter.from_saved_model(directory).convert()
    with files.atomic_write(output) as file:
        file.write(model)
    return inputs
