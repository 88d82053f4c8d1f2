import pytest

from tests import sweep


@pytest.mark.parametrize("name", sweep.NAMES)
def test_a_seventh_of_the_sweep(name):
    """`python -m benchmarks.accuracy` runs all of it."""
    d = sweep.FAMILIES[name].distribution
    for quantity, (arguments, exact) in sweep.sweep(name, stride=7).items():
        assert sweep.errors(getattr(d, quantity)(*arguments), exact).max() < 1e-3, quantity
