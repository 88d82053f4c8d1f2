"""Each agent's loss and gradient against a plain NumPy version, on a random batch.

A NumPy loss takes the weights twice. What it reads from `frozen` must carry no gradient.
"""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from seed_dist._src.actors.environments import probe
from seed_dist._src.networks.policy import Scaling
from seed_dist._src.runs.models import agent_for
from seed_dist._src.runs.settings import Settings
from tests.helpers import box, close, f32, for_space, given_std

MIDDLE, HALF = 0.3, 0.4  # Of the actions of `Counter`.
GAMMA, LAMBDA, BASELINE_COST, KL_COST, ENTROPY_COST, CLIP_RANGE = 0.9, 0.8, 0.7, 0.3, 0.2, 0.1
UNROLLS, STEPS = 4, 5
KEY = np.int64([1, 2])


def make_agent(name, target_entropy=None):
    flags = {"env_factory": "tests.envs:Counter", "agent": name, "hidden_sizes": "3"}
    flags |= {"activation": "tanh", "normalize_observations": False, "clip_range": CLIP_RANGE}
    flags |= {"discounting": GAMMA, "lambda_": LAMBDA, "baseline_cost": BASELINE_COST}
    flags |= {"kl_cost": KL_COST, "entropy_cost": ENTROPY_COST, "target_entropy": target_entropy}
    settings = Settings.from_flags(flags)
    return agent_for(probe(settings.environment.source), settings)


def random_weights(agent, rng):
    return f32(0.5 * rng.normal(size=agent.policy.layout.initial(rng).size))


def by_name(agent, flat):
    return {name: x.numpy() for name, x in agent.policy.layout.unpack(np.float64(flat)).items()}


def random_batch(rng):
    """`[UNROLLS, STEPS, ...]`. Within an episode, a step's next input is the next step's."""
    shape = UNROLLS, STEPS
    terminated, truncated = rng.random((2, *shape)) < 0.2
    inputs, following = f32(rng.normal(size=(2, *shape, 1)))
    goes_on = ~(terminated | truncated)[:, :-1]
    following[:, :-1][goes_on] = inputs[:, 1:][goes_on]
    return {
        "inputs": inputs,
        "next_inputs": following,
        "mask": np.zeros((*shape, 0), bool),
        "parameters": f32(0.3 * rng.normal(size=(*shape, 2))),
        "action": f32(MIDDLE + HALF * rng.uniform(-0.95, 0.95, (*shape, 1))),
        "terminated": terminated,
        "truncated": truncated,
        **{name: f32(rng.normal(size=shape)) for name in ("reward", "advantage", "target")},
    }


def network(w, name, *inputs):
    hidden = np.tanh(np.concatenate(inputs, -1) @ w[f"{name}/0/kernel"] + w[f"{name}/0/bias"])
    return hidden @ w[f"{name}/1/kernel"] + w[f"{name}/1/bias"]


def value(w, inputs):
    return network(w, "value", inputs)[..., 0]


def moments(parameters):
    """Of the normal behind the tanh."""
    return parameters[..., 0], np.logaddexp(0, parameters[..., 1] + np.log(np.expm1(0.999))) + 1e-3


def entropy(w, inputs):
    """Of the actions rescaled to ±1."""
    (loc, std), nodes = moments(network(w, "policy", inputs)), np.linspace(-8, 8, 257)
    log_cosh = np.log(np.cosh(loc[..., None] + std[..., None] * nodes))
    return stats.norm.entropy(loc, std) - 2 * log_cosh @ stats.norm.pdf(nodes) / 16


def log_ratio(w, batch):
    x = np.arctanh((batch["action"][..., 0] - MIDDLE) / HALF)
    new, old = moments(network(w, "policy", batch["inputs"])), moments(batch["parameters"])
    return stats.norm.logpdf(x, *new) - stats.norm.logpdf(x, *old)


def entropy_terms(w, frozen, batch, target_entropy):
    own = entropy(w, batch["inputs"]).mean()
    if target_entropy is None:
        return -ENTROPY_COST * own
    excess = entropy(frozen, batch["inputs"]).mean() - target_entropy
    return -np.exp(frozen["log_entropy_cost"]) * own + w["log_entropy_cost"] * excess


def value_and_kl_terms(w, batch, targets):
    loc, std = moments(network(w, "policy", batch["inputs"]))
    old_loc, old_std = moments(batch["parameters"])
    kl = np.log(std / old_std) + (old_std**2 + (loc - old_loc) ** 2) / (2 * std**2) - 0.5
    return BASELINE_COST * np.mean((value(w, batch["inputs"]) - targets) ** 2) + KL_COST * kl.mean()


