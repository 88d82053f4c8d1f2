"""What docs/architecture.md promises: a flag is one line, and so is a metric."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import seed_dist
from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.ppo.agent import Ppo
from tests import envs
from tests.learners.rig import Rig
from tests.running import ROOT, TINY

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def documented_line(start):
    return re.search(rf"^ *({re.escape(start)}.*)", ARCHITECTURE, re.MULTILINE)[1]


def test_the_documented_field_is_a_flag_with_help_bounds_and_a_record(tmp_path):
    package = shutil.copytree(ROOT / "seed_dist", tmp_path / "seed_dist")
    path, title = package / "_learners/agents/ppo/settings.py", '    TITLE = "PPO"\n'
    path.write_text(
        path.read_text().replace(title, f"{title}    {documented_line('value_clip')}\n")
    )
    code = """
from seed_dist._learners.cli import main
from seed_dist._learners.settings import combined, flag_files
main.run(["train", "--help"])
for words, keywords in (["--value_clip=2"], {}), ([], {"value_clip": 3}), ([], {"value_clip": 0}):
    given = flag_files.parse(combined.GROUPS, ["--env_name=x", *words], keywords)
    settings = combined.Settings.from_flags(given)
    print(settings.agent.value_clip, settings.recorded["value_clip"])
"""
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"--value_clip +How far .* \[10.0\]", run.stdout)
    assert run.stdout.splitlines()[-2:] == ["2.0 2.0", "3.0 3.0"]
    assert "--value_clip must be above 0, but got 0.0." in run.stderr


@pytest.mark.parametrize("strategy", ["one_device", "mirrored"])
def test_any_metric_of_a_loss_is_logged_as_its_mean(strategy, monkeypatch, own_programs):
    def loss(self, weights, target, steps, key, stock=Ppo.loss):
        total, metrics = stock(self, weights, target, steps, key)
        metrics["above"], metrics["undefined"] = steps["inputs"][0] > 0, np.nan
        return total, metrics

    monkeypatch.setattr(Ppo, "loss", loss)
    lines, flags = [], TINY | {"agent": "ppo", "unroll_length": 6, "num_minibatches": 2}
    flags |= {"strategy": strategy, "normalize_observations": False, "total_environment_frames": 12}
    seed_dist.train(envs.Counter, callback=lambda line, _: lines.append(line), **flags)
    (line,) = lines
    assert line["above"] == pytest.approx(2 / 3)  # Its observations are 0, 1 and 2.
    assert (line["undefined"], line["updates"]) == (None, 1)


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_an_agent_leaves_its_policy_as_it_is_and_loading_builds_none(agent, monkeypatch):
    rig = Rig(agent=agent)
    names = list(rig.policy.weight_layout.shapes)
    assert {name.partition("/")[0] for name in names} == {"policy"}
    assert list(rig.agent.weight_layout.shapes)[: len(names) + 1] == [*names, "log_entropy_cost"]
    monkeypatch.setattr(Agent, "__init__", None)
    assert seed_dist.load_policy(ROOT / "tests/format_1" / agent).act([1, 0, 0])[0].shape == (1,)
