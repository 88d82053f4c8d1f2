"""Actors as Ray processes."""

import contextlib
import copy
import logging
import os
import secrets
import sys
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from seed_dist._learners.environments.actor import Actor, ActorConfig, ActorStep
from seed_dist._learners.errors import RunError

_POLL_SECONDS = 0.1
_START_SECONDS = 120.0  # A new process must also import the environment.
_LEAST_STORE_BYTES = 2**27
_STEPS_IN_STORE = 4  # Of each actor: its latest, and some that Ray has yet to free.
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


def _store_bytes(config: ActorConfig, num_actors: int) -> int:
    """A step may hold two observations and masks for each environment, at a time limit."""
    row = (
        2 * (config.spec.packing.row_bytes + config.action_layout.param_size)
        + 4 * config.spec.action.size
    )
    return _LEAST_STORE_BYTES + _STEPS_IN_STORE * num_actors * config.num_envs * row


def _connect(
    address: str | None, num_actors: int, store_bytes: int, cleanup: contextlib.ExitStack
) -> Any:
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
            object_store_memory=store_bytes,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    cleanup.callback(ray.shutdown)
    return ray


class _RemoteActor:
    """Builds the actor in a call, so that an environment's error comes back as itself."""

    _actor: Actor | None = None

    def begin(self, config: ActorConfig, seed: int) -> ActorStep:
        self._actor = Actor(config)
        return self._actor.reset(seed)

    def step(self, actions: np.ndarray) -> ActorStep:
        assert self._actor is not None
        return self._actor.step(actions)

    def close(self) -> None:
        if self._actor is not None:
            self._actor.close()


class RayPool:
    """An actor that takes more than `timeout` seconds to step, or to close, counts as hung."""

    def __init__(self, config: ActorConfig, size: int, address: str | None, timeout: float) -> None:
        self.size, self._config, self._timeout = size, config, timeout
        with contextlib.ExitStack() as cleanup:
            self._ray = _connect(address, size, _store_bytes(config, size), cleanup)
            self._cleanup = cleanup.pop_all()
        # A sliver of a CPU lets many actors share one. With none, Ray places them at random.
        self._remote = self._ray.remote(num_cpus=0.01, scheduling_strategy="SPREAD")(_RemoteActor)
        self._actors: dict[int, Any] = {}
        self._retired: dict[Any, tuple[Any, float]] = {}  # Closing: its actor and deadline.
        self._pending: dict[Any, tuple[int, float]] = {}  # Reference: index and deadline.

    def _retire(self, actor: Any) -> None:
        """Has an actor close its environments, for `_reap` to end it afterwards."""
        self._retired[actor.close.remote()] = actor, time.monotonic() + self._timeout

    def _reap(self, timeout: float) -> None:
        closing = list(self._retired)
        closed = self._ray.wait(closing, num_returns=len(closing), timeout=timeout)[0]
        for reference in closing:
            if reference in closed or self._retired[reference][1] < time.monotonic():
                self._ray.kill(self._retired.pop(reference)[0])

    def start(self, index: int, seed: int) -> None:
        if index in self._actors:
            self._retire(self._actors[index])
        actor = self._actors[index] = self._remote.remote()
        deadline = time.monotonic() + _START_SECONDS + self._timeout
        self._pending[actor.begin.remote(self._config, seed)] = index, deadline

    def send(self, index: int, actions: np.ndarray) -> None:
        reference = self._actors[index].step.remote(actions)
        self._pending[reference] = index, time.monotonic() + self._timeout

    def poll(self) -> list[tuple[int, ActorStep | Exception]]:
        if self._retired:
            self._reap(0)
        now = time.monotonic()
        ready, waiting = self._ray.wait(list(self._pending), timeout=_POLL_SECONDS)
        if ready and waiting:
            more, waiting = self._ray.wait(waiting, num_returns=len(waiting), timeout=0)
            ready += more
        results = [(self._pending.pop(reference)[0], self._fetch(reference)) for reference in ready]
        for reference in waiting:
            if self._pending[reference][1] < now:
                hung = TimeoutError(f"no answer within --actor_timeout_secs={self._timeout:g}")
                index = self._pending.pop(reference)[0]
                self._ray.kill(self._actors.pop(index))  # It could not close anything.
                results.append((index, hung))
        return results

    def _fetch(self, reference: Any) -> ActorStep | Exception:
        try:
            # Ray gives views of its store, which an unroll would pin there.
            return copy.deepcopy(self._ray.get(reference))
        except self._ray.exceptions.RayTaskError as error:
            error.cause.add_note(str(error))  # The traceback in the actor's process.
            return error.cause
        except self._ray.exceptions.RayError as error:
            return RuntimeError(f"its process died ({type(error).__name__})")

    def close(self) -> None:
        with self._cleanup:
            for actor in self._actors.values():
                self._retire(actor)
            while self._retired:
                self._reap(_POLL_SECONDS)
