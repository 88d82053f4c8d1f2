"""The scripts in `examples/`, each run small in a process of its own, outside the checkout."""

import pytest

from tests import fresh
from tests.running import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fresh")]


@pytest.fixture
def run(tmp_path):
    def figures(name, *flags):
        printed = fresh.run_script(ROOT / "examples" / name, *flags, folder=tmp_path)
        return {key: float(x) for key, x in (line.split(": ") for line in printed.splitlines())}

    return figures


def test_a_mixture_clones_both_modes_and_one_normal_fills_the_gap(run):
    mixture = run("clone_two_modes.py", "--steps=300")
    assert mixture["in the gap"] < 0.02
    assert 0.4 < mixture["to the left"] < 0.6
    assert run("clone_two_modes.py", "--steps=300", "--action_components=1")["in the gap"] > 0.25


def test_a_dependent_choice_is_learned_and_never_illegal(run):
    found = run("dependent_choices.py", "--steps=100")
    assert found["hits"] > 0.95  # Chance gives 1 in 6.
    assert found["illegal actions"] == 0


def test_a_users_own_ppo_learns_cartpole(run):
    assert run("own_ppo.py", "--frames=40000")["return of the last episodes"] > 150  # From 22.


def test_it_does_so_on_the_native_kernels_with_no_switch(tmp_path):
    code = f"""
import runpy, sys
from tests import graphs
sys.argv = ["own_ppo.py", "--frames=512"]
with graphs.watching() as ran:
    try:
        runpy.run_path({str(ROOT / "examples/own_ppo.py")!r}, run_name="__main__")
    except SystemExit:
        pass
print(*sorted({{task.name for task in ran.tasks}}), len(ran.marked_calls))
"""
    printed = fresh.run_code(code, tmp_path)
    assert printed.splitlines()[-1] == "EVALUATE PARAMETERS_GRADIENT SAMPLE 0"
