"""Traces code that Python can run too, so that a failure only means leaving it to Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tostatic.kernels.verifier import verifying
from tostatic.runtime.ir.program import functions_of
from tostatic.translator.callables import python_function
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.jit.compiled_call import Refusal
from tostatic.translator.tracing.budget import FOR_SPEED, Budget
from tostatic.translator.tracing.inputs import History
from tostatic.translator.tracing.trace import Trace

T = TypeVar("T")

_MOST_OPS = 2_000
"""The size of the largest Program that the back end is given, so that it takes only seconds."""


class Rejection(Exception):
    """The code is to run as Python. The guards of `trace`, if given, say for which calls."""

    def __init__(self, refusal: Refusal, trace: Trace | None = None) -> None:
        super().__init__(refusal.cause)
        self.refusal, self.trace = refusal, trace


class Allowance:
    """The budget that the regions of one decorated function may still spend on refused traces.

    Each trace gets a third of what is left, so that a small region that comes late still compiles.
    """

    def __init__(self) -> None:
        self.left = 2 * FOR_SPEED.work

    def budget(self) -> Budget:
        return Budget(FOR_SPEED._replace(work=self.left // 3))


def trace_for_speed(
    call: Call,
    finish: Callable[[Trace, Any], T],
    history: History,
    allowance: Allowance | None = None,
) -> T:
    """As `trace_call` with a small budget, but a refusal or a tracer's fault is a `Rejection`."""
    budget = allowance.budget() if allowance else Budget(FOR_SPEED)

    def unless_it_raises(trace: Trace, result: Any) -> T:
        if trace.always_raises:  # Python shows whether the exception is the function's own
            raise Rejection(Refusal("it raises an exception"), trace)
        main = trace.builder.program
        programs = [main, *(each.program for each in functions_of(main))]
        size = sum(1 for program in programs for _ in program.global_block().walk())
        if size > _MOST_OPS:
            raise Rejection(
                Refusal(f"its Program has {size:,} ops, too many to compile quickly"), trace
            )
        return finish(trace, result)

    try:
        return trace_call(call, unless_it_raises, history, budget=budget)
    except Exception as error:
        if allowance:
            allowance.left = max(allowance.left - budget.spent, 0)
        if isinstance(error, Refused):
            refusal = Refusal.of(error.error, python_function(call.function))
            raise Rejection(refusal, error.trace) from None
        if isinstance(error, Rejection) or verifying():
            raise
        raise Rejection(Refusal(f"tracing it failed with {error!r}")) from None
