"""The peers of `benchmarks.vector_speed`. Each runs in its own Python, and prints its rate."""

ENVS, LENGTH, MINIBATCHES = 256, 32, 4
