"""Operators on containers that hold values from the data. Random programs try many more."""

import datetime
import functools
import operator
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
from fuzz.containers import described

import tostatic
from support.agreement import assert_calls_agree, compiled, defined

CALLS = [np.array(each) for each in ([3, 1, 3, 0], [2, 2, 1, 1], [1, 1, 1, 1])]


class Meters:
    def __init__(self, count):
        self.count = count

    def __mul__(self, other):
        return self.count * other if isinstance(other, int) else NotImplemented


NAMES = {each.__name__: each for each in (Counter, OrderedDict, defaultdict, deque, Meters)}
NAMES |= {"np": np, "operator": operator, "functools": functools, "DAY": datetime.timedelta(1)}


def function_of(expression):
    expression = expression.replace("SET", "set(x.tolist())")
    expression = expression.replace("LIST", "[e for e in x.tolist() if e > 1]")
    return defined(expression.replace("DICT", "{e: 1 for e in x.tolist()}"), ["x"], NAMES)


@pytest.mark.parametrize(
    "expression",
    [
        "operator.isub(set(range(5)), SET)",
        "operator.iand(SET, {1, 3})",
        "operator.ixor({1} | {2}, SET)",
        "{1} < SET",
        "frozenset({1, 2}) - SET",
        "frozenset({1, 2}).union(x.tolist())",
        "{1, 2}.isdisjoint(SET)",
        "functools.reduce(set.intersection, [SET, {1, 2}, SET])",
        "{1: 0, 2: 0}.keys() & x",
        "DICT.keys() == {1, 2}",
        "DICT.items() >= {(1, 1)}",
        "DICT == {1: 1}",
        "defaultdict(int) | DICT",
        "operator.ior({0: 5}, DICT)",
        "Counter([1, 2]) | {1: int(x[0])}",
        "Counter([1]) == {1: int(x[0])}",
        "Counter(x.tolist()) - Counter([1, 3])",
        "Counter(x.tolist()) >= Counter([1, 1])",
        "OrderedDict(a=LIST) == OrderedDict(a=LIST)",
        "LIST < [3, 2]",
        "[0, 1] * x[0]",
        "operator.imul(LIST, x[1])",
        "operator.iadd([1, 2], x[0])",
        "deque(LIST) == deque(LIST)",
        "deque([7], 2) + deque(LIST)",
        "deque(LIST, 3) * 2",
        "range(int(x[0])) == range(2)",
        "np.split(x, 2)[0] + [1, 2]",
        "Meters(2) * x[0]",
    ],
)
def test_the_result_is_pythons(expression):
    plain = function_of(expression)
    static = compiled(plain)
    for x in CALLS:
        assert described(static(x)) == described(plain(x))
    assert static.cache_info().misses == 1


@pytest.mark.parametrize(
    "expression",
    [
        "operator.ior({1}, [2])",
        "SET + SET",
        "SET <= LIST",
        "DICT < DICT",
        "int(x[0]) + range(int(x[1]))",
        "len(['a' + x[0]])",
        "-SET",
    ],
)
def test_python_raises_type_error_too(expression):
    plain = function_of(expression)
    for function in (plain, compiled(plain)):
        with pytest.raises(TypeError):
            function(CALLS[0])


@pytest.mark.parametrize(
    "expression",
    ["b'%d' % x[0]", "DAY * int(x[0])", "{frozenset(SET): 1}", "{1} in SET"],
)
def test_what_python_has_and_the_compiler_lacks_is_refused(expression):
    plain = function_of(expression)
    plain(CALLS[0])
    with pytest.raises(tostatic.TranslationError) as caught:
        compiled(plain)(CALLS[0])
    assert caught.value.location.file == plain.__code__.co_filename


def test_bytes_repeated_by_the_data():
    plain = function_of("b'ab' * x[0]")
    assert [compiled(plain)(x) for x in CALLS] == [plain(x) for x in CALLS]


