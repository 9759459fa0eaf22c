"""Calls whose result has a type that depends on the data, and names bound to library methods."""

import abc
import traceback
from random import random as uniform
from random import seed as reseed

import numpy as np
import pytest
import scipy.linalg
from numpy.random import normal, randint, random, seed

import tostatic
from support.agreement import assert_agrees, assert_agrees_on, compiled

SIGNS = [(np.array([1.0, -2.0, 3.0]),), (np.array([-1.0, -2.0, -3.0]),)]


@pytest.mark.parametrize(
    "item", [lambda x, i: i, lambda x, i: x * i, lambda x, i: (i, i + 1), lambda x, i: x[i] > 2]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda found: np.array(found),
        lambda found: np.asarray(found, dtype="int32"),
        lambda found: np.array(found).shape,
        lambda found: np.sum(found),
        lambda found: np.sort(found) * 2,
        lambda found: np.append(np.arange(2), found),
    ],
)
def test_array_of_a_list_that_may_stay_empty(item, use):
    def positives(x):
        found = []
        for i in range(len(x)):
            if x[i] > 0:
                found.append(item(x, i))
        return use(found)

    assert_agrees_on(positives, SIGNS)


def test_a_list_that_sizes_leave_empty_costs_other_calls_no_branch():
    def multiples(x):
        return np.array([x * i for i in range(len(x))]) + 1

    static = compiled(multiples, [tostatic.InputSpec([None], "int64")])
    for size, programs in ((6, 1), (7, 1), (0, 2), (8, 2), (0, 2)):
        x = np.arange(size)
        np.testing.assert_array_equal(static(x), multiples(x), strict=True)
        assert static.cache_info().misses == programs


def test_a_use_that_needs_one_type_still_compiles():
    def framed(x):
        rows = [x * each for each in x if each > 0]
        return np.concatenate([np.array(rows), x[None]])

    assert_agrees(framed, *SIGNS[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda m: scipy.linalg.eig(m),
        lambda m: scipy.linalg.eig(m, left=True),
        lambda m: scipy.linalg.eig(m, right=False),
        lambda m: scipy.linalg.eig(m, np.eye(2) * 2),
        lambda m: scipy.linalg.sqrtm(m),
        lambda m: scipy.linalg.logm(m),
    ],
)
def test_scipy_results_that_may_be_complex(function):
    matrices = np.diag([1.0, 2.0]), np.array([[0.0, -1.0], [1.0, 0.0]]), np.diag([-1.0, 2.0])
    assert_agrees_on(function, [(each,) for each in matrices])


def test_draws_imported_by_name():
    def noisy(x):
        seed(3)
        reseed(4)
        return x + random() + normal(size=3) + randint(5) + uniform()

    assert_agrees(noisy, *SIGNS[0])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_method_of_a_generator_bound_to_a_name(make):
    draw, twin = make(1).normal, make(1)
    noisy = compiled(lambda x: x + draw(size=3))
    for _ in range(2):
        np.testing.assert_array_equal(noisy(np.zeros(3)), twin.normal(size=3))


def test_a_failed_assertion_has_its_message_from_the_data():
    def check(x):
        np.testing.assert_array_less(x, 0, err_msg=f"the peak is {x.max()}")

    with pytest.raises(AssertionError, match="the peak is 3.0"):
        compiled(check)(*SIGNS[0])


def test_a_failed_assert_on_the_data_is_reported_at_its_line():
    def check(x):
        total = x.sum()
        assert total > 0
        return total

    with pytest.raises(AssertionError) as caught:
        compiled(check)(*SIGNS[1])
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line == "assert total > 0"


def matches(value, kind):
    match value:
        case kind():
            return True
    return False


@pytest.mark.parametrize(
    "test",
    [
        lambda value, kind: isinstance(value, kind),
        lambda value, kind: isinstance(value, (int, kind)),
        lambda value, kind: issubclass(type(value), kind),
        matches,
    ],
)
def test_a_class_registered_after_the_first_call(test):
    class Base(abc.ABC):  # noqa: B024
        pass

    class Other:
        pass

    other = Other()
    scale = compiled(lambda x: x * (3 if test(other, Base) else 2))
    assert scale(np.ones(1)) == 2
    Base.register(Other)
    assert scale(np.ones(1)) == 3


class Exporter:
    """Stands for the array of another library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_the_contents_of_a_foreign_array_never_become_a_constant():
    foreign = Exporter(np.ones(2))
    with pytest.raises(tostatic.TranslationError, match="from_dlpack"):
        compiled(lambda x: x + tostatic.to_tensor(foreign))(np.ones(2))


@pytest.mark.parametrize("keys", [(1, True), (1, 1.0), ((0, 1), (0, 1.0))])
def test_equal_keys_of_different_types_stay_apart(keys):
    def keyed(x):
        return {keys[0]: x * 2} if x[0] > 0 else {keys[1]: x * 2}

    static = compiled(keyed)
    assert [repr(*static(*args)) for args in SIGNS] == [*map(repr, keys)]
