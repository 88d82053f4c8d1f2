"""SEED RL's gRPC server and client, on grpcio: `from seed_dist import grpc` replaces its import.

A server calls the `tf.function`s that are bound to it, and batches the calls of many clients.
Nothing is authenticated or encrypted, so its port needs a trusted network.
"""

from seed_dist.grpc._client import Client
from seed_dist.grpc._server import Server

__all__ = ["Client", "Server"]
