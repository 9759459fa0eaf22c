"""Peephole rewrites. Each keeps every bit of the result, except where its rule says otherwise."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tostatic.kernels.index import Compound, Index, Shape, Symbol, atoms, substitute
from tostatic.runtime.ir.producers import constant_value, made_by
from tostatic.runtime.ir.program import AXES, FLOAT64, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.table import Primitive

from .rewriter import Rewriter

Rule = Callable[[Rewriter, Operation], Variable | None]
_RULES: dict[Primitive, list[Rule]] = defaultdict(list)

_LARGEST_EXPONENT = 4
"""The highest power that becomes multiplications."""
_DEEPEST_MAP = 3
"""The deepest nesting of divisions, remainders and the like in a composed index map."""


def simplify(program: Program) -> bool:
    return _Simplifier(program).run()


class _Simplifier(Rewriter):
    """Applies the first rule that matches each op."""

    def rewrite(self, op: Operation) -> Variable | None:
        for rule in _RULES.get(op.primitive, ()):
            if (result := rule(self, op)) is not None:
                return result
        return None


def rewrites(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """Registers a rule for these primitives. A rule returns None where it does not apply."""

    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            _RULES[primitive].append(rule)
        return rule

    return register


def _scalar(variable: Variable) -> structure.Array | None:
    """The value of a scalar constant, and otherwise None."""
    return None if variable.shape else constant_value(variable)


def _is_identity(op: Operation) -> bool:
    """Whether a view or a write covers all of its base, with each item in its place."""
    map: Shape = op.attributes["map"]
    shape: Shape = op.attributes["shape"]
    return shape == op.inputs[0].shape and all(
        index is axis or (index == 0 and size == 1)
        for index, axis, size in zip(map, AXES, shape, strict=False)
    )


def _nesting(index: Index) -> int:
    """The depth to which operations other than sums and products nest in an index."""
    compounds = (atom for atom in atoms(index) if isinstance(atom, Compound))
    return max((1 + max(_nesting(x.left), _nesting(x.right)) for x in compounds), default=0)


@rewrites(structure.view)
def identity_view(_: Rewriter, op: Operation) -> Variable | None:
    return op.inputs[0] if _is_identity(op) else None


@rewrites(structure.view)
def view_of_view(rewriter: Rewriter, op: Operation) -> Variable | None:
    """Composes the two maps, unless alternating reshapes and transposes nest them too deeply."""
    inner = made_by(op.inputs[0], structure.view)
    if inner is None or not rewriter.can_read(inner.inputs[0]):
        return None
    subscripts: dict[Symbol, Index] = dict(zip(AXES, op.attributes["map"], strict=False))
    map = tuple(substitute(index, subscripts) for index in inner.attributes["map"])
    if any(_nesting(index) > _DEEPEST_MAP for index in map):
        return None
    return rewriter.emit(structure.view, inner.inputs[0], map=map, shape=op.attributes["shape"])


@rewrites(structure.view)
def view_of_index(rewriter: Rewriter, op: Operation) -> Variable | None:
    inner = made_by(op.inputs[0], structure.index)
    if inner is None:
        return None
    subscripts: dict[Symbol, Index] = dict(zip(AXES, op.attributes["map"], strict=False))
    expression = substitute(inner.attributes["expression"], subscripts)
    if _nesting(expression) > _DEEPEST_MAP:
        return None
    return rewriter.emit(structure.index, expression=expression, shape=op.attributes["shape"])


@rewrites(structure.index)
def index_of_one_symbol(_: Rewriter, op: Operation) -> Variable | None:
    expression = op.attributes["expression"]
    return expression if isinstance(expression, Variable) and not op.outputs[0].shape else None


@rewrites(structure.write)
def write_of_everything(_: Rewriter, op: Operation) -> Variable | None:
    """A write to all of a local array becomes its value. A write to an input must stay."""
    return op.inputs[1] if op.inputs[0].home is None and _is_identity(op) else None


@rewrites(structure.write)
def write_of_what_is_there(_: Rewriter, op: Operation) -> Variable | None:
    """Drops a write of a view to itself, which `a[i] += 1` makes after it has updated `a[i]`."""
    base, value = op.inputs[:2]
    read = made_by(value, structure.view)
    same = read is not None and read.inputs[0] is base and read.attributes == op.attributes
    return base if same else None


@rewrites(elementwise.copy, elementwise.stop_gradient)
def copy_of_a_snapshot(_: Rewriter, op: Operation) -> Variable | None:
    """Drops a copy of a local value, which never changes. Lowering copies where it has to."""
    return op.inputs[0] if op.inputs[0].home is None else None


@rewrites(elementwise.cast)
def cast_to_the_same_dtype(_: Rewriter, op: Operation) -> Variable | None:
    return op.inputs[0] if op.inputs[0].dtype == op.outputs[0].dtype else None


@rewrites(elementwise.where)
def where_on_a_constant(_: Rewriter, op: Operation) -> Variable | None:
    condition = _scalar(op.inputs[0])
    return None if condition is None else op.inputs[1 if condition else 2]


@rewrites(elementwise.where)
def where_of_equals(_: Rewriter, op: Operation) -> Variable | None:
    return op.inputs[1] if op.inputs[1] is op.inputs[2] else None


@rewrites(elementwise.where)
def where_of_true_and_false(_: Rewriter, op: Operation) -> Variable | None:
    condition, chosen, other = op.inputs
    values = [_scalar(chosen), _scalar(other)]
    return condition if chosen.dtype == np.bool_ and values == [True, False] else None


@rewrites(elementwise.logical_and, elementwise.logical_or)
def logic_with_a_constant(_: Rewriter, op: Operation) -> Variable | None:
    if any(operand.dtype != np.bool_ for operand in op.inputs):
        return None
    for known, other in (op.inputs, op.inputs[::-1]):
        if (value := _scalar(known)) is not None:
            decides = bool(value) == (op.primitive is elementwise.logical_or)
            return known if decides else other
    return None


@rewrites(elementwise.logical_not)
def double_negation(_: Rewriter, op: Operation) -> Variable | None:
    inner = made_by(op.inputs[0], elementwise.logical_not)
    if inner is None or inner.inputs[0].dtype != np.bool_ or inner.inputs[0].shape:
        return None
    return inner.inputs[0]


@rewrites(elementwise.multiply)
def multiply_by_one(_: Rewriter, op: Operation) -> Variable | None:
    """`x * 1` becomes `x`, except for complex `x`, where an infinite part makes the other NaN."""
    for known, other in (op.inputs, op.inputs[::-1]):
        if other.dtype.kind in "iuf" and other.dtype == op.outputs[0].dtype and _scalar(known) == 1:
            return other
    return None


@rewrites(elementwise.divide)
def divide_by_power_of_two(rewriter: Rewriter, op: Operation) -> Variable | None:
    """`x / 8` becomes `x * 0.125`. Other reciprocals are rounded and would change results."""
    x, divisor = op.inputs[0], _scalar(op.inputs[1])
    if divisor is None or x.dtype.kind != "f" or abs(np.frexp(divisor)[0]) != 0.5:
        return None
    with np.errstate(all="ignore"):
        reciprocal = 1 / divisor
    if not np.isfinite(reciprocal):
        return None
    return rewriter.emit(elementwise.multiply, x, rewriter.constant(reciprocal, x.dtype))


@rewrites(elementwise.power)
def small_power(rewriter: Rewriter, op: Operation) -> Variable | None:
    """`x**2` becomes `x * x`, as in NumPy. A real cube or fourth power may round differently."""
    x, exponent = op.inputs[0], _scalar(op.inputs[1])
    if exponent is None or x.dtype != op.outputs[0].dtype:
        return None
    if exponent == 2:
        return rewriter.emit(elementwise.square, x)
    if x.dtype.kind == "c" or x.dtype == np.float16:
        return None
    if exponent == 0.5:
        return _root_as_pow_gives_it(rewriter, x)
    if exponent == -1 and x.dtype.kind == "f":
        return rewriter.emit(elementwise.reciprocal, x)
    if exponent not in range(1, _LARGEST_EXPONENT + 1):
        return None
    if exponent == 1:
        return x
    square = rewriter.emit(elementwise.square, x)
    return rewriter.emit(elementwise.multiply, square, x if exponent == 3 else square)


def _root_as_pow_gives_it(rewriter: Rewriter, x: Variable) -> Variable:
    """`pow(x, 0.5)`, which unlike `sqrt` is 0.0 at -0.0 and infinite at minus infinity."""
    root = rewriter.emit(elementwise.absolute, rewriter.emit(elementwise.sqrt, x))
    infinity = rewriter.constant(np.inf, x.dtype)
    return rewriter.emit(elementwise.where, rewriter.emit(elementwise.isinf, x), infinity, root)


@rewrites(elementwise.less, elementwise.less_equal, elementwise.greater, elementwise.greater_equal)
def length_against_a_constant(rewriter: Rewriter, op: Operation) -> Variable | None:
    """`abs(z) < 2` compares squares. It rounds as complex arithmetic may, and spares a root."""
    length, limit = made_by(op.inputs[0], elementwise.absolute), _scalar(op.inputs[1])
    if length is None or limit is None or length.inputs[0].dtype.kind != "c":
        return None
    (z,) = length.inputs
    if not 2.0**-400 < float(limit) < 2.0**400 or not rewriter.can_read(z):
        return None
    inclusive = op.primitive in (elementwise.less_equal, elementwise.greater)
    boundary = _first_square_past(limit, inclusive)
    parts = [rewriter.emit(part, z) for part in (elementwise.real, elementwise.imag)]
    parts = [rewriter.emit(elementwise.cast, part, dtype=FLOAT64) for part in parts]
    total = rewriter.emit(elementwise.add, *(rewriter.emit(elementwise.square, x) for x in parts))
    operands = total, rewriter.constant(boundary, total.dtype)
    if op.primitive in (elementwise.less, elementwise.less_equal):
        return rewriter.emit(elementwise.less, *operands)
    beyond = rewriter.emit(elementwise.greater_equal, *operands)
    # One infinite part makes the length infinite, even if the other is NaN.
    return rewriter.emit(elementwise.logical_or, beyond, rewriter.emit(elementwise.isinf, z))


def _first_square_past(limit: structure.Array, inclusive: bool) -> np.float64:
    """The least float64 whose root, typed as `limit`, reaches it, or if `inclusive` passes it."""
    low, high = (int(np.float64(float(limit) ** 2 * x).view(np.int64)) for x in (0.2, 4))

    def is_past(bits: int) -> bool:
        with np.errstate(all="ignore"):
            root = np.sqrt(np.int64(bits).view(np.float64)).astype(limit.dtype)
        return bool(root > limit if inclusive else root >= limit)

    return np.int64(low + bisect.bisect(range(low, high), False, key=is_past)).view(np.float64)


@rewrites(structure.cond)
def same_from_both_branches(rewriter: Rewriter, op: Operation) -> None:
    """Replaces a result of a `cond` by the value that both branches yield."""
    for output, first, second in zip(op.outputs, *(x.results for x in op.blocks), strict=True):
        if first is second and first.home is None and first.type == output.type:
            rewriter.replace(output, rewriter.current(first))


@rewrites(structure.while_loop)
def carried_unchanged(rewriter: Rewriter, op: Operation) -> None:
    """Replaces a carried value that the loop never changes by its initial value."""
    (body,) = op.blocks
    slots = zip(op.inputs[1:], body.parameters[1:], body.results[1:], op.outputs, strict=True)
    for initial, parameter, result, output in slots:
        if result is parameter and initial.home is None:
            if initial.type == parameter.type == output.type:
                rewriter.replace(parameter, initial)
                rewriter.replace(output, initial)
