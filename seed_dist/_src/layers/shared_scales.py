"""Parameters whose scales are learned apart from the state."""

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.built_in import dispatcher_of
from seed_dist._src.parametric.distribution import ParametricDistribution


class SharedScales:
    """Splits the parameters into those from the network and scales shared by all states.

    Attributes:
        initial_output: What the network should emit at first. The scales start at 0.
    """

    def __init__(self, distribution: ParametricDistribution, enabled: bool) -> None:
        family = dispatcher_of(distribution).family
        self.shared_columns = family.scale_columns() if enabled else np.zeros(0, int)
        self._network_columns = np.setdiff1d(
            np.arange(distribution.param_size), self.shared_columns
        )
        self.network_size, self.shared_size = len(self._network_columns), len(self.shared_columns)
        self.initial_output = family.initial_parameters()[self._network_columns]

    def join(self, network_output: tf.Tensor, shared: tf.Tensor) -> tf.Tensor:
        """`[..., network_size]` and `[shared_size]` as `[..., param_size]`."""
        if not self.shared_size:
            return network_output
        repeated = tf.zeros_like(network_output[..., :1]) + shared
        return arrays.interleave(
            [network_output, repeated], [self._network_columns, self.shared_columns]
        )
