"""The function that an export holds, with its inputs and its outputs."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._learners.environments.env_spec import MASK_KEY
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.runs.export_settings import OUTPUTS, ExportSettings
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._src.for_learners import specs, tensors

# The names that an export of any release may have.
INPUT_NAMES = rf"observation\w*|{MASK_KEY}|state|noise"
OUTPUT_NAMES = "|".join([r"action\w*|next_state", *OUTPUTS])


class Entry(NamedTuple):
    """An input or an output."""

    spec: tf.TensorSpec
    meaning: str  # Such as "observation['dial']".

    def __str__(self) -> str:
        return f"{self.spec.dtype.name}{self.spec.shape.as_list()}, {self.meaning}"


def _add(entries: dict[str, Entry], name: str, shape: Any, dtype: Any, meaning: str) -> str:
    """Gives the name that it gets, which no other has."""
    while name in entries:
        name += "_"
    entries[name] = Entry(tf.TensorSpec([None, *shape], dtype, name), meaning)
    return name


def _name_and_meaning(whole: str, path: specs.Path) -> tuple[str, str]:
    """TensorFlow takes only ASCII names, so another character is spelled as its code point."""
    text = "_".join(map(str, (whole, *path)))
    spelled = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in text)
    return re.sub(r"[^a-z0-9_]", "_", spelled.lower()), whole + "".join(f"[{x!r}]" for x in path)


class Serving:
    """A policy as a function of tensors with a batch axis.

    Attributes:
        inputs: By name, in the order of the call: the observation's leaves; then any mask, state
            and noise.
        outputs: By name. Tracing the call finds them.
    """

    def __init__(self, frozen: FrozenPolicy, settings: ExportSettings) -> None:
        self._frozen, self._settings, policy = frozen, settings, frozen.policy
        self._act: Any = policy.act
        layout, flat, state_size = policy.weight_layout, frozen.weights, policy.trunk.memory_size
        if "value" in settings.outputs:
            agent, flat = frozen.with_critics
            self._act, layout, state_size = (
                agent.act,
                agent.weight_layout,
                agent.networks.memory_size,
            )
        # By name, so that the model holds only those that it reads.
        self._weights = {k: tf.constant(x) for k, x in layout.named(flat.numpy()).items()}
        self._scaling = frozen.scaling

        self.inputs, self.outputs = dict[str, Entry](), dict[str, Entry]()
        for index, field in enumerate(policy.spec.tree.fields):
            stays_bytes = field.is_bytes and index in policy.encoder.separate
            for path, leaf in specs.leaves(field.spec, field.path):
                dtype = tf.float32 if isinstance(leaf, specs.Floats) else tf.int64
                name, meaning = _name_and_meaning("observation", path)
                _add(self.inputs, name, leaf.shape, field.dtype if stays_bytes else dtype, meaning)
        if policy.spec.mask_source:
            _add(self.inputs, MASK_KEY, [policy.distribution.param_size], tf.bool, "the flat mask")
        if state_size:
            meaning = "zeros at an episode's start, and then 'next_state'"
            _add(self.inputs, "state", [state_size], tf.float32, meaning)
        if settings.stochastic:
            size, meaning = tensors.noise_size(policy.distribution), "new uniforms from 0 to 1"
            _add(self.inputs, "noise", [size], tf.float32, meaning)

    def _observation(self, leaves: Iterator[tf.Tensor]) -> Observation:
        """One flat tensor for each field."""
        fields = []
        for field in self._frozen.policy.spec.tree.fields:
            sizes = [leaf.size for _, leaf in specs.leaves(field.spec)]
            flat = [tf.reshape(tf.cast(next(leaves), tf.float32), [-1, size]) for size in sizes]
            fields.append(tf.concat(flat, -1))
        return tuple(fields)

    def __call__(self, *given: tf.Tensor) -> dict[str, tf.Tensor]:
        policy, wanted, rest = self._frozen.policy, self._settings.outputs, iter(given)
        observation = self._observation(rest)
        mask, state, noise = (
            next(rest) if x in self.inputs else None for x in (MASK_KEY, "state", "noise")
        )
        memory = observation[0][:, :0] if state is None else state
        actions, parameters, memory, *value = self._act(
            self._weights, self._scaling, observation, mask, memory, noise
        )
        results, self.outputs = {}, {}

        def add(name: str, meaning: str, x: tf.Tensor) -> None:
            results[_add(self.outputs, name, x.shape[1:], x.dtype, meaning)] = x

        add("action", "flat", actions)
        if state is not None:
            add("next_state", "the next step's 'state'", memory)
        if "log_prob" in wanted:
            add("log_prob", "of the action", policy.distribution.log_prob(parameters, actions))
        if "parameters" in wanted:
            add("parameters", "those of the distribution, masked", parameters)
        if "value" in wanted:
            add("value", "in the environment's rewards", value[0] * self._frozen.reward_unit)
        if "leaves" in wanted:
            space, start = policy.spec.action, 0
            flat = tf.reshape(actions, [-1, space.size])
            for path, leaf in specs.leaves(space):
                piece = tf.reshape(flat[:, start : start + leaf.size], [-1, *leaf.shape])
                name, meaning = _name_and_meaning("action", path)
                add(name if path else "action_leaf", meaning, tf.cast(piece, leaf.dtype))
                start += leaf.size
        return results
