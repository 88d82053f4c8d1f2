"""One step of a policy, compiled, and called with NumPy at the least cost."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.weights import WeightLayout
from seed_dist._src.for_learners.tensors import devices, network_function, tensor_view, traced_for


class CompiledStep:
    """Runs `function(weights by name, scaling, observation, *arrays)`, which gives tensors.

    Each argument costs a call some microseconds, so those that are empty or None are built into
    the trace, and results that are empty are left out of it.

    Args:
        function: As above. The first result has a batch axis.
        weight_layout: Of the flat weights that a call is given.
        policy: Whose network it runs.
        device: Where; None for the host.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        weight_layout: WeightLayout,
        policy: Policy,
        device: str | None,
    ) -> None:
        self._function, self._policy, self._device = function, policy, device
        self._unpack = weight_layout.unpack
        self._traces: dict[Any, tuple[Callable[..., Any], list[np.ndarray | None]]] = {}

    def _trace(self, given: list[Any]) -> tuple[Callable[..., Any], list[np.ndarray | None]]:
        """The call, and for each result None, or its value if it is empty."""
        count, blanks = len(self._policy.encoder.tree.fields), list[np.ndarray | None]()

        def step(weights: tf.Tensor, offset: tf.Tensor, factor: tf.Tensor, *passed: Any) -> Any:
            rest = iter(passed)
            inputs = [
                x if x is None else next(rest) if x.size else tf.constant(x) for x in given[3:]
            ]
            scaling, observation = Scaling(offset, factor), tuple(inputs[:count])
            results = self._function(self._unpack(weights), scaling, observation, *inputs[count:])
            blanks[:] = [np.zeros(x.shape, "f") if 0 in x.shape else None for x in results]
            return tuple(x for x in results if 0 not in x.shape)

        passed = [*given[:3], *(x for x in given[3:] if x is not None and x.size)]
        compiled = network_function(
            step,
            self._policy.torso.convolves,
            self._device,
        )
        return traced_for(compiled, [tf.TensorSpec(x.shape, x.dtype) for x in passed]), blanks

    def __call__(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        observation: Observation,
        *arrays: np.ndarray | None,
    ) -> list[np.ndarray]:
        """`scaling` holds tensors. The arrays are read in place, and are free once this returns."""
        inputs = [*observation, *arrays]
        kind = tuple([None if x is None else x.shape for x in inputs])
        if kind not in self._traces:
            self._traces[kind] = self._trace([weights, *scaling, *inputs])
        call, blanks = self._traces[kind]
        tensors = [tensor_view(x) for x in inputs if x is not None and x.size]
        with devices.on(self._device):
            results = iter(call(weights, *scaling, *tensors))
        return [next(results).numpy() if blank is None else blank for blank in blanks]
