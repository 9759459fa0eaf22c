"""The parts of SciPy and of `np.testing` that are not plain module-level functions."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, special, stats
from scipy.spatial import distance

from support.agreement import assert_agrees, assert_agrees_on, compiled
from support.samples import each, numbers, raised_by, raising
from tostatic import TranslationError


@each(
    lambda x: (stats.norm(x[0], 2).pdf(x), stats.beta(1.5, b=2).ppf(abs(x) / 9)),
    lambda x: (stats.norm(1, 2).ppf(q=abs(x) / 9), stats.poisson(3).pmf(k=x)),
    lambda x: special.erf(x[0], out=np.zeros(x.shape)),
    lambda x: (stats.t.sf(x, len(x)), stats.poisson.logpmf(abs(x), 2.5)),
    lambda x: stats.norm.cdf(x.astype(np.float32), scale=np.float32(2)),
    lambda x: stats.multivariate_normal(np.ones(3), np.eye(3)).logpdf(x[:, :3]),
    lambda x: (stats.rankdata(x, axis=0), stats.zscore(x), sparse.issparse(x)),
    lambda x: (integrate.simpson(x), integrate.cumulative_trapezoid(x, initial=0)),
    lambda x: optimize.linear_sum_assignment(x),
    lambda x: (distance.squareform(distance.pdist(x)), distance.cdist(x, x, "cosine")),
    lambda x: np.testing.assert_allclose(x, x + 1e-12, atol=1e-9),
    raising(AssertionError, lambda x: np.testing.assert_array_less(x, 0)),
    lambda x: (np.isfortran(x.T), x.__array__(np.float32)),
)
def test_agrees(function):
    assert_agrees(function, numbers(5, 3), raises=raised_by(function))


@each(
    lambda x: stats.norm.rvs(size=3),
    lambda x: stats.norm(x).rvs(),
    lambda x: stats.norm(x),
    lambda x: stats.multivariate_normal.cdf(x[0]),
    lambda x: np.lib.stride_tricks.as_strided(x[:, 0], (2, 2), x.strides[:1] * 2),
)
def test_is_refused(function):
    with pytest.raises(TranslationError, match="test_scipy_and_testing.py"):
        compiled(function)(numbers(5, 3))


def test_a_host_op_that_takes_one_size_alone():
    def weighted(x):
        return np.quantile(x, 0.5, weights=[1] * 23, method="inverted_cdf")

    assert_agrees_on(
        weighted,
        [(np.arange(size * 1.0),) for size in (3, 4, 23, 5)],
        raises=(TypeError, ValueError),
    )
