"""Recursion as a function of the Program. `corpus/conformance/recursion.py` has the algorithms."""

import functools
import sys

import numpy as np
import pytest

import tostatic
from corpus.conformance.recursion import (
    grow_tree,
    quicksort,
    recursion_that_appends_to_a_list,
    sort_range,
)
from support.agreement import assert_agrees, assert_calls_agree
from tostatic import InputSpec, TranslationError, to_static
from tostatic.kernels.ir import kernels_in
from tostatic.runtime.backends.selection import schedule_of
from tostatic.translator.driver import Call, trace_call
from tostatic.translator.jit.compiled_call import CompiledCall
from tostatic.translator.jit.inspection import trace_for_gpu
from tostatic.translator.tracing.inputs import History

X = np.array([3.0, 9.0, 1.0, 4.0, 7.0])


def count_down(n):
    return 0 if n == 0 else 1 + count_down(n - 1)


def endless(x):
    return 1 + endless(x + 1)


def wide(x, k):
    return x if k < 2 else wide(x * 1.5, k - 1) + wide(x, k - 2)


def program_of(function, *args):
    """The traced Program, which is not run."""
    return trace_call(Call(function, args, {}), CompiledCall, History()).program


def lines_of(function, *args):
    return len(str(program_of(function, *args)).splitlines())


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_recursion_error_at_the_limit(backend):
    limit = sys.getrecursionlimit()
    compiled = to_static(count_down, backend=backend)
    assert compiled(np.array(limit - 2)) == limit - 2
    with pytest.raises(RecursionError):
        compiled(np.array(limit))
    assert compiled(np.array(3)) == 3


def test_a_recursion_that_never_ends():
    assert_agrees(endless, X, raises=RecursionError, other_messages=True)


def test_a_raised_limit_takes_no_c_stack():
    compiled, limit = to_static(count_down, backend="cpu"), sys.getrecursionlimit()
    compiled(np.array(1))
    sys.setrecursionlimit(400_000)
    try:
        assert compiled(np.array(300_000)) == 300_000
    finally:
        sys.setrecursionlimit(limit)


def test_the_code_does_not_grow_with_the_depth():
    assert lines_of(wide, X, 16) == lines_of(wide, X, 40)
    assert lines_of(grow_tree, X.repeat(9), 4) == lines_of(grow_tree, X.repeat(9), 12)
    assert_agrees(wide, X, 14)


def test_a_short_recursion_is_inlined():
    assert "call(" not in str(program_of(wide, X, 5))


def power(x, n):
    if n == 0:
        return np.ones_like(x)
    half = power(x * x, n // 2)
    return half * x if n % 2 else half


def test_an_int_that_varies_is_not_compiled_for_each_value():
    assert_calls_agree(power, [(X, n) for n in (5, 0, 6, 11, 2)], programs=2)


def halve(x, depth):
    return x if depth == 0 or x.max() < 1 else halve(x / 2, depth - 1) * 3


def test_gradients_inline_a_bounded_recursion():
    x = tostatic.to_tensor(X, stop_gradient=False)
    to_static(halve, backend="reference")(x, 6).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.full(5, 1.5**4))


def test_gradients_inline_a_recursion_on_an_int_that_varies():
    slope = to_static(tostatic.grad(lambda x, n: power(x, n).sum()), backend="reference")
    for n in (2, 3, 6):
        np.testing.assert_allclose(slope(X, n), n * X ** (n - 1))


def test_gradients_refuse_a_recursion_with_no_bound():
    with pytest.raises(TranslationError, match="`halve`.*where gradients are taken") as caught:
        to_static(lambda x: halve(x, -1))(tostatic.to_tensor(X, stop_gradient=False))
    assert caught.value.location.file == __file__


def test_a_traced_recursion_that_writes_cannot_be_lowered_for_a_gpu():
    with pytest.raises(TranslationError, match="`sort_range` writes to an array.*on a GPU"):
        schedule_of(program_of(sort_in_place, X.copy()), "cuda")


