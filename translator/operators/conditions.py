"""`if`, conditional expressions, `and`, `or`, `not` and `assert`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tostatic.runtime import functions
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.values import Scalar, Staged, from_index
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import branch, for_each_option
from tostatic.translator.tracing.markers import UNDEFINED, Variant
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.trace import current_trace

from .protocols import require_understood, untensored, user_method
from .ranges import StagedRange

Truth = bool | Scalar
Lazy = Callable[[], Any]

_LONGEST_CHAIN = 16
"""The most operands of `and` or `or` that are staged each inside the branch of the one before."""


def truth(value: Any) -> Truth:
    """Evaluate `bool(value)`, which is staged only if it depends on the call's inputs."""
    if type(value) is bool:
        return value
    if isinstance(value, Variant):
        return truth(for_each_option(value, truth))
    value = untensored(value)
    if isinstance(value, Staged):
        result = functions.truth(value)
        if isinstance(result, bool):
            return result
        known = current_trace().evaluator.known(result.read())
        return result if known is None else bool(known)
    if method := user_method(value, "__bool__") or user_method(value, "__len__"):
        return truth(method())
    if rows.has_rows(value):
        return truth(from_index(rows.length(value)))
    if hasattr(type(value), "__bool__") or hasattr(type(value), "__len__"):
        require_understood(value, "tested")
    return truth(value.size()) if isinstance(value, StagedRange) else bool(value)


def negation(value: Truth) -> Truth:
    if isinstance(value, bool):
        return not value
    return Scalar(current_trace().emit(elementwise.logical_not, value.read()), weak=True)


def choose(test: Any, if_true: Lazy, if_false: Lazy, variables: Variables | None = None) -> Any:
    """Evaluate `if_true() if test else if_false()`, as a staged branch if the test is staged."""
    condition = truth(test)
    if isinstance(condition, bool):
        return if_true() if condition else if_false()
    return branch(condition.read(), if_true, if_false, variables)


def convert_if(
    test: Any, if_true: Lazy, if_false: Lazy = lambda: None, live: Collection[str] = ()
) -> Any:
    """Trace an `if`. `live` names the variables that may be read after it."""
    trace, condition = current_trace(), truth(test)
    if isinstance(condition, bool):
        trace.count_python_step()
        return if_true() if condition else if_false()
    site = getattr(if_true, "__code__", if_true)
    if site in trace.open_branches and not trace.evaluator.unknowns(condition.read()):
        # A recursion that has to be inlined, as under `grad`, ends only if its test is a constant.
        if not trace.calls.may_stage_recursion():
            trace.calls.prefer_looping(condition.read())
            trace.prefer_specializing("they decide the depth of a recursion that is inlined")
    trace.open_branches.append(site)
    try:
        return branch(condition.read(), if_true, if_false, Variables((if_true, if_false), live))
    finally:
        trace.open_branches.pop()


def convert_not(value: Any) -> Truth:
    return negation(truth(value))


def _short_circuit(
    first: Any, rest: tuple[Lazy, ...], live: Collection[str], stops_on: bool, keeps_value: bool
) -> Any:
    """Evaluate `and` or `or`, which stops at the first operand whose truth is `stops_on`."""
    if not rest:
        return first if keeps_value else truth(first)
    if len(rest) > _LONGEST_CHAIN:
        # These operators are associative, and two halves nest less deeply than one chain.
        half = len(rest) // 2
        first = _short_circuit(first, rest[:half], live, stops_on, keeps_value)
        rest = rest[half:]

    def go_on() -> Any:
        return _short_circuit(rest[0](), rest[1:], live, stops_on, keeps_value)

    def decide(value: Any) -> Any:
        def stop() -> Any:
            return value if keeps_value else stops_on

        return choose(value, *((stop, go_on) if stops_on else (go_on, stop)), variables)

    variables = Variables(rest, live)
    if keeps_value and isinstance(first, Variant):
        # In `x or default`, the None that `x` may be does not reach the result.
        return for_each_option(first, decide, variables)
    return decide(first)


def convert_and(first: Any, *rest: Lazy, live: Collection[str] = ()) -> Any:
    return _short_circuit(first, rest, live, stops_on=False, keeps_value=True)


def convert_or(first: Any, *rest: Lazy, live: Collection[str] = ()) -> Any:
    return _short_circuit(first, rest, live, stops_on=True, keeps_value=True)


def convert_all(first: Any, *rest: Lazy, live: Collection[str] = ()) -> Any:
    """Evaluate `and` where only the truth of the result is needed."""
    return _short_circuit(first, rest, live, stops_on=False, keeps_value=False)


def convert_any(first: Any, *rest: Lazy, live: Collection[str] = ()) -> Any:
    """Evaluate `or` where only the truth of the result is needed."""
    return _short_circuit(first, rest, live, stops_on=True, keeps_value=False)


def convert_assert(test: Any, message: Lazy | None = None) -> None:
    def fail() -> Any:
        raise AssertionError(message()) if message else AssertionError

    choose(test, lambda: UNDEFINED, fail)


def python_test(test: Any) -> bool:
    """Return a plain bool for a branch that cannot be staged, specialising on it or refusing."""
    condition = truth(test)
    if isinstance(condition, bool):
        return condition
    purpose = "a branch in a generator that is taken item by item, or in a class body or `finally`,"
    fix = "make a `list` of the generator first, or use a `for` loop that appends"
    return bool(condition.concrete(purpose, fix))
