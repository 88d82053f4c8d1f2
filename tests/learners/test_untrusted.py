"""A checkpoint from anyone runs no code and exhausts no memory. One's own holds no secret."""

import copy
import io
import json
import shlex
import sys
import tracemalloc
import zipfile

import gymnasium
import hypothesis
import keras
import numpy as np
import pytest
from hypothesis import strategies as st

import seed_dist
from tests import envs, fresh
from tests.running import ROOT, TINY, command, saved, snapshot

RECORDED = ROOT / "tests/format_2"


def altered(path, run, change):
    """Writes a recorded run's checkpoint with its header as `change` leaves it."""
    arrays = saved(RECORDED / run)
    header = json.loads(arrays["header"].tobytes())
    change(header)
    np.savez(path, **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """The file that importing the module `theirs` makes."""
    (tmp_path / "theirs.py").write_text(
        f"import gymnasium\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "def make(): return gymnasium.make('Pendulum-v1')\n"
        "def wrap(env): return env\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "ran"
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize(
    ("flags", "code", "named_again"),
    [
        ({"env_name": None, "env_factory": "theirs:make"}, "theirs:make", "env_factory"),
        ({"env_name": "theirs:Pendulum-v1"}, "theirs", "env_name"),
        ({"env_wrappers": "theirs:wrap"}, "theirs:wrap", "env_wrappers"),
    ],
    ids=["factory", "module of an id", "wrapper"],
)
def test_evaluate_runs_only_code_that_its_command_names(tmp_path, theirs, flags, code, named_again):
    path = altered(tmp_path / "a b.npz", "gsde", lambda header: header["flags"].update(flags))
    evaluate = "evaluate", f"--logdir={path}", "--episodes=1"
    with pytest.raises(ValueError, match=f"would run '{code}'") as refusal:
        command(*evaluate, "--env_api=gymnasium", "--env_kwargs={}")
    assert not theirs.exists()
    command(*shlex.split(str(refusal.value).rpartition("run: seed-dist ")[2]))
    assert theirs.exists()
    command(*evaluate, f"--{named_again}={flags[named_again]}")


def test_a_stored_network_factory_is_never_imported(tmp_path, theirs):
    factory = {"network_factory": "theirs:make"}
    path = altered(tmp_path / "a.npz", "frozen", lambda header: header["flags"].update(factory))
    assert seed_dist.load_policy(path).distribution.param_size == 2
    assert not theirs.exists()


def function(module, name, registered_name="function"):
    return {"module": module, "class_name": "function", "config": name} | {
        "registered_name": registered_name
    }


def dense(**config):
    return {"module": "keras.layers", "class_name": "Dense", "config": {"units": 3, **config}}


LAMBDA = {"function": function("keras", "utils.get_file")}
HOSTILE_LAYERS = {
    "TFSMLayer": {"module": "keras", "class_name": "layers.TFSMLayer", "config": {"filepath": "."}},
    "dotted Lambda": {"module": "keras", "class_name": "layers.Lambda", "config": {}},
    "inner Lambda": {"module": "keras.src.layers.core.lambda_layer", "class_name": "Lambda"},
    "no module": {"class_name": "Lambda", "registered_name": "seed_dist>ActionHead", "config": {}},
    "through an import": {"module": "keras.src.layers.layer", "class_name": "backend.Variable"},
    "a function as a class": {"module": "keras", "class_name": "saving.load_model", "config": {}},
    "another module": {**dense(), "module": "theirs"},
    "dotted function": dense(activation=function("keras", "saving.save_model")),
    "dotted builtin": dense(activation=function("builtins", "serialize")),
    "their function": dense(activation=function("theirs", "make")),
    "bytecode": dense(activation={"class_name": "__lambda__", "config": {"value": ["", 0, 0]}}),
    "a file": {"module": "keras.layers", "class_name": "StringLookup"}
    | {"config": {"vocabulary": "words.txt"}},
    "a huge dtype": dense(bias={"class_name": "__numpy__", "config": {"dtype": "U500000000"}}),
}


@pytest.mark.parametrize("name", HOSTILE_LAYERS)
def test_keras_never_sees_a_config_that_names_code(name, tmp_path, theirs, monkeypatch):
    def change(header):
        header["network"]["config"]["layers"][1] = {"config": {}, **HOSTILE_LAYERS[name]}

    seen = []
    monkeypatch.setattr(keras.saving, "deserialize_keras_object", lambda *x, **_: seen.append(x))
    with pytest.raises(ValueError, match=r"a\.npz.*would run code"):
        seed_dist.load_policy(altered(tmp_path / "a.npz", "frozen", change))
    assert not seen
    assert not theirs.exists()


def with_member(path, name, data, method=zipfile.ZIP_STORED):
    arrays = saved(RECORDED / "lstm")
    np.savez(path, **{key: x for key, x in arrays.items() if key != name})
    with zipfile.ZipFile(path, "a", method) as archive:
        archive.writestr(f"{name}.npy", data)
    return path


def claiming(count):
    header = {"descr": "|u1", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, None])
def test_an_array_that_claims_more_than_the_file_has_is_not_allocated(tmp_path, method):
    data = claiming(2**25) + bytes(2**25) if method else claiming(10**12)
    path = with_member(tmp_path / "a.npz", "extra", data, method or zipfile.ZIP_STORED)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"a\.npz"):
            seed_dist.load_policy(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_compressed_copy_of_a_checkpoint_loads(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **saved(RECORDED / "lstm"))
    actions = [
        seed_dist.load_policy(x).act([1, 0, 2])[0] for x in (tmp_path / "a.npz", RECORDED / "lstm")
    ]
    assert actions[0] == actions[1]


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_large_claims_and_fuzzed_checkpoints_under_a_cap_on_memory_and_time(tmp_path):
    script = ROOT / "tests/learners/fuzzing.py"
    printed = fresh.run_script(script, tmp_path, "--cases=300", folder=tmp_path)
    counts = json.loads(printed.splitlines()[-1])
    assert min(counts["loaded"], counts["refused"]) > 20


class Remote(envs.Counter):
    """It checks that it gets the real credentials."""

    def __init__(self, api_key, url, options, goal_key, tokenizer):
        super().__init__()
        assert {api_key[:-1], url[9:-9], options["db"][0]["Password"][:-1]} == {"hunter"}


def credentials(n):
    return {
        "api_key": f"hunter{n}",
        "url": f"tcp://me:hunter{n}@host:80",
        "options": {"db": [{"Password": f"hunter{n}"}]},
        "goal_key": "goal",
        "tokenizer": "bytes",
    }


def test_credentials_are_never_stored_printed_or_compared(tmp_path, caplog, capsys):
    def train(n, frames, **changes):
        flags = {**TINY, "total_environment_frames": frames, "eval_frames": 16, "eval_episodes": 1}
        return seed_dist.train(
            Remote, env_kwargs=credentials(n) | changes, logdir=tmp_path, **flags
        )

    assert train(1, 16).evaluate(Remote, 1)["mean_return"] == 3
    train(2, 32)
    assert saved(tmp_path)["frames"] == 32
    evaluate, messages = ("evaluate", f"--logdir={tmp_path}", "--episodes=1"), []
    again = f"--env_kwargs={json.dumps(credentials(3))}"
    for attempt, cause in (
        (lambda: train(2, 48, goal_key="other"), "another run.*goal"),
        (lambda: seed_dist.load_policy(tmp_path).evaluate(Remote), "Give --env_kwargs again"),
        (lambda: command(*evaluate, "--trust_code"), "Give --env_kwargs again"),
        (lambda: command("train", f"--flagfile={tmp_path}/run.flags"), "Give --env_kwargs again"),
        (lambda: command(*evaluate, again), "--trust_code"),
        (lambda: command(*evaluate, "--env_name=CartPole-v1"), "for its own environment"),
        (lambda: command(*evaluate, "--trust_code", again[:-1]), "a JSON object"),
        (lambda: command(*evaluate, "--env_kwargs={api_key:", "hunter6}"), "in single quotes"),
        (lambda: seed_dist.train("CartPole-v1", env_kwargs=credentials(4)), "api_key"),
        (lambda: seed_dist.train("CartPole-v1", logdir="s3://me:hunter5@bucket"), "is a URL"),
    ):
        with pytest.raises(ValueError, match=cause) as error:
            attempt()
        messages.append(str(error.value))
    command(*evaluate, "--trust_code", again)
    assert "hunter" not in "".join([*messages, caplog.text, *capsys.readouterr()])
    files = snapshot(tmp_path)
    assert [path for path, data in files.items() if b"hunter" in data] == []
    assert all(x in files[tmp_path / "run.flags"] for x in (b'"goal"', b'"bytes"', b"@host:80"))


def test_a_credential_that_an_earlier_release_stored_is_not_printed_or_stored_again(tmp_path):
    kwargs = {"env_kwargs": json.dumps({"secret": "hunter1"})}
    (tmp_path / "checkpoints").mkdir()
    path = tmp_path / f"checkpoints/ckpt-{64:015}.npz"
    altered(path, "gsde", lambda header: header["flags"].update(kwargs))
    with pytest.raises(ValueError, match="another run") as error:
        seed_dist.train("Pendulum-v1", logdir=tmp_path)
    assert "hunter" not in str(error.value)


SECRET_NAMES = ["password", "DB_PASSWORD", "client_secret", "apiKey", "X-Api-Key", "token"]
PLAIN_NAMES = ["goal_key", "tokenizer", "eos_token", "key", "secretary", "password_length"]
ARGUMENTS = st.recursive(
    st.sampled_from(["text", 7, None]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(SECRET_NAMES + PLAIN_NAMES), inner, max_size=3)
    ),
    max_leaves=8,
)


