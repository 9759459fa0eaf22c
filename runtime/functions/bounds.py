"""Range analysis of integers and floats, used to omit run-time checks that cannot fail."""

from __future__ import annotations

import math

import numpy as np

from tostatic.kernels.index import (
    Atom,
    Compound,
    Index,
    Symbol,
    at_least,
    maximum,
    minimum,
    substitute,
    terms,
)
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, INT64, Operation, Variable

from .variables import literal_value

SMALLEST, LARGEST = -(2**63), 2**63 - 1
Interval = tuple[int, int]

_DEPTH = 6
"""The most producers through which a bound is followed."""
_MOVES = ("view", "gather", "copy")


def interval(index: Index, seen: dict[Atom, Interval] | None = None) -> Interval:
    """Return inclusive bounds of `index`.

    Unlike the prover in `kernels.index`, it takes a symbol with no bounds to be an int64.
    """
    seen = {} if seen is None else seen
    low = high = 0
    for monomial, coefficient in terms(index).items():
        term = (coefficient, coefficient)
        for atom in monomial:
            if atom not in seen:
                seen[atom] = _atom_interval(atom, seen)
            corners = [first * second for first in term for second in seen[atom]]
            term = (min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def _atom_interval(atom: Atom, seen: dict[Atom, Interval]) -> Interval:
    if isinstance(atom, Symbol):
        low = SMALLEST if atom.lower is None else interval(atom.lower, seen)[0]
        high = LARGEST if atom.upper is None else interval(atom.upper, seen)[1]
        return max(low, SMALLEST), min(high, LARGEST)
    assert isinstance(atom, Compound)
    left, right = interval(atom.left, seen), interval(atom.right, seen)
    if atom.kind != "floor_divide":
        pick = min if atom.kind == "minimum" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    if right[0] > 0:
        corners = [dividend // divisor for dividend in left for divisor in right]
        return min(corners), max(corners)
    if right[0] == 0:
        return min(left[0], 0), max(left[1], 0)
    reach = max(map(abs, left))
    return -reach, reach


def clamped_interval(index: Index) -> Interval:
    """Return `interval`, cut to the range of int64, for a value that is known not to overflow."""
    low, high = (max(SMALLEST, min(end, LARGEST)) for end in interval(index))
    return low, high


def proves(larger: Index, smaller: Index) -> bool:
    """Whether `larger >= smaller` on every run."""
    return interval(larger - smaller)[0] >= 0 or at_least(larger, smaller)


def same(left: Index, right: Index) -> bool:
    """Whether two indices are provably equal."""
    return left == right or (at_least(left, right) and at_least(right, left))


def within(index: Index, lower: Index, upper: Index) -> bool:
    return proves(index, lower) and proves(upper, index)


def fits(index: Index) -> bool:
    """Whether `index` provably lies in the range of int64."""
    return within(index, SMALLEST, LARGEST)


def is_small(index: Index) -> bool:
    """Whether an index expression is cheap enough to compute and reason about to stay symbolic."""
    return _weight(index) <= 16


def _weight(index: Index) -> int:
    weight = 0
    for monomial, coefficient in terms(index).items():
        too_large = abs(coefficient) >= (2**40 if monomial else 2**62) or len(monomial) > 3
        weight += 100 if too_large else 1
        for atom in monomial:
            weight += _weight(atom.left) + _weight(atom.right) if isinstance(atom, Compound) else 1
    return weight


def limits(dtype: DType) -> Interval:
    """The range of a bool or integer dtype."""
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def any_element(variable: Variable, depth: int = _DEPTH) -> Index:
    """Return a symbolic index that stands for every element of an integer Variable, for proofs."""
    if variable.dtype == np.uint64:
        return 2 * Symbol("half", 0, LARGEST) + Symbol("parity", 0, 1)
    is_symbol = variable.type == (INT64, ())
    if is_symbol and (variable.lower is not None or variable.upper is not None):
        return variable
    if depth and variable.producer is not None:
        found = _element_made_by(variable.producer, depth - 1)
        if found is not None and within(found, *limits(variable.dtype)):
            return found
    return variable if is_symbol else Symbol("element", *limits(variable.dtype))


def _element_made_by(op: Operation, depth: int) -> Index | None:
    """Return `any_element` of an op's result from its operands, or None if it has no bounds."""
    if op.type == "constant":
        value = op.attributes["value"]
        return Symbol("element", int(value.min()), int(value.max())) if value.size else None
    if op.type == "index":
        axes = zip(AXES, op.attributes["shape"], strict=False)
        inside = {axis: Symbol("position", 0, size - 1) for axis, size in axes}
        return substitute(op.attributes["expression"], inside)
    if op.type in ("nonzero", "arg_reduce") or (op.type == "sort" and op.attributes["positions"]):
        return Symbol("position", 0, op.inputs[0].shape[op.attributes.get("axis", -1)] - 1)
    if op.type in _MOVES or (op.type == "cast" and op.inputs[0].dtype.kind in "biu"):
        return any_element(op.inputs[0], depth)
    if op.type not in ("add", "subtract", "minimum", "maximum", "remainder", "bitwise_and"):
        return None
    left, right = (any_element(operand, depth) for operand in op.inputs)
    if op.type == "remainder":
        return Symbol("element", 0, right - 1) if proves(right, 1) else None
    if op.type == "bitwise_and":
        return Symbol("element", 0, right) if proves(right, 0) else None
    if op.type in ("add", "subtract"):
        return left + right if op.type == "add" else left - right
    return minimum(left, right) if op.type == "minimum" else maximum(left, right)


def lowest(variable: Variable, depth: int = _DEPTH) -> float:
    """Return a lower bound of a real Variable, which may still be NaN."""
    op = variable.producer
    if variable.dtype.kind in "biu":
        return float(interval(any_element(variable))[0])
    if (value := literal_value(variable)) is not None:
        return -math.inf if np.isnan(value) else float(value)
    if op is None or not depth:
        return -math.inf
    if op.type in ("absolute", "fabs", "square", "exp", "hypot"):
        return 0.0
    if op.type == "multiply" and op.inputs[0] is op.inputs[1]:
        return 0.0
    if op.type not in ("add", "multiply", "sqrt", "cast") or variable.dtype != np.float64:
        return -math.inf
    if op.inputs[0].dtype.kind == "c":
        return -math.inf
    # Rounding is monotonic, so the same op on the operands' bounds bounds the result.
    below = [lowest(operand, depth - 1) for operand in op.inputs]
    if op.type == "sqrt":
        return math.sqrt(max(below[0], 0.0))
    if op.type == "multiply":
        return math.prod(below) if min(below) >= 0 and max(below) < math.inf else -math.inf
    return sum(below) if min(below) > -math.inf else -math.inf