def test_cuda_inlines_a_bounded_recursion():
    traced = trace_for_gpu(lambda x: halve(x, 6), [InputSpec([5], "float64")], ())
    assert "call(" not in str(traced[0].program)


def sort_in_place(x):
    sort_range(x, 0, len(x))
    return x.sum()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_saved_model_holds_functions(tmp_path, backend):
    tostatic.jit.save(sort_in_place, tmp_path / "sort", [InputSpec([None], "float64")])
    loaded, x = tostatic.jit.load(tmp_path / "sort", backend=backend), X.copy()
    assert loaded(x[::-2]) == 11 and x.tolist() == [7, 9, 3, 4, 1]
    assert loaded(x) == 24 and x.tolist() == sorted(X)


def test_onnx_refuses_recursion(tmp_path):
    with pytest.raises(TranslationError, match="`halve`.* is recursive") as caught:
        tostatic.onnx.export(lambda x: halve(x, -1), tmp_path / "m", [InputSpec([5], "float64")])
    assert caught.value.location.file == __file__


def labelled(x, label, depth):
    if depth == 0 or x.max() < 1:
        return len(label)
    return labelled(x / 2, label + "a", depth - 1) + 1


def caught_inside(x, depth):
    if depth == 0 or x.max() < 1:
        return x[int(x[0] * 9)]
    try:
        return caught_inside(x / 2, depth - 1) + 1
    except IndexError:
        return -x[0]


def shared_arguments(a, b, depth):
    a[0] += 1
    if depth and a[0] < 9:
        fresh = b * 1
        shared_arguments(fresh, fresh, depth - 1)
        b[1] += fresh[0]
    return b[0]


def changed_list(items, x, depth):
    items.append(x[0])
    if depth and x[0] > 1:
        own = [x[1]]
        changed_list(own, x / 2, depth - 1)
        items.append(own[-1])
    return items[-1]


BEYOND_FUNCTIONS = [
    lambda x, depth: labelled(x, "", depth),
    caught_inside,
    lambda x, depth: shared_arguments(x, x + 1, depth),
    lambda x, depth: changed_list([], x, depth),
]


@pytest.mark.parametrize("function", BEYOND_FUNCTIONS)
def test_what_a_function_cannot_express_is_inlined(function):
    assert_calls_agree(function, [(X * k, 9) for k in (0.1, 1, 2)], merged_numbers=True)


def test_what_neither_way_can_express_is_refused_with_its_cause():
    with pytest.raises(TranslationError, match="`label` has another type or Python value"):
        to_static(lambda x: labelled(x, "", -1))(X)
    with pytest.raises(TranslationError, match="this call is in a `try`") as caught:
        to_static(caught_inside)(X, -1)
    assert caught.value.location.file == __file__


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_is_not_run_without_its_cache():
    with pytest.raises(TranslationError, match="`fibonacci`.*without its cache"):
        to_static(lambda n: fibonacci(int(n)))(np.array(5))


def test_explain_describes_the_functions():
    report = to_static(quicksort, backend="reference").explain(X)
    assert "call of function 0" in report and "function 0:" in report
    assert "RecursionError at recursion.py" in report


def largest(x, depth):
    return x if depth == 0 or x.sum() > 30 else largest(x * 2, depth - 1)[::-1][::-1]


def test_a_result_that_may_be_the_argument_is_written_like_it():
    def write_through(x):
        own = x + 1
        largest(own, 5)[0] = -1
        return own

    assert_calls_agree(write_through, [(X,), (X * 2,)])


def test_a_shared_list_is_not_copied_at_each_call():
    (function,) = schedule_of(program_of(recursion_that_appends_to_a_list, X.repeat(9))).functions
    loops = [each for each in kernels_in(function.body) if each.axes and not each.reductions]
    assert not loops
