"""A head's parameters by name, and expectations under them."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.backends.target import Target
from seed_dist._src.distributions.clipped import _ClippedDistribution
from seed_dist._src.distributions.tanh import TanhTransformedDistribution
from seed_dist._src.families.discrete import softmax
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays

tfd = tfp.distributions


def _base(distribution: Any, *wrappers: Any) -> Any:
    while isinstance(distribution, wrappers):
        distribution = distribution.distribution
    return distribution


def named_parameters(distribution: Any, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
    """Those of a user's TFP object, which was made from `parameters`, `[..., param_size]`."""

    def flat(x: Any) -> tf.Tensor:
        x = tf.convert_to_tensor(x)
        size = None if rank is None else x.shape[rank:].num_elements()
        if size is None:
            raise NotImplementedError(
                "With a create_dist, the rank of the parameters must be known."
            )
        return arrays.unflatten(x, parameters, (size,))

    base = _base(distribution, tfd.Independent, TanhTransformedDistribution, _ClippedDistribution)
    if isinstance(base, tfd.MultivariateNormalDiag):
        base = tfd.Normal(base.mean(), base.stddev())
    rank, ones = parameters.shape[:-1].rank, tf.ones(base.batch_shape_tensor(), parameters.dtype)
    if isinstance(base, tfd.Categorical):
        given = arrays.as_float(base.logits_parameter())
        logits, probs = map(flat, softmax.normalized(given, Target()))
        return {"logits": logits, "probs": probs}
    if isinstance(base, tfd.Bernoulli):
        return {"logits": flat(base.logits_parameter()), "probs": flat(base.probs_parameter())}
    if isinstance(base, tfd.Normal):
        return {"loc": flat(ones * base.loc), "std": flat(ones * base.scale)}
    if isinstance(base, tfd.Beta):
        alpha, beta = ones * base.concentration1, ones * base.concentration0
        return {"alpha": flat(alpha), "beta": flat(beta)}
    if isinstance(base, tfd.Dirichlet):
        return {"concentration": flat(base.concentration)}
    raise NotImplementedError(
        "Only the parameters of a Categorical, Bernoulli, Normal, Beta or Dirichlet have names, "
        f"but create_dist gives a {type(distribution).__name__}. Read them from that object."
    )


def check_categorical(distribution: Any, method: str) -> None:
    """Of a user's TFP object."""
    if not isinstance(_base(distribution, tfd.Independent), tfd.Categorical):
        raise NotImplementedError(
            f"{method} needs a create_dist that gives a tfd.Categorical, but it gives a "
            f"{type(distribution).__name__}."
        )


def expectation(probs: tf.Tensor, values: Any, choices: int) -> tf.Tensor:
    """Σ probability × value, `[...]`, over the possible choices. Both are `[..., choices]`."""
    values = inputs.check_last_axes(arrays.as_float(values), (choices,), "values")
    probs, values = arrays.broadcast_rows(arrays.promote([probs, values]))
    return tf.reduce_sum(probs * arrays.zero_unless(probs != 0, values), -1)
