"""Frees the programs that XLA has compiled for this process's CPUs.

TensorFlow has no call for that. They belong to one resource on each device, which it makes again
when it is missing, so this destroys that resource. A function that is still in use compiles again.
"""

import sys
import threading
import traceback

import tensorflow as tf
from tensorflow.core.framework.resource_handle_pb2 import ResourceHandleProto
from tensorflow.core.framework.tensor_pb2 import TensorProto

# A resource is found by its name, and by TensorFlow's Hash64 of the name of its C++ type:
# N10tensorflow14DeviceCompilerIN3xla15LocalExecutableENS1_11LocalClientEEE
_COMPILER = {"container": "localhost", "name": "xla_device_compiler"}
_TYPE_HASH = 7728295535150465279


def release() -> bool:
    """Says whether it has freed them. It does not while another thread may be running one."""
    with tf.init_scope():
        for device in tf.config.list_logical_devices("CPU"):
            with tf.device(device.name):
                name = tf.identity(0.0).device
                handle = ResourceHandleProto(device=name, hash_code=_TYPE_HASH, **_COMPILER)
                proto = TensorProto(dtype="DT_RESOURCE", resource_handle_val=[handle])
                resource = tf.io.parse_tensor(proto.SerializeToString(), tf.resource)
                if _is_busy():
                    return False
                tf.raw_ops.DestroyResourceOp(resource=resource, ignore_lookup_error=True)
    return True


def _is_busy() -> bool:
    """Whether any other thread is inside TensorFlow, Keras or this package."""
    others = [x for thread, x in sys._current_frames().items() if thread != threading.get_ident()]
    frames = (frame for top in others for frame, _ in traceback.walk_stack(top))
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
    return bool(packages & {"tensorflow", "keras", "seed_dist"})
