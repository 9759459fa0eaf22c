"""`is` on tuples and Tensors that have passed through a branch or a loop on the data."""

import numpy as np
import pytest

import tostatic
from support.agreement import assert_calls_agree, compiled

NOT_FOUND = (-1, -1)


def larger(x, y):
    best = x if x.sum() > y.sum() else y
    return best is x, best is y, best is x * 2


def larger_pair(x, y):
    first, second = (x.sum(), 1), (y.sum(), 1)
    return (first if x.sum() > y.sum() else second) is first


def never_stepped(x, y):
    current = x
    while current.sum() < 1:
        current = current + 1
    return current is x


def steps_to_a_fixed_point(x, y):
    steps = 0
    while True:
        old = x
        if x.sum() < 3:
            x = x + 1
        if x is old:
            return steps
        steps += 1


def searched(x, y):
    found = NOT_FOUND
    for i in range(len(x)):
        if x[i] > 0:
            found = (i, i + 1)
    return found is NOT_FOUND


def kept_in_a_list(x, y):
    items = [x, y * 2] if x.sum() > 0 else [x, y * 3]
    return items[0] is x, items[1] is x


def either(condition, first, second):
    return first if condition else second


def chosen_by_a_repeated_call(x, y):
    first, second = (x.sum(), 1), (y.sum(), 1)
    chosen = [either(x.sum() > 0, first, second) for _ in "abc"]
    return chosen[2] is first


@pytest.mark.parametrize("wrap", [np.array, tostatic.to_tensor], ids=["array", "tensor"])
@pytest.mark.parametrize(
    "function",
    [
        larger,
        larger_pair,
        never_stepped,
        steps_to_a_fixed_point,
        searched,
        kept_in_a_list,
        chosen_by_a_repeated_call,
    ],
)
def test_an_older_object_keeps_its_identity(function, wrap):
    calls = [(wrap(sign * np.ones(2)), wrap(np.zeros(2))) for sign in (1, -1)]
    assert_calls_agree(function, calls)


def test_gradients_reach_the_tensor_that_was_chosen():
    def weighted(x, y):
        best = x if x.sum() > y.sum() else y
        return (best * (2.0 if best is x else 3.0)).sum()

    x, y = (tostatic.to_tensor(np.full(2, value), stop_gradient=False) for value in (0.0, 1.0))
    compiled(weighted)(x, y).backward()
    assert x.grad is None and y.grad.tolist() == [3.0, 3.0]


def test_two_names_that_may_hold_one_new_tuple_are_refused():
    def twins(x):
        if x.sum() > 0:
            first = second = (x * 2, 1)
        else:
            first, second = (x * 2, 1), (x * 3, 1)
        return first is second

    with pytest.raises(tostatic.TranslationError, match="whether these are one tuple"):
        compiled(twins)(np.ones(2))
