"""Flag files as people save them, help, and how mistakes are reported."""

import json
import shlex
import subprocess
import typing

import hypothesis
import pytest
from absl import flags
from hypothesis import strategies as st

import seed_dist
from seed_dist._learners.cli import train
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings import flag_files, flag_text
from seed_dist._learners.settings.combined import GROUPS, Settings
from seed_dist._src.backends import hooks
from seed_dist._src.options import fields
from tests import running
from tests.running import PROGRAM, ROOT

CLEAN = (
    "--env_name=Pendulum-v1\n--logdir=my runs/a#1\n--agent=sac\n--action_postprocessor=Censored\n"
    "--state_independent_std\n--total_environment_frames=20000\n--target_entropy=-2\n"
    "--hidden_sizes=8,4\n"
)
VARIANTS = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252 comment": f"# café\n{CLEAN}".encode("cp1252"),
    "no final newline": CLEAN.rstrip().encode(),
    "blank lines": CLEAN.replace("\n", "\n\n \t\n").encode(),
    "comment lines": CLEAN.replace("\n", "\n# it's --agent=ppo\n  //--seed=4\n").encode(),
    "trailing comments": CLEAN.replace("\n", '  # "why" --seed=4\n').encode(),
    "stray spaces": CLEAN.replace("--", " \t--")
    .replace("\n", " \u00a0\n")
    .replace("=", " = ")
    .encode(),
    "spaces after commas": CLEAN.replace(",", ", ").encode(),
    "flag value": CLEAN.replace("=", " ").encode(),
    "letter case": CLEAN.replace("sac", "SAC")
    .replace("Censored", "censored")
    .replace("_std", "_std=True")
    .encode(),
    "quotes": CLEAN.replace("my runs/a#1", '"my runs/a#1"').replace("=sac", " 'sac'").encode(),
    "one line": CLEAN.replace("\n", " ").encode(),
    "from a shell": CLEAN.replace("\n", " \\\n").encode(),
    "value on the next line": CLEAN.replace("my runs/a#1", '"my runs/a#1"')
    .replace("=", "\n")
    .encode(),
    "comments after backslashes": CLEAN.replace("\n", " \\ # a note\n").encode(),
    "exponent": CLEAN.replace("20000", "2e4").encode(),
}


