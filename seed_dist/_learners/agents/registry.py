"""The agents by name. Only `make_agent` loads TensorFlow, so that flags are checked at once."""

from typing import TYPE_CHECKING, Any

from seed_dist._learners.agents.ppo.settings import PpoSettings
from seed_dist._learners.agents.sac.settings import SacSettings
from seed_dist._learners.agents.settings import AgentSettings
from seed_dist._learners.agents.vtrace.settings import VTraceSettings

if TYPE_CHECKING:
    from seed_dist._learners.agents.base import Agent
    from seed_dist._learners.networks.policy import Policy

# The first is the default.
AGENTS: dict[str, type[AgentSettings]] = {
    "ppo": PpoSettings,
    "vtrace": VTraceSettings,
    "sac": SacSettings,
}


def make_agent(policy: "Policy", settings: AgentSettings) -> "Agent":
    """The agent that these settings are for. The policy stays as it is."""
    from seed_dist._learners.agents.ppo.agent import Ppo
    from seed_dist._learners.agents.sac.agent import Sac
    from seed_dist._learners.agents.vtrace.agent import VTrace

    classes: dict[type, Any] = {PpoSettings: Ppo, VTraceSettings: VTrace, SacSettings: Sac}
    return classes[type(settings)](policy, settings)
