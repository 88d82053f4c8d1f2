"""The fitted remainders of the gamma function, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from seed_dist._src.numerics import gamma
from tests.helpers import value_and_gradient

EXACT = {
    "lgamma": lambda a: mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2,
    "digamma": lambda a: mp.psi(0, a) - mp.log(a),
    "trigamma": lambda a: mp.psi(1, a) - 1 / a,
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-10)])
def test_values_and_slopes_keep_relative_accuracy(name, dtype, tolerance):
    points = np.concatenate([np.linspace(1, 4, 16), np.geomspace(5, 1e7, 24)]).astype(dtype)
    values, slopes = value_and_gradient(getattr(gamma, f"{name}_remainder"), points)
    with mp.workdps(60):
        exact = np.float64([list(mp.diffs(EXACT[name], mp.mpf(a), 1)) for a in points.tolist()])
    np.testing.assert_allclose(values, exact[:, 0], rtol=tolerance)
    np.testing.assert_allclose(slopes, exact[:, 1], rtol=tolerance)
