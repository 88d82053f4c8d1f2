import tensorflow as tf

from tests.running import wait_for


def taking(*shapes, dtype=tf.int32):
    """Makes a `tf.function` with an argument of each shape."""
    return tf.function(input_signature=[tf.TensorSpec(shape, dtype) for shape in shapes])


def doubling(*shape):
    @taking(shape)
    def double(x):
        return 2 * x

    return double


def wait_for_rows(server, name, count):
    """Until so many rows are waiting for their batch to fill."""
    wait_for(lambda: server._methods[name]._rows_waiting == count, seconds=30)
