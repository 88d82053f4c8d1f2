"""The CPU time of `seed_dist.grpc`'s server beside a bare grpcio echo, and a soak with 64 clients.

Servers run in a process of their own, on loopback. The echo is a stream, as our calls are, with no
parsing and no TensorFlow. Each figure is the median of alternating rounds.
"""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import queue
import socket
import time

import grpc as grpcio
import numpy as np
import psutil
import tensorflow as tf

from seed_dist import grpc
from seed_dist.grpc import _wire

ENVS, FRAME, ROUNDS, CALLS = 16, (84, 84, 4), 7, 1000


def step_of(rows):
    """What SEED RL's actor sends: ids, run ids, an `EnvOutput` and raw rewards."""
    frames = np.random.default_rng(0).integers(256, size=(rows, *FRAME), dtype=np.uint8)
    floats, flags, ids = np.zeros(rows, np.float32), np.zeros(rows, bool), np.zeros(rows, np.int32)
    return ids, ids.astype(np.int64), (floats, flags, frames, flags, ids), floats


def inference_of(rows):
    """As cheap as a function can be, so that the server's share is as large as it can be."""
    signature = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), step_of(rows))

    @tf.function(input_signature=signature)
    def inference(env_ids, run_ids, env_outputs, raw_rewards):
        return env_ids + tf.cast(env_outputs[2][:, 0, 0, 0], tf.int32)

    return inference


def our_server(address, clients):
    server = grpc.Server([address])
    server.bind(inference_of(clients * ENVS))
    server.start()
    return server


def bare_server(address, reply_bytes):
    def echo(requests, context):
        return (request[:reply_bytes] for request in requests)

    handlers = {"Echo": grpcio.stream_stream_rpc_method_handler(echo)}
    server = grpcio.server(
        concurrent.futures.ThreadPoolExecutor(16),
        [grpcio.method_handlers_generic_handler("Bare", handlers)],
    )
    server.add_insecure_port(address)
    server.start()
    return server


def soak_server(address, rows):
    @tf.function(input_signature=[tf.TensorSpec([rows, 256], tf.int64)])
    def negate(x):
        return -x

    server = grpc.Server([address])
    server.bind(negate)
    server.start()
    return server


def _serve(pipe, make, *arguments):
    _server = make(*arguments)
    while pipe.recv():
        pipe.send((time.process_time(), psutil.Process().memory_info().rss))


@contextlib.contextmanager
def serving(make, argument):
    """The address of a new server's process, and a function that gives its CPU time and memory."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, make, address, argument))
    process.start()

    def usage():
        ours.send(True)
        return ours.recv()

    try:
        usage()
        yield address, usage
    finally:
        process.kill()
        process.join()


def our_caller(address):
    client, step = grpc.Client(address), step_of(ENVS)
    return lambda: client.inference(*step)


def bare_caller(address):
    request = _wire.encode(tf.nest.flatten(step_of(ENVS)), function="inference")
    channel, requests = grpcio.insecure_channel(address), queue.SimpleQueue()
    replies = channel.stream_stream("/Bare/Echo")(iter(requests.get, None))
    return lambda: (channel, requests.put(request), next(replies))


def cpu_microseconds(callers, cpu_seconds):
    """For each call, while every caller calls on a thread of its own."""

    def repeat(call):
        for _ in range(CALLS // len(callers)):
            call()

    with concurrent.futures.ThreadPoolExecutor(len(callers)) as threads:
        start = cpu_seconds()
        list(threads.map(repeat, callers))
        return 1e6 * (cpu_seconds() - start) / CALLS


def compare(clients):
    """With so many clients in each batch."""
    function = inference_of(clients * ENVS).get_concrete_function()
    tensors = tf.nest.map_structure(tf.constant, step_of(clients * ENVS))
    with contextlib.ExitStack() as stack:
        contenders = []
        for make, argument, caller in (
            (our_server, clients, our_caller),
            (bare_server, None, bare_caller),
            (bare_server, 4 * ENVS, bare_caller),
        ):
            address, usage = stack.enter_context(serving(make, argument))
            contenders.append(([caller(address) for _ in range(clients)], lambda f=usage: f()[0]))
        contenders.append(([lambda: function(*tensors)], time.process_time))
        rounds = [[cpu_microseconds(*x) for x in contenders] for _ in range(1 + ROUNDS)][1:]
    ours, echo, short, own = np.array(rounds).T
    own = own / clients
    ratios = ours / (echo + own)
    print(
        f"{clients} calls a batch, µs a call: server {np.median(ours):.0f}, echo "
        f"{np.median(echo):.0f}, function {np.median(own):.0f}: {np.median(ratios):.2f}× "
        f"({ratios.min():.2f} to {ratios.max():.2f}). With a reply as short as ours, bare grpcio "
        f"takes {np.median(short):.0f}: {np.median(ours / (short + own)):.2f}×.",
        flush=True,
    )


def soak(clients=64, rows=16, calls=100_000):
    """Each call has its own number. The clients share one list of them, so every batch fills."""
    with serving(soak_server, rows) as (address, usage):
        numbers, answered, memory = iter(range(calls)), [], []

        def work(client):
            for number in numbers:
                sent = number + calls * np.arange(256)
                np.testing.assert_array_equal(client.negate(sent), -sent)
                answered.append(number)

        with concurrent.futures.ThreadPoolExecutor(clients) as threads:
            start = time.monotonic()
            futures = [threads.submit(work, grpc.Client(address)) for _ in range(clients)]
            while concurrent.futures.wait(futures, 0.2).not_done:
                if len(answered) >= calls * (len(memory) + 1) / 5:
                    memory.append((usage()[1], psutil.Process().memory_info().rss))
            memory = [*memory[:4], (usage()[1], psutil.Process().memory_info().rss)]
            for future in futures:
                future.result()
    assert sorted(answered) == list(range(calls))
    server, client = (np.array(memory).T / 1e6).round().astype(int).tolist()
    print(
        f"{clients} clients: {calls:,} right replies, {calls / (time.monotonic() - start):,.0f} a "
        f"second. MB after each fifth: server {server}, clients {client}."
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    compare(clients=1)
    compare(clients=4)
    soak()