def parse(*arguments):
    return train.settings_of(flag_files.parse(train.FLAGS, list(map(str, arguments))))


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_run(tmp_path, variant):
    (tmp_path / "a.flags").write_bytes(VARIANTS[variant])
    settings = parse("--flagfile", tmp_path / "a.flags")
    assert settings == parse(*CLEAN.splitlines())
    read = settings.run.logdir, settings.network.hidden_sizes, settings.agent.target_entropy
    assert read == ("my runs/a#1", (8, 4), -2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed=3", "'seed=3'"),
        ("--sed=3", "'--sed'. Did you mean --seed"),
        ("--seed", "needs a value"),
        ("--learning_rate=0,1", "'0,1'"),
        ("--agent=dqn", "one of ppo, vtrace, sac, but got 'dqn'"),
        ("--flagfile=a.flags", "includes itself"),
        ("--flagfile", "needs a value"),
        ("--logdir=$HOME/run", "expands no"),
        ('--logdir="${HOME}/run"', "expands no"),
        ('--logdir="a b', "not closed"),
        ("--logdir=run -seed=3", "two dashes"),
        ("--hidden_sizes=1,024", "write 1024"),
        ("--hidden_sizes=64,2,048", "write 1024"),
        ('--observation_keys="a,b"', "for two keys"),
        ("--env=CartPole-v1", "Here that is --env_name"),
        ("--n_steps=8", "Here that is --unroll_length"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    (tmp_path / "a.flags").write_text(f"--env_name=x\n\n{line}\n")
    with pytest.raises(RunError, match=f"a.flags, line 3: .*{message}"):
        parse(f"--flagfile={tmp_path}/a.flags")


def test_each_doubtful_value_has_a_plain_form(tmp_path):
    lines = "--logdir='$a -b=c'", "--hidden_sizes=1, 256", "--observation_keys='\"a,b\"'"
    (tmp_path / "a").write_text("\n".join([*lines, '--env_kwargs={"a": "$b -c=d"}']))
    settings = parse("--env_name=x", f"--flagfile={tmp_path}/a", "--flagfile=")
    source = settings.environment
    assert (settings.run.logdir, settings.network.hidden_sizes) == ("$a -b=c", (1, 256))
    assert (source.observation_keys, source.env_kwargs) == (("a,b",), {"a": "$b -c=d"})


def test_an_included_file_that_is_in_two_places_is_not_guessed(tmp_path, monkeypatch):
    (tmp_path / "cfg").mkdir()
    (tmp_path / "cfg/a.flags").write_text("--flagfile=base.flags")
    for folder in (tmp_path, tmp_path / "cfg"):
        (folder / "base.flags").write_text("--env_name=x")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RunError, match=f"{tmp_path}/cfg/base.flags' or '{tmp_path}/base.flags"):
        parse("--flagfile=cfg/a.flags")
    monkeypatch.chdir(tmp_path / "cfg")
    assert parse("--flagfile=a.flags").environment.env_name == "x"


def test_a_logdir_alone_gets_the_command_that_resumes_it():
    logdir = ROOT / "tests/format_2/sac"
    with pytest.raises(RunError, match="To resume") as error:
        parse(f"--logdir={logdir}")
    assert parse(*shlex.split(str(error.value).partition("seed-dist train")[2])).run.agent == "sac"


def test_the_action_flags_belong_to_their_caller_and_wait_for_parsing():
    flag_values = flags.FlagValues()
    seed_dist.define_flags(flag_values)
    assert len(flag_values.get_key_flags_for_module(__name__)) == 7
    with pytest.raises(flags.UnparsedFlagAccessError):
        seed_dist.config_from_flags(flag_values)


def test_progress_in_a_file_is_a_line_now_and_then(tmp_path, capsys):
    running.train(tmp_path, "Counter", 320, "--agent=vtrace")
    first, last = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert "compiling" in first
    assert ("320/320" in last, "compiling" in last, "\r" in first + last) == (True, False, False)


def test_the_last_value_wins(tmp_path):
    (tmp_path / "a").write_text("--env_name=x\n--seed=1\n--epochs=1\n--flagfile=b")
    (tmp_path / "b").write_text("--seed=2\n--nonormalize_rewards")
    settings = parse("--seed=9", f"--flagfile={tmp_path}/a", "--epochs", 3)
    assert (settings.run.seed, settings.agent.epochs, settings.agent.normalize_rewards) == (
        2,
        3,
        False,
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.flags")), ids=lambda path: path.name)
def test_shipped_configs(path):
    assert parse(f"--flagfile={path}").run.agent == path.name.partition("_")[0]


def test_help_shows_our_flags_in_groups():
    text = subprocess.run(
        [*PROGRAM, "train", "--help"], capture_output=True, text=True, check=True
    ).stdout
    assert (
        text.index("Environment:")
        < text.index("--env_name")
        < text.index("Continuous actions:")
        < text.index("--action_base")
    )
    assert "logtostderr" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["fly"],
        ["train", "--logdir=run", "--env_name=Nowhere-v9"],
        ["train", "--logdir=run", "--env_name=CartPole-v1", "--num_envs=-4"],
        ["train", "--logdir=run", "--env_name=CartPole-v1", "--exploration=gsde"],
        ["train", "--flagfile=missing.flags"],
        ["evaluate", "--logdir=nothing"],
        ["plot", "--logdir=nothing"],
    ],
    ids=" ".join,
)
def test_a_mistake_is_one_plain_line(tmp_path, arguments):
    result = subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 1
    lines = result.stderr.splitlines()
    if hooks.TENSORFLOW < (2, 20):  # Importing it logs CUDA errors at any log level.
        lines = [x for x in lines if not x.startswith(("E0000", "W0000", "WARNING: All log"))]
    (line,) = lines
    assert arguments[-1].rpartition("=")[2] in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_text_in_each_encoding(tmp_path, encoding, ending):
    mark = "\ufeff" if "16" in encoding else ""
    text = f"{mark}--env_name=x{ending}--logdir=“café €”{ending}"
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert parse(f"--flagfile={tmp_path}/a").run.logdir == "café €"


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf", b"\xff\xfe", b"# \x81\x9d\n", b"\x1a"])
def test_a_file_with_no_flag(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    assert parse("--env_name=x", f"--flagfile={tmp_path}/a") == parse("--env_name=x")


def test_undefok_excuses_the_flags_that_it_names(tmp_path):
    (tmp_path / "a").write_text("--run_mode\nlearner\n--norender\n--task=0\n--undefok=task")
    given = "--env_name=x", f"--flagfile={tmp_path}/a"
    assert parse(*given, "--undefok", "run_mode, render") == parse("--env_name=x")
    with pytest.raises(RunError, match="line 3: Unknown flag '--norender'"):
        parse(*given, "--undefok=run_mode")


def test_seed_rls_names_and_its_automatic_inference_batch():
    theirs = "--clip_norm=4 --epochs_per_step=3 --batches_per_step=2 --replay_buffer_size=1e3"
    ours = "--max_gradient_norm=4 --epochs=3 --num_minibatches=2 --replay_size=1000"
    settings = parse("--env_name=x", *theirs.split(), "--inference_batch_size=-1")
    assert settings == parse("--env_name=x", *ours.split())
    assert (settings.agent.max_gradient_norm, settings.job.inference_batch_size) == (4, None)


TRICKY = st.sampled_from([*" #\"'“”\\=\n\r\t\x1a\ufeff\u00a0\udce9é温", " --seed=1", " // ", "~"])
TEXTS = st.lists(TRICKY | st.characters(), max_size=6).map("".join)


def values_of(field):
    rules, kind = field.metadata, fields.type_of(field)
    if typing.get_origin(kind) is dict:
        return st.dictionaries(TEXTS, TEXTS | st.integers(), max_size=2).map(json.dumps)
    if kind == tuple[int, ...]:
        return st.lists(st.integers(1, 999), max_size=3)
    if typing.get_origin(kind) is tuple:
        return st.lists(TEXTS, max_size=3)
    if "choices" in rules:
        return st.sampled_from(rules["choices"])
    low, high = rules.get("low", rules.get("above")), rules.get("high")
    if kind is float:
        above = "above" in rules
        return st.floats(low, high, exclude_min=above, allow_nan=False, allow_infinity=False)
    return st.integers(low, high) if kind is int else st.booleans() if kind is bool else TEXTS


ANY_FLAGS = st.fixed_dictionaries(
    {"env_name": TEXTS.filter(bool), "num_actors": st.integers(1, 9)},
    optional={
        field.name: values_of(field)
        for group in GROUPS.values()
        for field in group
        if field.name not in ("env_name", "env_factory", "num_actors")
    },
)


@hypothesis.settings(max_examples=100)
@hypothesis.given(ANY_FLAGS)
def test_any_settings_survive_run_flags(tmp_path, given):
    if given.get("network_factory"):  # These exclude each other.
        given |= {"network": "mlp", "mixed_precision": False}
    if given.get("env_api") == "gym":
        given["vector_env"] = False
    if given.get("autoregressive"):
        given["exploration"] = "independent"
    settings = Settings.from_flags(given)
    lines = [flag_text.line_for(*flag) for flag in settings.recorded.items() if flag[1] is not None]
    (tmp_path / "run.flags").write_bytes("\n".join(lines).encode())
    assert parse(f"--flagfile={tmp_path}/run.flags") == settings


@hypothesis.settings(max_examples=200)
@hypothesis.given(
    st.sampled_from(sorted(VARIANTS)), st.integers(0, 200), st.binary(max_size=4), st.integers(0, 9)
)
def test_a_damaged_file_is_read_or_gives_one_line(tmp_path, variant, at, added, dropped):
    data = VARIANTS[variant]
    (tmp_path / "a").write_bytes(data[:at] + added + data[at + dropped :])
    try:
        assert isinstance(parse(f"--flagfile={tmp_path}/a"), Settings)
    except RunError as error:
        assert len(str(error).splitlines()) == 1
