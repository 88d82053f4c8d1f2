"""Each built-in torso on a CPU: under XLA, and as a plain graph with and without oneDNN."""

import os
import subprocess
import sys
import timeit

import numpy as np

# The shape of a picture, and how many an actor's step and a gradient take.
TORSOS = {
    "small_conv": ((10, 10, 4), 32, 256),
    "nature": ((84, 84, 4), 8, 256),
    "impala": ((84, 84, 4), 8, 160),
}
WAYS = {"XLA": "0", "oneDNN": "1", "neither": "0"}  # With their TF_ENABLE_ONEDNN_OPTS.


def milliseconds(name, jit_compile):
    import tensorflow as tf

    from seed_dist._learners.networks import built_in

    shape, *batches = TORSOS[name]
    model = built_in.convolutional(name, [shape], "float32")
    model.set_weights([0.05 * np.random.default_rng(0).normal(size=x.shape) for x in model.weights])

    def forward(pictures):
        return model([pictures])

    def gradient(pictures):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(forward(pictures)))
        return tape.gradient(loss, model.weights)

    def timed(function, batch):
        compiled = tf.function(function, jit_compile=jit_compile)
        pictures = tf.random.uniform([batch, *shape])
        return 1e3 * np.median(timeit.repeat(lambda: compiled(pictures), number=1, repeat=8)[1:])

    return list(map(timed, (forward, gradient), batches))


if __name__ == "__main__":
    if sys.argv[1:]:
        for torso in TORSOS:
            step, update = milliseconds(torso, sys.argv[1] == "XLA")
            print(f"{torso}, {sys.argv[1]}: step {step:.1f} ms, gradient {update:.1f} ms")
    else:
        for way, onednn in WAYS.items():
            command = [sys.executable, "-m", "benchmarks.convolutions", way]
            subprocess.run(command, env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": onednn}, check=True)