@hypothesis.given(ARGUMENTS)
def test_text_is_hidden_exactly_where_it_is_under_a_credentials_name(value):
    from seed_dist._learners.settings.combined import Settings

    def leaves(data, path=()):
        items = data.items() if isinstance(data, dict) else enumerate(data)
        for key, x in items:
            yield from (
                leaves(x, (*path, key)) if isinstance(x, dict | list) else [((*path, key), x)]
            )

    given = {"arguments": copy.deepcopy(value)}
    recorded = Settings.from_flags({"env_name": "x", "env_kwargs": json.dumps(given)}).recorded
    expected = {
        path: "<hidden>" if x == "text" and set(path) & set(SECRET_NAMES) else x
        for path, x in leaves(given)
    }
    assert dict(leaves(json.loads(recorded["env_kwargs"]))) == expected


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def test_fresh_and_loaded_policies_keep_the_runs_environment_or_ask_for_it(tmp_path):
    changes = {"env_wrappers": [doubled], "env_kwargs": {"g": 2.0}}
    flags = {**TINY, "total_environment_frames": 16, **changes}
    fresh = seed_dist.train("Pendulum-v1", logdir=tmp_path, **flags)
    loaded, expected = seed_dist.load_policy(tmp_path), fresh.evaluate("Pendulum-v1", 1)
    with pytest.raises(ValueError, match=r"would run '.*:doubled'.*env_wrappers"):
        loaded.evaluate("Pendulum-v1", 1)
    assert loaded.evaluate("Pendulum-v1", 1, env_wrappers=[doubled]) == expected
    plain = loaded.evaluate("Pendulum-v1", 1, env_wrappers=[])
    assert plain["mean_return"] == expected["mean_return"] / 2

    def whole():
        return doubled(gymnasium.make("Pendulum-v1", g=2.0))

    for policy in (fresh, loaded):
        for name, given in (("env_kwargs", {}), ("env_wrappers", {"env_kwargs": {}})):
            with pytest.raises(ValueError, match=f"--{name}=.*for its own environment"):
                policy.evaluate(whole, 1, **given)
        assert policy.evaluate(whole, 1, env_kwargs={}, env_wrappers=[]) == expected
