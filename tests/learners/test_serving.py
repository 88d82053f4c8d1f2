"""Exports, run with no seed_dist by TensorFlow, TFLite and onnxruntime, against the policy."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from scipy import special, stats

import seed_dist
from tests import envs, fresh
from tests.helpers import box, close
from tests.running import TINY, command

ALL = "leaves", "log_prob", "parameters", "value"
# It carries each model's own state through the steps in `given`.
RUNNER = """
import pickle, sys
sys.modules["seed_dist"] = sys.modules["tensorflow_probability"] = None
import numpy as np, onnxruntime, tensorflow as tf
from tf2onnx import convert

def onnx(name):
    sys.argv = ["convert", "--saved-model", name, "--output", f"{name}.onnx"]
    convert.main()
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    names = [x.name for x in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs)))

given, results, runners = pickle.load(open("given", "rb")), {}, {}
for name in given:
    runners[name, "saved_model"] = tf.saved_model.load(name).signatures["serving_default"]
    runners[name, "tflite"] = tf.lite.Interpreter(f"{name}.tflite").get_signature_runner()
    runners[name, "onnx"] = onnx(name)
for (name, kind), run in runners.items():
    state, results[name, kind] = {}, []
    for inputs in given[name]:
        outputs = {key: np.array(x) for key, x in run(**inputs | state).items()}
        state = {"state": outputs["next_state"]} if "state" in inputs else {}
        results[name, kind].append(outputs)
pickle.dump(results, open("results", "wb"))
"""


def train(env, **flags):
    return seed_dist.train(env, total_environment_frames=32, **{**TINY, **flags})


class Workbench(envs.Aim):
    action_space = spaces.Tuple(
        (spaces.MultiDiscrete([2, 3]), box(-np.inf, np.inf), box(0, np.inf), box(0, 1))
    )

    def step(self, action):
        return super().step(action[1])


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_each_runtime_gives_what_the_policy_does(tmp_path):
    pytest.importorskip("tf2onnx")
    network = {"network": "small_conv", "lstm_size": 3, "share_torso": False}
    policy, rows = train(envs.Console, learning_rate=0.02, **network), 5
    d, rng = policy.distribution, np.random.default_rng(0)
    vector, steps, expected = SyncVectorEnv([envs.Console] * rows), [], []
    (observations, info), state, prediction = vector.reset(seed=0), None, None
    for _ in range(3):
        masks = info["action_mask"]
        prediction = policy.predict(observations, prediction and prediction.state, masks=masks)
        actions, state = policy.act_batch(observations, state, masks=masks)
        expected.append((actions, state, prediction))
        steps.append({f"observation_{key}": x for key, x in observations.items()})
        steps[-1]["action_mask"] = prediction.parameters > -np.inf
        observations, *_, info = vector.step(actions)
    noise = rng.random((3, rows, 5), np.float32)
    chained = train(Workbench, autoregressive=True, action_postprocessor="Censored")
    cues = np.linspace(-1, 1, rows, dtype="f")[:, None]
    given = {
        "greedy": [x | {"state": np.zeros((rows, 6), "f")} for x in steps],
        "sampled": [
            x | {"state": np.zeros((rows, 12), "f"), "noise": u}
            for x, u in zip(steps, noise, strict=True)
        ],
        "chained": [{"observation": cues, "noise": noise[0]}],
    }
    for name, source, options in (
        ("greedy", policy, {}),
        ("sampled", policy, {"stochastic": True, "outputs": ALL}),
        ("chained", chained, {"stochastic": True}),
    ):
        assert source.export(tmp_path / name, **options).keys() == given[name][0].keys()
        source.export(tmp_path / f"{name}.tflite", "tflite", **options)
    (tmp_path / "given").write_bytes(pickle.dumps(given))
    fresh.run_code(RUNNER, tmp_path)
    results = pickle.loads((tmp_path / "results").read_bytes())

    for kind in ("saved_model", "tflite", "onnx"):
        each = zip(expected, results["greedy", kind], results["sampled", kind], noise, strict=True)
        for (actions, state, prediction), greedy, sampled, uniforms in each:
            assert greedy.keys() == {"action", "next_state"}
            close(greedy["action"], d.from_env(actions))
            close(greedy["next_state"], state)
            for name, x in zip(("parameters", "value", "next_state"), prediction, strict=True):
                close(
                    np.maximum(sampled[name], -1e30), np.maximum(x, -1e30), 1e-4
                )  # TFLite has no ∞.
            close(sampled["log_prob"], d.log_prob(prediction.parameters, sampled["action"]), 1e-4)
            for key, x in d.to_env(sampled["action"]).items():
                assert sampled[f"action_{key}"].dtype == x.dtype
                close(sampled[f"action_{key}"], x)
            normal = d.head_parameters(prediction.parameters)[("move",)]
            unsquashed = stats.norm(normal["loc"], normal["std"]).ppf(uniforms[:, 2:4])
            close(sampled["action"][:, 2:4], 1 + 2 * np.tanh(unsquashed), 1e-4)
            assert (
                prediction.parameters[np.arange(rows), 5 + sampled["action_tool"]].min() > -np.inf
            )
        close(
            results["chained", kind][0]["action"],
            results["chained", "saved_model"][0]["action"],
            1e-4,
        )


def test_noise_from_0_to_1_gives_each_choice_its_chance_and_the_command_lists_all(tmp_path, capsys):
    policy = train(envs.Screen, logdir=tmp_path / "run")
    options = f"--logdir={tmp_path}/run", f"--output={tmp_path}/model"
    command("export", *options, "--stochastic", "--outputs=leaves,value")
    printed = capsys.readouterr().out
    assert all(f"  {x}: " in printed for x in ("noise", "action", "action_leaf", "value"))
    serve, rows = tf.saved_model.load(tmp_path / "model").signatures["serving_default"], 1001
    seen = {key: np.repeat([x], rows, 0) for key, x in envs.Screen().reset(seed=0)[0].items()}
    found = serve(
        observation_picture=np.float32(seen["picture"]),
        observation_level=seen["level"],
        action_mask=seen["action_mask"] > 0,
        noise=np.linspace(0, 1, rows, dtype="f")[:, None],
    )
    shares = np.bincount(found["action_leaf"], minlength=4) / rows
    np.testing.assert_allclose(shares, special.softmax(policy.predict(seen).parameters[0]), 0, 2e-3)
    assert not shares[seen["action_mask"][0] == 0].any()
    command("export", *options)  # Such a model is one of ours to replace.
    with pytest.raises(ValueError, match="--outputs must be one of leaves, log_prob"):
        policy.export(tmp_path / "model", outputs=["entropy"])
