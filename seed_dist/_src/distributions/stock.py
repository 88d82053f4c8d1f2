"""KL between a built-in head and one of TFP's own distributions, in both directions."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.distributions.flat import PolicyDistribution
from seed_dist._src.families.base import KL, Family
from seed_dist._src.families.continuous.full_covariance import FullCovariance
from seed_dist._src.families.continuous.normal import Normal
from seed_dist._src.families.discrete.categorical import Categorical
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.options.std_fns import given_std

tfd = tfp.distributions


def _as_family(stock: Any, like: Family) -> tuple[Family, tf.Tensor] | None:
    """The family and parameters of the same distribution, if there are any."""
    event, base = stock.event_shape, stock
    while isinstance(base, tfd.Independent):
        base = base.distribution
    size = event.num_elements()
    if isinstance(base, tfd.Categorical):
        logits = base.logits_parameter()
        family = Categorical(np.zeros(size, np.int64), np.full(size, logits.shape[-1], np.int64))
        return family, inputs.flatten_event(logits, len(event) + 1, family.param_size)
    if not isinstance(base, tfd.Normal | tfd.MultivariateNormalDiag):
        return None
    halves = [inputs.flatten_event(x, len(event), size) for x in (stock.mean(), stock.stddev())]
    normal = Normal(size, given_std)
    if not isinstance(like, FullCovariance):
        return normal, tf.concat(halves, -1)
    below = tf.zeros_like(halves[0][..., :1]) + tf.zeros(size * (size - 1) // 2, stock.dtype)
    return FullCovariance(normal), tf.concat([*halves, below], -1)


def _as_dispatcher(stock: Any, ours: PolicyDistribution) -> tuple[Dispatcher, tf.Tensor]:
    own = ours._dispatcher
    found = _as_family(stock, own.family) if stock.event_shape == own.event_shape else None
    if found is None or found[0].support_key != own.family.support_key:
        raise NotImplementedError(
            f"There is no KL between {own.family.label} {list(own.event_shape)} and {stock}. "
            "It needs the same choices from 0 on both sides, or an unbounded Box and a normal of "
            "its shape."
        )
    return Dispatcher(found[0], own.event_shape, own.dtype), found[1]


def _kl_to_stock(a: PolicyDistribution, b: Any, name: str | None = None) -> tf.Tensor:
    dispatcher, parameters = _as_dispatcher(b, a)
    return dispatcher.evaluate(KL, parameters, a.flat_parameters, old_dispatcher=a._dispatcher)[0]


def _kl_from_stock(a: Any, b: PolicyDistribution, name: str | None = None) -> tf.Tensor:
    dispatcher, parameters = _as_dispatcher(a, b)
    return b._dispatcher.evaluate(KL, b.flat_parameters, parameters, old_dispatcher=dispatcher)[0]


for _stock in (tfd.Categorical, tfd.Normal, tfd.Independent, tfd.MultivariateNormalDiag):
    tfd.RegisterKL(PolicyDistribution, _stock)(_kl_to_stock)
    tfd.RegisterKL(_stock, PolicyDistribution)(_kl_from_stock)
