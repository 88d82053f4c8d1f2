"""A trained policy as a SavedModel or a TFLite file, in stock ops only."""

import contextlib
import re
import shutil
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from seed_dist._learners import files
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import onnx_ops
from seed_dist._learners.runs.export_settings import ExportSettings
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.serving import INPUT_NAMES, OUTPUT_NAMES, Serving
from seed_dist._src.for_learners.tensors import choice

_SAVED_MODEL_FILES = "saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "variables"


def _save(serving: Serving, directory: Path, for_onnx: bool) -> None:
    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        with onnx_ops.convertible() if for_onnx else contextlib.nullcontext():
            return serving(*tensors)

    module, inputs = tf.Module(), [x.spec for x in serving.inputs.values()]
    module.serve = tf.function(serve, input_signature=inputs, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with choice.uncompiled():
            signature = module.serve.get_concrete_function()
            tf.saved_model.save(module, str(directory), signature, options)
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def _has_our_signature(inputs: Collection[str], outputs: Collection[str]) -> bool:
    takes_ours = all(re.fullmatch(INPUT_NAMES, x) for x in inputs)
    return (
        takes_ours and "action" in outputs and all(re.fullmatch(OUTPUT_NAMES, x) for x in outputs)
    )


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


def _to_saved_model(serving: Serving, output: Path) -> None:
    if any((output / x).exists() for x in _SAVED_MODEL_FILES) and not _is_our_saved_model(output):
        raise _not_an_export(output)
    with tempfile.TemporaryDirectory() as directory:  # TensorFlow takes only paths in UTF-8.
        _save(serving, Path(directory), for_onnx=True)
        with files.staged_folder(output) as stage:
            shutil.copytree(directory, stage, dirs_exist_ok=True)


def _to_tflite(serving: Serving, output: Path) -> None:
    if files.holds_something(output) and not (output.is_file() and _is_our_tflite(output)):
        raise _not_an_export(output)
    with tempfile.TemporaryDirectory() as directory:
        _save(serving, Path(directory), for_onnx=False)
        try:
            model = tf.lite.TFLiteConverter.from_saved_model(directory).convert()
        except Exception as error:  # The converter's own class is not public.
            raise RunError(
                "TFLite cannot convert this network; --format=saved_model takes any. The converter "
                f"says: {error!s:.600}"
            ) from None
    with files.atomic_write(output) as file:
        file.write(model)


def export(frozen: FrozenPolicy, settings: ExportSettings) -> Serving:
    """Returns what it has written as `serving_default`. A failure leaves the output as it was."""
    path, serving = settings.path(), Serving(frozen, settings)
    with files.writing(path):
        (_to_tflite if settings.format == "tflite" else _to_saved_model)(serving, path)
    return serving
