"""Each agent's loss and gradient against a plain NumPy version, on a random batch.

A NumPy loss takes the weights twice. What it reads from `frozen` must carry no gradient.
"""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.settings.combined import Settings
from tests.helpers import box, close, f32, for_space, given_std
from tests.learners.rig import Rig, probe

MIDDLE, HALF = 0.3, 0.4  # Of the actions of `Counter`.
GAMMA, LAMBDA, BASELINE_COST, KL_COST, ENTROPY_COST, CLIP_RANGE = 0.9, 0.8, 0.7, 0.3, 0.2, 0.1
UNROLLS, STEPS = 4, 5
KEY = np.int64([1, 2])


def make_agent(name, target_entropy=None, env="Counter"):
    flags = {"env_factory": f"tests.envs:{env}", "agent": name, "hidden_sizes": "3"}
    flags |= {"activation": "tanh", "normalize_observations": False, "clip_range": CLIP_RANGE}
    flags |= {"discounting": GAMMA, "lambda_": LAMBDA, "baseline_cost": BASELINE_COST}
    flags |= {"kl_cost": KL_COST, "entropy_cost": ENTROPY_COST, "target_entropy": target_entropy}
    settings = Settings.from_flags(flags)
    return agent_for(probe(settings.environment), settings)


def random_weights(agent, rng):
    return f32(0.5 * rng.normal(size=agent.weight_layout.initial(rng).size))


def by_name(agent, flat):
    return {name: x.numpy() for name, x in agent.weight_layout.unpack(np.float64(flat)).items()}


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
    first = f"{name}/dense0" if name.startswith("critic") else f"{name}/torso/dense0"
    last = "policy/head" if name == "policy" else f"{name}/output"
    hidden = np.tanh(np.concatenate(inputs, -1) @ w[f"{first}/kernel"] + w[f"{first}/bias"])
    return hidden @ w[f"{last}/kernel"] + w[f"{last}/bias"]


def value(w, inputs):
    return network(w, "value", inputs)[..., 0]


def moments(parameters):
    """Of the normal behind the tanh."""
    return parameters[..., 0], np.logaddexp(0, parameters[..., 1] + np.log(np.expm1(0.999))) + 1e-3


def tanh_entropy(loc, std):
    nodes = np.linspace(-8, 8, 257)
    log_cosh = np.log(np.cosh(loc[..., None] + std[..., None] * nodes))
    return stats.norm.entropy(loc, std) - 2 * log_cosh @ stats.norm.pdf(nodes) / 16


def entropy(w, inputs):
    """Of the actions rescaled to ±1."""
    return tanh_entropy(*moments(network(w, "policy", inputs)))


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

    if name == "vtrace":
        batch["bootstrap"] = f32(value(frozen, batch["next_inputs"]) * ~batch["terminated"])
    check(agent, flat, trailing, batch, exact)


def check(agent, flat, trailing, batch, exact):
    rows = {"ended": batch["terminated"] | batch["truncated"], "next_mask": batch["mask"], **batch}
    for name in ("", "next_"):
        rows[f"{name}observation"] = (rows.pop(f"{name}inputs"),)
    if "bootstrap" in rows:  # V-trace has one more observation than steps.
        rows["observation"] = (np.hstack([batch["inputs"], batch["next_inputs"][:, -1:]]),)
    rows["weight"] = np.ones((UNROLLS, STEPS), "f")
    arguments = flat, trailing, Scaling(f32([0]), f32([1])), rows, KEY
    gradient, metrics = agent.gradients(*tf.nest.map_structure(tf.constant, arguments))
    close(metrics["loss"], exact(flat))
    close(gradient, [(exact(flat + h) - exact(flat - h)) / 2e-6 for h in 1e-6 * np.eye(len(flat))])


