"""The less common arguments and protocols of the built-ins and the standard library."""

import bisect
import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import json
import operator
import re
import statistics
import types
import typing

import numpy as np
import pytest

import tostatic
from support.agreement import (
    assert_agrees,
    assert_calls_agree,
    assert_scenario_agrees,
    compiled,
    defined,
)
from support.expressions import lines

X = np.array([3.0, 0.1, 4.0, 1.0, 5.0, 9.0])
K = np.array([3, 1, 3, 0, 2, 1])


class Three:
    """A number that has no conversion but `__index__`, and its own `round` and `pow`."""

    def __index__(self):
        return 3

    def __round__(self, *digits):
        return digits

    def __pow__(self, *operands):
        return operands


class Squares:
    """A sequence that has no `__iter__` and never raises IndexError."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, position):
        return position**2


@dataclasses.dataclass
class Point:
    x: float
    rest: object = None


NAMESPACE = {
    module.__name__: module
    for module in (bisect, collections, copy, dataclasses, functools, inspect, itertools)
} | {"np": np, "operator": operator, "statistics": statistics, "types": types, "typing": typing}
NAMESPACE |= {"Point": Point, "Squares": Squares, "Three": Three}

EXPRESSIONS = lines("""
x[0] * (int(Three()) + float(Three()) + complex(Three()))
x[0], round(Three()), round(Three(), None), round(number=x[1], ndigits=None)
x[0], pow(Three(), 2, 5), pow(base=x[0], exp=2), pow(int(k[0]), 2, None)
x[0], list(reversed(Squares(4))), len(Squares(np.int64(2))), len(Squares(k[0]))
[v in {0.1, 4.0} for v in x.astype('f4')], [np.float32(0.1) in {v} for v in x[:2]]
{np.float32(3): 1, np.float32(4): 2}.get(x[0])
collections.deque([x[0], x[1], x[0]]).count(3), collections.deque([x[0], x[1]]).index(0.1)
tuple(range(400)).index(k[0] + 390), ['a', None, x[0]].index(3)
dict.fromkeys(k, 1.5), dict.fromkeys('ab', x[0])
bisect.bisect(sorted(x), 4, 0, -1), bisect.bisect_left(sorted(x), 4, k[1], k[0])
statistics.fmean(x, [1, 2, 3, 4, 5, 6]), statistics.fmean(x, weights=[1, 1, 1, 1, 1, 2])
[functools.cmp_to_key(lambda a, b: a - b)(v) >= functools.cmp_to_key(min)(4) for v in x[:3]]
x[0], isinstance((v for v in x), types.GeneratorType), type(zip(x, k)) is zip
x[0], isinstance(map(abs, x), map), isinstance(enumerate(x), zip), type(filter(None, x))
[(next(g), g.close(), list(g)) for g in [(v for v in x)]], hasattr(map(abs, x), 'close')
statistics.mean(data=x), statistics.harmonic_mean(x, range(1, 7))
operator.indexOf(x, 4), operator.countOf(k, 1), ('a', 'b').index('b'), [x[0], 2].count(2)
tuple(x[:3]) * 20 == tuple(x[:3] + 0) * 20, [*range(900), x[0]] == [*range(900), 3]
dataclasses.asdict(Point(x[0], Point(x[1])), dict_factory=list)
dataclasses.astuple(obj=Point(x[0], [Point(x[1])]), tuple_factory=list)
copy.copy(x=x), copy.deepcopy(x=[x]), typing.cast(typ=float, val=x[0])
[items.index(items[j]) for items in [[Three() for _ in range(20)]] for j in (7, k[0])]
[items.index(items[0]) for items in [[x, -x, x + 1, x + 2, x + 3, x + 4]]]
list(itertools.repeat(object=x[0], times=2))
x[0], len(inspect.signature(Point, follow_wrapped=False).parameters)
np.concatenate([np.array([v for v in k if v > 1]), k])
np.concatenate([np.array([v for v in k if v > 9]), k])
next(iter({v: 0 for v in k})), next(iter({v: -v for v in k}.items()))
next(iter({v: 0 for v in k if v > 9}), None), next(iter(x[x > 4])), next(iter(x[x > 9]), 'no')
""")
FAILURES = {
    "x[0], len(Squares(-1))": ValueError,
    "x[0], len(Squares(k[0] - 9))": ValueError,
    "x[0], len(Squares(1.5))": TypeError,
    "list(itertools.product(k, repeat=-1))": ValueError,
    "x[0], map(abs)": TypeError,
    "dataclasses.asdict([x[0]])": TypeError,
    "dataclasses.astuple(Point)": TypeError,
    "list(np.ndindex(2, k[0] - 9))": ValueError,
    "next(iter({v: 0 for v in k if v > 9}))": StopIteration,
    "[x[0], x[1]].index(7)": ValueError,
}
REFUSALS = {
    "tuple(x[x > 2])": "the length of this tuple",
    "max(*x[x > 2])": "taking the items of this array one by one",
    "sorted([x[0], np.nan, x[1]])": "given a NaN",
    "sorted([[x[0]], [x[1] * np.nan]])": "given a NaN",
    "vars()": "local variables",
}


def _function(expression):
    return defined(expression, ["x", "k"], NAMESPACE)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_agrees(expression):
    assert_calls_agree(_function(expression), [(X, K)])


@pytest.mark.parametrize("expression", FAILURES)
def test_fails_as_python_does(expression):
    terms = {"raises": FAILURES[expression], "other_messages": True}
    assert_calls_agree(_function(expression), [(X, K)], **terms)


@pytest.mark.parametrize("expression", REFUSALS)
def test_refusal_names_its_cause(expression):
    with pytest.raises(tostatic.TranslationError, match=REFUSALS[expression]):
        compiled(_function(expression))(X, K)


def test_next_leaves_the_rest_for_a_loop():
    def split(x):
        items = iter(x[x > 4])
        return next(items, -1.0), next(items, -2.0), [2 * item for item in items]

    assert_calls_agree(split, [(X,), (X + 1,), (X - 2,), (-X,)], programs=1, merged_numbers=True)


def test_pairwise_reads_each_item_once():
    def smooth(x):
        for k, (left, right) in enumerate(itertools.pairwise(x)):
            x[k + 1] = left + right

    assert_agrees(smooth, X)


def test_counter_updates():
    def count(k):
        counts = collections.Counter(k)
        counts.update(None)
        counts.update(collections.UserDict({3: 10}))
        return counts

    assert_calls_agree(count, [(K,)], merged_numbers=True)


def test_cache_made_in_the_function_keeps_its_options():
    def identities(x):
        typed = functools.lru_cache(typed=True)(lambda a, b: x * a)
        small = functools.lru_cache(1)(lambda a: x * a)
        first, kept = small(1), small(2)
        same = small(2) is kept, small(1) is first, typed(1, 0) is typed(1.0, 0)
        typed.cache_clear()
        return same, typed(1.0, 0).sum(), small.__name__

    assert_calls_agree(identities, [(K,)])


def test_callbacks_of_pure_functions_see_changes():
    def steps(jit):
        scale = 2

        def hook(text):
            return float(text) * scale

        def repeated(match):
            return match[0] * scale

        @jit
        def function(x):
            return x * json.loads("1.5", parse_float=hook), re.sub("a", repl=repeated, string="ba")

        yield function(X)
        scale = 3
        yield function(X)

    assert_scenario_agrees(steps)


@pytest.mark.parametrize(("module", "name"), [("numba.core", "Numba"), ("jaxlib._jax", "JAX")])
def test_function_of_another_compiler_is_refused_at_the_call(module, name):
    helper = type("Dispatcher", (), {"__module__": module, "__call__": lambda self, x: x})()
    with pytest.raises(tostatic.TranslationError, match=f"compiled by {name}") as caught:
        compiled(lambda x: helper(x) + 1)(X)
    assert "helper(x) + 1" in str(caught.value)