def traces(w, batch, ratios):
    """V-trace's targets and advantages, one step at a time from the end."""
    values, following = value(w, batch["inputs"]), value(w, batch["next_inputs"])
    targets, advantages = np.zeros((2, UNROLLS, STEPS))
    for b, t in reversed(list(np.ndindex(UNROLLS, STEPS))):
        discount, reward = GAMMA * (not batch["terminated"][b, t]), batch["reward"][b, t]
        last = t == STEPS - 1 or batch["terminated"][b, t] or batch["truncated"][b, t]
        later = following[b, t] if last else targets[b, t + 1]
        bootstrap = following[b, t] + LAMBDA * (later - following[b, t])
        targets[b, t] = values[b, t] + ratios[b, t] * (reward + discount * bootstrap - values[b, t])
        advantages[b, t] = ratios[b, t] * (reward + discount * later - values[b, t])
    return targets, advantages


def ppo_loss(w, frozen, trailing, batch):
    ratio, advantage = np.exp(log_ratio(w, batch)), batch["advantage"]
    clipped = np.clip(ratio, 1 - CLIP_RANGE, 1 + CLIP_RANGE)
    assert 0 < np.mean(clipped == ratio) < 1
    surrogate = np.minimum(ratio * advantage, clipped * advantage)
    return -surrogate.mean() + value_and_kl_terms(w, batch, batch["target"])


def vtrace_loss(w, frozen, trailing, batch):
    targets, advantages = traces(frozen, batch, np.minimum(1, np.exp(log_ratio(frozen, batch))))
    y = (batch["action"][..., 0] - MIDDLE) / HALF
    density = stats.norm.logpdf(np.arctanh(y), *moments(network(w, "policy", batch["inputs"])))
    log_prob = density - np.log(HALF * (1 - y**2))
    return -np.mean(advantages * log_prob) + value_and_kl_terms(w, batch, targets)


def sac_loss(w, frozen, trailing, batch):
    def draw(w, inputs, key):
        standard = for_space(box(-np.inf, np.inf), given_std())
        noise = standard.sample(f32([[0, 1]] * UNROLLS * STEPS), key).numpy()
        loc, std = moments(network(w, "policy", inputs))
        return np.tanh(loc + std * noise.reshape(loc.shape))[..., None]

    def critics(w, inputs, unit_actions):
        return np.array([network(w, f"critic{i}", inputs, unit_actions)[..., 0] for i in (0, 1)])

    inputs, following = batch["inputs"], batch["next_inputs"]
    later = critics(trailing, following, draw(frozen, following, ~KEY)).min(0)
    later += np.exp(frozen["log_entropy_cost"]) * entropy(frozen, following)
    targets = batch["reward"] + GAMMA * later * ~batch["terminated"]
    errors = critics(w, inputs, (batch["action"] - MIDDLE) / HALF) - targets
    worth = critics(frozen, inputs, draw(w, inputs, KEY)).min(0)
    return BASELINE_COST * np.mean(errors**2) - worth.mean()


@pytest.mark.parametrize(
    ("name", "plain_loss", "target_entropy"),
    [
        ("ppo", ppo_loss, None),
        ("ppo", ppo_loss, -0.5),
        ("vtrace", vtrace_loss, None),
        ("vtrace", vtrace_loss, 2.0),
        ("sac", sac_loss, -1.5),
    ],
)
def test_a_loss_and_its_gradient(name, plain_loss, target_entropy):
    agent, rng = make_agent(name, target_entropy), np.random.default_rng(0)
    flat, trailing = random_weights(agent, rng), random_weights(agent, rng)
    batch, frozen = random_batch(rng), by_name(agent, flat)

    def exact(flat):
        w = by_name(agent, flat)
        own = plain_loss(w, frozen, by_name(agent, trailing), batch)
        return own + entropy_terms(w, frozen, batch, target_entropy)

    rows = {k: tf.constant(x if name == "vtrace" else np.concatenate(x)) for k, x in batch.items()}
    gradient, metrics = agent.gradients(*map(tf.constant, (flat, trailing)), rows, tf.constant(KEY))
    close(metrics["loss"], exact(flat))
    close(gradient, [(exact(flat + h) - exact(flat - h)) / 2e-6 for h in 1e-6 * np.eye(len(flat))])


def test_ppo_takes_gae_targets_and_standardised_advantages():
    agent, rng = make_agent("ppo"), np.random.default_rng(0)
    flat, batch = random_weights(agent, rng), random_batch(rng)
    targets, _ = traces(by_name(agent, flat), batch, np.ones((UNROLLS, STEPS)))
    advantages = targets - value(by_name(agent, flat), batch["inputs"])
    steps = {k.replace("inputs", "observation"): x.swapaxes(0, 1) for k, x in batch.items()}
    data = agent.targets(tf.constant(flat), Scaling(tf.zeros(1), tf.ones(1)), steps)
    close(data["target"], targets.T.ravel())
    close(data["advantage"], stats.zscore(advantages.T.ravel()))
