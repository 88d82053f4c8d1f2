"""A trained policy as a SavedModel or a TFLite file, in stock ops only."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from seed_dist._learners import files
from seed_dist._learners.environments.env_spec import MASK_KEY
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import choice

_SAVED_MODEL_FILES = "saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "variables"


class Input(NamedTuple):
    spec: tf.TensorSpec
    meaning: str  # Such as "observation['dial']".


def _input_name(path: specs.Path) -> str:
    """TensorFlow takes only ASCII here, so any other character is spelled as its code point."""
    text = "_".join(map(str, ("observation", *path)))
    spelled = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in text)
    return re.sub(r"[^a-z0-9_]", "_", spelled.lower())


def _inputs(policy: Policy) -> list[Input]:
    """One input for each leaf of the observation, then any mask, then any state."""
    inputs: dict[str, Input] = {}

    def add(name: str, shape: tuple[int, ...], dtype: Any, meaning: str) -> None:
        while name in inputs:
            name += "_"
        inputs[name] = Input(tf.TensorSpec([None, *shape], dtype, name), meaning)

    for index, field in enumerate(policy.spec.tree.fields):
        stays_bytes = field.is_bytes and index in policy.encoder.separate
        for path, leaf in specs.leaves(field.spec, field.path):
            dtype = tf.float32 if isinstance(leaf, specs.Floats) else tf.int64
            meaning = "observation" + "".join(f"[{key!r}]" for key in path)
            add(_input_name(path), leaf.shape, field.dtype if stays_bytes else dtype, meaning)
    if policy.spec.mask_source:
        add(MASK_KEY, (policy.distribution.param_size,), tf.bool, "the flat mask")
    if size := policy.trunk.memory_size:
        add("state", (size,), tf.float32, "zeros at an episode's start, and then 'next_state'")
    return list(inputs.values())


def _observation(policy: Policy, leaves: Iterator[tf.Tensor]) -> Observation:
    """One flat tensor for each field."""
    fields = []
    for field in policy.spec.tree.fields:
        sizes = [leaf.size for _, leaf in specs.leaves(field.spec)]
        flat = [tf.reshape(tf.cast(next(leaves), tf.float32), [-1, size]) for size in sizes]
        fields.append(tf.concat(flat, -1))
    return tuple(fields)


def _save(frozen: FrozenPolicy, directory: Path) -> list[Input]:
    policy, inputs = frozen.policy, _inputs(frozen.policy)
    # By name, so that the model holds only those that it reads, and no critic's.
    weights = {
        k: tf.constant(x) for k, x in policy.weight_layout.named(frozen.weights.numpy()).items()
    }

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        rest = iter(tensors)
        observation = _observation(policy, rest)
        mask, memory = next(rest) if policy.spec.mask_source else None, next(rest, None)
        actions, after = policy.act(weights, frozen.scaling, observation, mask, memory, None)
        return {"action": actions} | ({} if memory is None else {"next_state": after})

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


def _has_our_signature(inputs: Collection[str], outputs: Collection[str]) -> bool:
    takes_ours = all(re.fullmatch(rf"observation\w*|{MASK_KEY}|state", x) for x in inputs)
    return takes_ours and set(outputs) - {"next_state"} == {"action"}


def _is_our_saved_model(directory: Path) -> bool:
    try:
        (graph,) = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs
        members = {child.local_name for child in graph.object_graph_def.nodes[0].children}
    except (FileNotFoundError, DecodeError, ValueError, IndexError):
        return False
    signature = graph.signature_def["serving_default"]
    has_only_ours = members == {"serve", "signatures"}
    return has_only_ours and _has_our_signature(signature.inputs, signature.outputs)


def _is_our_tflite(path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # That the interpreter is to move.
            signatures = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_list()
    except (ValueError, RuntimeError):
        return False
    is_alone = list(signatures) == ["serving_default"]
    return is_alone and _has_our_signature(**signatures["serving_default"])


def _not_an_export(output: Path) -> RunError:
    return RunError(
        f"--output={str(output)!r} holds something that is no earlier export in this format, so it "
        "stays. Give another path."
    )


def to_saved_model(frozen: FrozenPolicy, output: Path) -> list[Input]:
    """Returns the inputs of `serving_default`. A failure leaves `output` as it was."""
    if any((output / x).exists() for x in _SAVED_MODEL_FILES) and not _is_our_saved_model(output):
        raise _not_an_export(output)
    with tempfile.TemporaryDirectory() as directory:  # TensorFlow takes only paths in UTF-8.
        inputs = _save(frozen, Path(directory))
        with files.staged_folder(output) as stage:
            shutil.copytree(directory, stage, dirs_exist_ok=True)
    return inputs


def to_tflite(frozen: FrozenPolicy, output: Path) -> list[Input]:
    """As `to_saved_model`."""
    if files.holds_something(output) and not (output.is_file() and _is_our_tflite(output)):
        raise _not_an_export(output)
    with tempfile.TemporaryDirectory() as directory:
        inputs = _save(frozen, Path(directory))
        try:
            model = tf.lite.TFLiteConverter.from_saved_model(directory).convert()
        except Exception as error:  # The converter's own class is not public.
            raise RunError(
                "TFLite cannot convert this network; --format=saved_model takes any. The converter "
                f"says: {error!s:.600}"
            ) from None
    with files.atomic_write(output) as file:
        file.write(model)
    return inputs