def test_a_set_that_is_returned_twice_is_one_set():
    def remaining(x):
        free = alias = set(range(4))
        free -= set(x.tolist())
        return free, alias

    free, alias = compiled(remaining)(CALLS[0])
    assert free is alias and free == {2}


def test_the_data_cannot_choose_the_members_of_the_callers_set():
    def take(free, x):
        free -= set(x.tolist())

    with pytest.raises(tostatic.TranslationError, match="gains or loses"):
        compiled(take)({1, 2}, CALLS[0])


class Reflecting(tuple):
    def __radd__(self, other):
        return "added" if self else NotImplemented

    def __rmul__(self, other):
        return "multiplied"


@pytest.mark.parametrize("kind", [list, deque])
def test_a_reflected_method_comes_before_extending_or_repeating(kind):
    def updated(x):
        added, kept, repeated = (kind([x[0]]) for _ in range(3))
        added += Reflecting([1])
        kept += Reflecting()
        repeated *= Reflecting()
        return added, list(kept), repeated

    assert compiled(updated)(CALLS[0]) == updated(CALLS[0]) == ("added", [3], "multiplied")


def test_arrays_in_a_staged_list_keep_their_identity():
    def forces(x):
        bodies = [x * k for k in range(7)]
        total = x * 0
        for one in bodies:
            for other in bodies:
                if one is not other:
                    total += one + other
        same = bodies[2] is bodies[2], bodies[2] is bodies[3], bodies[1:][0] is bodies[1]
        return total, same, bodies[0] in bodies, bodies.index(bodies[0]), bodies == bodies[:]

    assert_calls_agree(forces, [(np.arange(3.0),)])


def test_an_item_that_a_loop_carried_is_not_taken_for_another_array():
    def is_last_largest(x):
        shifted = [x + k for k in range(6)]
        return max(shifted, key=np.sum) is shifted[5]

    assert_calls_agree(is_last_largest, [(np.arange(3.0),)])


@pytest.mark.parametrize("make", [lambda v: (v, -v), tostatic.to_tensor], ids=["tuple", "Tensor"])
def test_rebuilt_items_keep_their_identity_or_are_refused(make):
    def others(x):
        items = [make(v) for v in x if v > 0]
        return sum(one is not other for one in items for other in items)

    def first_twice(x):
        items = [make(x[k]) for k in range(6)]
        return x[0], items[0] is items[0], items[0] is items[1]

    assert_calls_agree(first_twice, [(np.arange(6.0),)])
    with pytest.raises(tostatic.TranslationError, match="whether these are one"):
        compiled(others)(np.arange(6.0))


def test_a_tensor_in_a_staged_list_is_not_one_that_was_never_in_it():
    def attend(query, key):
        return query * query if query is key else query * key

    def attended(x):
        states, state = [], x + 1
        while state.sum() < 100:
            state = state * 2
            states.append(state + 0)
        for h in states:
            state = state + attend(h, x) + attend(h, h) + attend(h, h * 2)
        return state

    assert_calls_agree(attended, [(tostatic.to_tensor(np.arange(3.0)),)])


@pytest.mark.parametrize(
    "make", [lambda row: (row[0], row[1]), np.negative], ids=["tuple", "array"]
)
def test_an_item_is_told_from_a_carried_one_at_run_time(make):
    def changes(x, repeats_last):
        items = [make(row) for row in x if row[0] > 0]
        total, previous = 0.0, None
        for item in items:
            if item is not previous:
                total += item[1]
            previous = item
        return total, repeats_last and items[-1] is previous

    x = np.arange(12.0).reshape(6, 2)
    assert_calls_agree(changes, [(x, False), (x - 3, False)])
    with pytest.raises(tostatic.TranslationError, match="whether these are one"):
        compiled(changes)(x, True)


def test_two_lists_of_the_same_rows_share_no_item():
    def compared(x):
        kept = x[x[:, 0] > 0]
        one, other = list(kept), list(kept)
        return one[0] is other[0], one[0] is one[0], one[1:][0] is one[1]

    assert_calls_agree(compared, [(np.arange(12.0).reshape(6, 2),)])
