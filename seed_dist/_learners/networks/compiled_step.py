"""One step of a policy, traced, and called with NumPy at the least cost."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.weights import WeightLayout
from seed_dist._src.for_learners.tensors import (
    devices,
    graph_function,
    network_function,
    tensor_view,
    traced_for,
)

# The call; and for each of its results, whether it has no columns.
_Trace = tuple[Callable[..., Any], list[bool]]


class CompiledStep:
    """Runs a function with the arguments of `Policy.act`, which gives tensors `[rows, ...]`.

    Each argument costs a call some microseconds, so those with no columns are built into the trace,
    and such results are left out of it.

    Args:
        function: As above.
        weight_layout: Of the flat weights that a call is given.
        policy: Whose network it runs.
        device: Where; None for the host.
        any_size: Whether to trace one plain graph for all numbers of rows, and compile for none.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        weight_layout: WeightLayout,
        policy: Policy,
        device: str | None,
        any_size: bool = False,
    ) -> None:
        self._function, self._policy, self._device = function, policy, device
        self._unpack, self._any_size = weight_layout.unpack, any_size
        self._traces: dict[Any, _Trace] = {}

    def _trace(self, fixed: list[tf.Tensor], arrays: list[np.ndarray], has_key: bool) -> _Trace:
        is_blank = list[bool]()

        def step(weights: tf.Tensor, offset: tf.Tensor, factor: tf.Tensor, *passed: Any) -> Any:
            rest, blank = iter(passed), passed[0][:, :0]
            *observation, mask, state = (
                next(rest) if x.shape[1] else tf.cast(blank, x.dtype) for x in arrays
            )
            scaling, key = Scaling(offset, factor), next(rest, None)
            results = self._function(
                self._unpack(weights), scaling, tuple(observation), mask, state, key
            )
            is_blank[:] = [x.shape[1:] == [0] for x in results]
            return tuple(x for x in results if x.shape[1:] != [0])

        rows = None if self._any_size else len(arrays[0])
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in fixed]
        specs += [tf.TensorSpec([rows, x.shape[1]], x.dtype) for x in arrays if x.shape[1]]
        specs += [tf.TensorSpec([2], tf.int64)] * has_key
        if self._any_size:
            return traced_for(graph_function(step), specs), is_blank
        compiled = network_function(step, self._policy.torso.convolves, self._device)
        return traced_for(compiled, specs), is_blank

    def __call__(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        observed: Observed,
        state: np.ndarray,
        key: np.ndarray | None,
    ) -> list[np.ndarray]:
        """`scaling` holds tensors. The arrays are read in place, and are free once this returns."""
        arrays, (rows, state_size) = [*observed.observation, observed.mask, state], state.shape
        kind = self._any_size or rows, observed.mask.shape[1], state_size, key is None
        if kind not in self._traces:
            self._traces[kind] = self._trace([weights, *scaling], arrays, key is not None)
        call, is_blank = self._traces[kind]
        tensors = [tensor_view(x) for x in arrays if x.shape[1]]
        if key is not None:
            tensors.append(tensor_view(key))
        with devices.on(self._device):
            results = iter(call(weights, *scaling, *tensors))
        return [np.empty((rows, 0), "f") if blank else next(results).numpy() for blank in is_blank]
