"""What the learners may use of the library that needs TensorFlow."""

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import choice, devices, dispatch, status, xla_cache
from seed_dist._src.backends.compiling import (
    called_directly,
    graph_function,
    network_function,
    own_function,
    traced_for,
)
from seed_dist._src.backends.dispatch import load_kernels
from seed_dist._src.backends.hooks import tensor_view
from seed_dist._src.families.base import ENTROPY
from seed_dist._src.kernels import seeds
from seed_dist._src.layers.action_head import ActionHead
from seed_dist._src.numerics import noise, special
from seed_dist._src.numerics.arrays import clip, interleave, take, zero_unless
from seed_dist._src.options.config import flags_of, std_fn_of
from seed_dist._src.options.std_fns import BuiltInStd
from seed_dist._src.parametric import masking
from seed_dist._src.parametric.backend import backend_of
from seed_dist._src.parametric.built_in import dispatcher_of
from seed_dist._src.parametric.distribution import ParametricDistribution
from seed_dist._src.parametric.features import features
from seed_dist._src.parametric.heads import alike
from seed_dist._src.parametric.scoring import Evaluation
from seed_dist._src.spaces.layout import Layout


def layout_of(distribution: ParametricDistribution) -> Layout:
    """Its space, and where each part of that sits in the parameters."""
    return backend_of(distribution).layout


def unfit_for_float32(distribution: ParametricDistribution) -> str | None:
    """Why one of its Boxes cannot be computed in float32; None if all can."""
    return dispatcher_of(distribution).unfit_for_float32


def rescaling_shifts_entropy(distribution: ParametricDistribution) -> bool:
    """Whether rescaling its bounds to ±1 only subtracts `entropy_offset` from its entropy."""
    return dispatcher_of(distribution).family.rescaling_shifts_entropy


def scale_columns(distribution: ParametricDistribution) -> np.ndarray:
    """The indices of the parameters that `state_independent_std` shares among states."""
    return dispatcher_of(distribution).family.scale_columns()


def mask_network_output(layout: Layout, parameters: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`apply_mask`, without its check for logits that are masked already."""
    return masking.apply_mask(layout, parameters, mask, is_raw=True)


def head_statistics(head: ParametricDistribution, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
    """One head's `entropy` `[..., 1]`, and any `std` and `saturation` `[..., elements]`."""
    dispatcher = dispatcher_of(head)
    statistics = dispatcher.apply("statistics", parameters)
    statistics.pop("idle", None)
    return {"entropy": dispatcher.evaluate(ENTROPY, parameters)[0][..., None], **statistics}


def normal_noise(key: tf.Tensor, like: tf.Tensor, width: int) -> tf.Tensor:
    """Standard normals `[len(like), width]`, independent of a sample with the same `key`."""
    target = dispatch.target_for(dispatch.IN_PLACE)
    return special.ndtri(noise.uniform_rows(seeds.for_part(key, 0), like, width, target))


def noise_size(distribution: ParametricDistribution) -> int:
    """How many uniforms one sample takes."""
    return dispatcher_of(distribution).family.noise_size


def sample_from(
    distribution: ParametricDistribution, parameters: tf.Tensor, uniforms: tf.Tensor
) -> tf.Tensor:
    """The actions that `[rows, noise_size]` uniforms from 0 to 1 lead to."""
    inside = clip(uniforms, noise.UNIFORM_STEP / 2, 1 - noise.UNIFORM_STEP / 2)
    dispatcher = dispatcher_of(distribution)
    target = dispatch.target_for(dispatch.IN_PLACE)
    return dispatcher.sample_body(False, target, dispatcher.prepare(parameters), inside)[0]
