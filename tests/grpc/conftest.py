import concurrent.futures
import uuid

import pytest

from seed_dist import grpc


@pytest.fixture
def address():
    """Short, since the path of a socket has at most 107 bytes."""
    return f"unix:/tmp/seed_dist-{uuid.uuid4().hex}"


@pytest.fixture
def serve(address):
    """serve(*functions) starts a server at `address`, which lasts until the test's end."""
    server = grpc.Server([address])

    def start(*functions):
        for function in functions:
            server.bind(function)
        server.start()
        return server

    yield start
    server.shutdown()


@pytest.fixture
def submit():
    """Runs a function on another thread, and gives its future."""
    threads = concurrent.futures.ThreadPoolExecutor(16)
    yield threads.submit
    threads.shutdown(wait=False)
