"""Finds out, before a new Program first runs, whether its bytes and dates have to be constants.

As constants they make Python ints of any size, where as inputs they make ints of 64 bits. A run
that overflows is repeated with constants, but that is impossible once it has had an effect. So such
a Program is first rehearsed: interpreted for a while, on copies and with its effects left out.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tostatic.runtime.interpreter.reference import Interpreter, StepLimitError
from tostatic.runtime.ir.program import Operation
from tostatic.runtime.ops import structure
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.tracing.inputs import History
from tostatic.translator.tracing.raised import is_our_limit
from tostatic.translator.tracing.strategy import Strategy
from tostatic.translator.tracing.unwinding import Unwinder

from .compiled_call import CompiledCall
from .effects import checks_limits_first

_MOST_STEPS = 5_000
"""The ops that a rehearsal runs. An int that grows with each byte overflows within a few dozen."""
_ITEMS_PER_STEP = 10_000
"""An op on a large array counts as one more for this many items, which keeps a rehearsal short."""


class _Rehearsal(Interpreter):
    """An interpreter that skips host ops, and stops at one whose results it would need."""

    def _cost(self, op: Operation, inputs: list[Any]) -> int:
        is_free = op.blocks or op.primitive is structure.host
        return 1 if is_free else 1 + sum(map(np.size, inputs)) // _ITEMS_PER_STEP

    def _run_plain(self, op: Operation, inputs: list[Any]) -> None:
        if op.primitive is not structure.host:
            super()._run_plain(op, inputs)
        elif op.outputs:
            raise StepLimitError


def with_constants_if_needed(entry: CompiledCall, call: Call, history: History) -> CompiledCall:
    """Returns `entry`, or the call traced with constant bytes and dates if that would overflow."""
    if entry.has_staged_constants and _overflows_after_an_effect(entry, call):
        with contextlib.suppress(Refused):
            return trace_call(call, CompiledCall, history, Strategy(stages_constants=False))
    return entry


def _overflows_after_an_effect(entry: CompiledCall, call: Call) -> bool:
    block = entry.program.global_block()
    checks = (op for op in block.walk() if op.primitive is structure.check)
    if not any(Unwinder.checks_a_limit(op.attributes["error"], op.inputs[1:]) for op in checks):
        return False
    if entry.may_unroll_instead and checks_limits_first(entry.program):
        return False
    found = entry.check(tuple(call.args), dict(call.kwargs))
    if type(found) is not tuple or entry.results_on_device is not None:
        return False
    pairs = zip(block.parameters, found[0], strict=True)
    try:
        inputs = [value if x.home is None else np.array(value) for x, value in pairs]
        _Rehearsal({}, _MOST_STEPS).run_block(block, inputs)
    except Exception as error:  # noqa: BLE001 - the real run raises it, after its effects
        return is_our_limit(error)
    return False