def test_sac_on_a_masked_mixed_action_equals_the_sum_over_its_choices():
    agent, rng = make_agent("sac", env="MixedCounter"), np.random.default_rng(0)
    flat, trailing = random_weights(agent, rng), random_weights(agent, rng)
    batch, frozen, shape = random_batch(rng), by_name(agent, flat), (UNROLLS, STEPS)
    choices = [rng.integers(n, size=(*shape, 1)) for n in (3, 2, 2)]
    batch["action"] = f32(np.concatenate([choices[0], batch["action"], *choices[1:]], -1))
    for name in ("mask", "next_mask"):
        batch[name] = np.ones((*shape, 8), bool)
        batch[name][..., 0] = rng.random(shape) < 0.5

    def q(w, inputs, unit, first, bit, last):
        one_hot = np.concatenate([np.eye(3)[first], bit[..., None], np.eye(2)[last]], -1)
        outputs = np.array([network(w, f"critic{i}", inputs, unit) for i in (0, 1)])
        return outputs[..., 0] + (outputs[..., 1:] * one_hot).sum(-1)

    def noise(key):
        standard = f32([[0, 0, 0, 0, 0, 0, 0, 0]] * UNROLLS * STEPS)
        action = agent.distribution.sample(standard, key).numpy()[:, 1].reshape(shape)
        return np.arctanh((np.float64(action) - MIDDLE) / HALF)  # The std is 1.

    noises = {"inputs": noise(KEY), "next_inputs": noise(~KEY)}

    def worth_and_entropy(w, critics, name, mask):
        p = network(w, "policy", batch[name])
        logits = np.where(mask[..., :3], p[..., :3], -np.inf), p[..., 5:6] * [0, 1], p[..., 6:]
        probs, (loc, std) = [special.softmax(x, -1) for x in logits], moments(p[..., 3:5])
        unit, worth = np.tanh(loc + std * noises[name])[..., None], 0
        for each in itertools.product(range(3), range(2), range(2)):
            chance = np.prod([x[..., i] for x, i in zip(probs, each, strict=True)], 0)
            worth += chance * q(critics, batch[name], unit, *(np.full(shape, i) for i in each))
        return worth.min(0), tanh_entropy(loc, std) + sum(stats.entropy(x, axis=-1) for x in probs)

    cost, action = np.exp(frozen["log_entropy_cost"]), batch["action"]
    later, bonus = worth_and_entropy(
        frozen, by_name(agent, trailing), "next_inputs", batch["next_mask"]
    )
    targets = batch["reward"] + GAMMA * (later + cost * bonus) * ~batch["terminated"]
    aim = 0.3 * np.log(4 * batch["mask"][..., :3].sum(-1)).mean() - 1
    excess = worth_and_entropy(frozen, frozen, "inputs", batch["mask"])[1].mean() - aim

    def exact(flat):
        w, taken = by_name(agent, flat), (action[..., i].astype(int) for i in (0, 2, 3))
        errors = q(w, batch["inputs"], (action[..., 1:2] - MIDDLE) / HALF, *taken) - targets
        worth, entropies = worth_and_entropy(w, frozen, "inputs", batch["mask"])
        own = BASELINE_COST * np.mean(errors**2) - np.mean(worth + cost * entropies)
        return own + w["log_entropy_cost"] * excess

    check(agent, flat, trailing, batch, exact)


def test_sac_values_one_choice_by_the_lesser_twin_of_each_action():
    rig, rng = Rig("Sign", agent="sac"), np.random.default_rng(0)
    w, count = rig.agent.weight_layout.named(rig.weights), rig.policy.distribution.param_size
    inputs, logits = f32(rng.normal(size=(50, 3))), f32(rng.normal(size=(50, count)))
    twins = []
    for name in ("critic0", "critic1"):
        hidden = np.maximum(0, inputs @ w[f"{name}/dense0/kernel"] + w[f"{name}/dense0/bias"])
        outputs = hidden @ w[f"{name}/output/kernel"] + w[f"{name}/output/bias"]
        twins.append(outputs[:, :1] + outputs[:, 1:])
    expected = (special.softmax(logits, -1) * np.min(twins, 0)).sum(-1)
    close(rig.agent.critics.of_policy(rig.named, inputs, logits, KEY), expected)


def test_ppo_takes_gae_targets_and_standardised_advantages():
    flags = {"discounting": GAMMA, "lambda_": LAMBDA, "num_minibatches": 3}
    rig = Rig(num_envs=UNROLLS, unroll_length=STEPS, **flags)
    (observed, steps, *_), data = rig.prepared()
    batch = {name: getattr(steps, name).T for name in ("reward", "terminated", "truncated")}
    inputs, w = observed.observation[0][:-1].swapaxes(0, 1), by_name(rig.agent, rig.weights)
    batch |= {"inputs": inputs, "next_inputs": inputs + 1}
    targets, _ = traces(w, batch, np.ones((UNROLLS, STEPS)))
    close(data["target"], targets.T.ravel())
    close(data["advantage"], stats.zscore((targets - value(w, inputs)).T.ravel()))
