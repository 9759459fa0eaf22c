"""Tells which ops and blocks are linear maps."""

from __future__ import annotations

from collections.abc import Iterable

from tostatic.runtime.base.nests import Applied, Slot
from tostatic.runtime.ir.program import Block, Operation, Variable
from tostatic.runtime.ops import structure

from . import host_rules
from .rule_table import rule_key
from .variation import Variation

_LINEAR = {
    *((name, None) for name in ("view", "gather", "write", "append", "scatter", "segment_spread")),
    *((name, "add") for name in ("reduce", "scan", "scatter", "segment_reduce")),
    ("scatter", "subtract"),
}
_ADDITIVE = frozenset(
    "add subtract negative positive copy cast real imag conjugate make_complex where".split()
)
_FACTORS = {"multiply": (0, 1), "matmul": (0, 1), "divide": (0,), "solve": (1,)}
"""For each op that is linear in one operand at a time, the positions of such operands."""


def is_linear_op(op: Operation) -> bool:
    """Whether an op that is not elementwise is linear in all its float operands together."""
    if op.primitive is structure.host:
        function = op.attributes["function"]
        # A list in place of the array could hold constants.
        is_listed = function.name in host_rules.LINEAR and len(op.outputs) == 1
        return is_listed and any(isinstance(x, Slot | Applied) for x in function.arguments[0][:1])
    return rule_key(op) in _LINEAR


def is_linear_in(block: Block, sources: Iterable[Variable]) -> bool:
    """Whether a block is made only of ops that are linear in what comes from `sources`."""
    varying = Variation(block.ops, sources).varying
    if any(variable.dtype.kind not in "fc" for variable in varying):
        return False
    for op in block.walk():
        positions = [k for k, operand in enumerate(op.inputs) if operand in varying]
        if op.blocks or not positions or not op.outputs:
            continue
        if is_linear_op(op) or op.type in _ADDITIVE:
            floats = (x for x in op.inputs if x.dtype.kind in "fc")
            if not all(x in varying or _is_blank(x) for x in floats):
                return False
        elif len(positions) > 1 or positions[0] not in _FACTORS.get(op.type, ()):
            return False
    return True


def _is_blank(variable: Variable) -> bool:
    """Whether a Variable is known to hold zeros, or nothing in particular."""
    op = variable.producer
    if op is None or op.primitive is structure.empty:
        return op is not None
    if op.primitive is structure.constant:
        return not op.attributes["value"].any()
    return op.type in ("view", "copy", "cast") and _is_blank(op.inputs[0])
