"""The policy and the agent that a run's settings describe."""

import dataclasses
import json
from collections.abc import Hashable

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.registry import make_agent
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.networks import fingerprints
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.programs import Programs
from seed_dist._learners.networks.torsos import Torso, make_torso
from seed_dist._learners.settings.combined import Settings


def policy_for(spec: EnvSpec, settings: Settings, torso: Torso | None = None) -> Policy:
    """With `torso`, if it is given, in place of the one that the settings name."""
    network, action, agent = settings.network, settings.action, settings.agent
    torso = torso or make_torso(spec, network, settings.run.seed)

    def structure() -> Hashable:
        users_graph = fingerprints.graph_digest(policy) if network.network_factory else None
        hashable = dataclasses.replace(network, network_factory=None, continuous_config=None)
        text = json.dumps([spec.to_json(), network.continuous_config])
        return text, action, hashable, users_graph, agent.structure

    policy = Policy(spec, network, action, torso, agent.DETACHES_POLICY, Programs(structure))
    return policy


def agent_for(spec: EnvSpec, settings: Settings, torso: Torso | None = None) -> Agent:
    """The agent that trains the policy of `policy_for`."""
    return make_agent(policy_for(spec, settings, torso), settings.agent)
