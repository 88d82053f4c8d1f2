"""A distribution as the configs of our Keras objects hold it."""

import copy
from typing import Any, Self

from seed_dist._src.options import config
from seed_dist._src.parametric import factory
from seed_dist._src.spaces import stored

_FORMAT_VERSION = 3


class StoredDistribution:
    """A distribution, with the space and the configs that it was built from.

    Keras would rewrite a dict or a list among a layer's attributes, and leaves this alone.
    """

    def __init__(self, action_space: Any, continuous_config: factory.Configs) -> None:
        self.spec = factory.read_action_space(action_space)
        given = factory.configs_by_path(self.spec, continuous_config)
        self.configs = {path: copy.copy(x) for path, x in given.items()}  # They are mutable.
        self.distribution = factory.get_parametric_distribution_for_action_space(
            self.spec, self.configs
        )

    def to_config(self) -> dict[str, Any]:
        configs = self.configs.items()
        return {
            "format_version": _FORMAT_VERSION,
            "action_space": stored.to_json(self.spec),
            "continuous_config": [
                {"path": stored.key_to_json(path), **config.to_json(x)} for path, x in configs
            ],
        }


def arguments_from(saved: dict[str, Any]) -> dict[str, Any]:
    """A Keras object's config, with what `to_config` put in it as a space and configs again."""
    arguments = dict(saved)
    if (version := arguments.pop("format_version")) > _FORMAT_VERSION:
        raise ValueError(
            f"This ActionHead was saved in format {version}, and this release reads up to "
            f"{_FORMAT_VERSION}. Upgrade seed_dist."
        )
    configs = {
        stored.key_from_json(x["path"]): config.from_json(x) for x in saved["continuous_config"]
    }
    space = stored.from_json(saved["action_space"])
    return arguments | {"action_space": space, "continuous_config": configs}


class SavesDistribution:
    """For a Keras object whose first two arguments are a space and configs. It comes first."""

    def __init__(
        self, action_space: Any, continuous_config: factory.Configs = None, **keras_kwargs: Any
    ) -> None:
        super().__init__(**keras_kwargs)
        self._stored = StoredDistribution(action_space, continuous_config)
        self.distribution = self._stored.distribution

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._stored.to_config()  # type: ignore[misc]

    @classmethod
    def from_config(cls, saved: dict[str, Any]) -> Self:
        return cls(**arguments_from(saved))
