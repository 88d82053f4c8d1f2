"""Joining a Ray cluster, or starting a private one that reaches nothing outside."""

import contextlib
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from seed_dist._learners.errors import RunError

_STORE_BYTES = 80 * 2**20  # Near the least that Ray takes. No step passes through it.
_DASHBOARD_START = "ray._private.node.Node.start_api_server"
_FOR_CLUSTERS = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"


@contextlib.contextmanager
def _without_dashboard(ray: Any) -> Iterator[None]:
    """Keeps a local Ray from starting the dashboard's process.

    It does so even with the dashboard and usage statistics off, and that process asks cloud
    metadata servers where it runs. No option prevents that.
    """
    refusal = RunError(
        f"Ray {ray.__version__} no longer starts its dashboard by {_DASHBOARD_START}, so seed_dist "
        "cannot keep it from asking cloud metadata servers. Install Ray 2.61, or start Ray "
        "yourself and pass --ray_address."
    )
    with contextlib.ExitStack() as stack:
        try:
            replaced = stack.enter_context(mock.patch(_DASHBOARD_START))
        except (AttributeError, ImportError):
            raise refusal from None
        yield
    if not replaced.called:
        ray.shutdown()
        raise refusal


def _provide_a_token() -> None:
    """A local Ray would otherwise write one to ~/.ray, and fail where it cannot.

    It stays set, since Ray keeps the first token that it reads for as long as the process lasts.
    """
    is_set = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    if not (is_set or os.path.exists(os.path.expanduser("~/.ray/auth_token"))):
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


def connect(address: str | None, num_actors: int, cleanup: contextlib.ExitStack) -> Any:
    """Takes the caller's Ray, joins the one at `address`, or starts one on loopback.

    Returns `ray`. Closing `cleanup` undoes whatever this did.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if address is not None:
            raise RunError("This process has joined a Ray already, so leave out --ray_address.")
        return sys.modules["ray"]
    if address is None:
        _provide_a_token()
    variables = {"RAY_USAGE_STATS_ENABLED": os.environ.get("RAY_USAGE_STATS_ENABLED", "0")}
    cleanup.enter_context(mock.patch.dict(os.environ, variables))
    try:
        import ray

        from seed_dist._learners.environments.watchdog import guarding_new_processes
    except ImportError:
        raise RunError(f"--num_actors={num_actors} needs Ray: install the 'ray' extra.") from None
    if address is not None:
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise RunError(f"Cannot join Ray at --ray_address={address!r}: {error}") from None
        cleanup.callback(ray.shutdown)
        return ray
    # Otherwise Ray trades 127.0.0.1 for an outside address, which it finds by a probe. Its new
    # processes read the variable. This one has read it already, when it imported Ray.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    cleanup.enter_context(mock.patch(_FOR_CLUSTERS, False))
    with _without_dashboard(ray), guarding_new_processes(cleanup):
        ray.init(
            "local",
            num_cpus=num_actors,
            num_gpus=0,
            resources={"TPU": 0},  # Detecting one would ask a metadata server too.
            object_store_memory=_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    cleanup.callback(ray.shutdown)
    return ray
