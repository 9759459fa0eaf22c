"""Checks of a loaded model, beyond the verifier's rules, before code is generated from it."""

from __future__ import annotations

import keyword
from collections.abc import Sequence
from typing import Any

from tostatic.kernels.index import Index, stride_of, substitute, symbols_in
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import (
    AXES,
    FLOAT64,
    INT64,
    Block,
    Operation,
    Variable,
    functions_of,
)
from tostatic.runtime.ir.verifier import verify
from tostatic.runtime.ops import structure
from tostatic.runtime.sparse.selected_rows import SelectedRows

from . import portable
from .model import Model
from .validation import expect
from .vocabulary import NAMED_OPS

_EXTREMES = {"maximum", "minimum"}
_REDUCERS = {"add", "multiply", *_EXTREMES} | {
    f"{kind}_{word}" for kind in ("logical", "bitwise") for word in ("and", "or", "xor")
}
_BLOCK_COUNTS = {structure.cond: 2, structure.while_loop: 1}


def check_model(model: Model) -> None:
    """Raises unless a decoded model is well formed, and so safe to compile."""
    block = model.program.global_block()
    _check_interface(model, block)
    bodies = [function.program.global_block() for function in functions_of(model.program)]
    for variable in (x for body in bodies for x in body.parameters):
        is_array = variable.home is None or (variable.home is variable and variable.shape)
        expect(is_array and not variable.lod, f"the parameter {variable} is malformed")
    for body in (block, *bodies):
        _check_block(body, set(body.parameters))
    verify(model.program)
    for body in (block, *bodies):
        for op in body.walk():
            _check_typed_op(op)


def _check_interface(model: Model, block: Block) -> None:
    """Check that each input of the Program gets its value from exactly one place."""
    weights = [variable for variable in block.parameters if variable.persistable]
    expect(len(weights) == len(model.weights), "a weight is not an input of the Program")
    levels = [level for variable in model.inputs for level in variable.lod]
    for level in levels:
        expect((level.dtype, level.ndim) == (INT64, 1), "offsets are not a vector of int64")
    shapes = [size for variable in (*model.inputs, *levels) for size in variable.shape]
    sizes = [size for size in shapes if not isinstance(size, int)]
    supplied = [*weights, *model.inputs, *levels, *set(sizes)]
    expect(
        len(supplied) == len(block.parameters) and set(supplied) == set(block.parameters),
        "the inputs of the Program are not those of its arguments and weights",
    )
    for name in model.arguments:
        expect(name.isidentifier() and not keyword.iskeyword(name), "an argument has no name")
    positions = sorted(slot.position for _, slot in portable.slots(model.arguments))
    expect(positions == [*range(len(model.inputs))], "each input is in one argument")
    for variable in weights:
        _check_weight(variable, model.weights[variable.name])
    for variable in block.parameters:
        expect(variable.home in (None, variable), f"{variable} lives in another input")
        expect(variable.persistable or variable.table is None, f"the table {variable} is no weight")
        expect(variable.home is None or variable.shape, f"the scalar {variable} is written")


def _check_weight(variable: Variable, value: Any) -> None:
    """Check that a stored array or table has the type that the Program declares for it."""
    is_table = isinstance(value, SelectedRows)
    expect(is_table == bool(variable.table), f"{variable} is of another kind")
    if variable.table is None:
        found = (value.dtype, value.shape)
        stored = f"{value.dtype}{list(value.shape)}"
        expect(found == variable.type, f"{variable} is {variable.type}, but its tensor is {stored}")
    else:
        is_handle = variable.type == (FLOAT64, ())
        fits = (value.dtype, (value._table.width,)) == (
            variable.table.dtype,
            variable.table.shape[1:],
        )
        expect(is_handle and fits, f"the rows of {variable} are of another type")


def _check_block(block: Block, visible: set[Variable]) -> None:
    """Check the structure of each op, which the verifier takes for granted."""
    _check_bounds(block.parameters, visible)
    for op in block.ops:
        expect(op.primitive is not structure.write or len(op.inputs) == 2, "a write has 2 inputs")
        wanted = _BLOCK_COUNTS.get(op.primitive, 0)
        expect(len(op.blocks) == wanted, f"`{op.type}` has {wanted} blocks")
        if op.primitive is structure.while_loop:
            counter = [x.type for x in op.blocks[0].parameters[:1]]
            expect(counter == [(INT64, ())], "a loop has no counter")
        elif op.blocks:
            expect(not any(x.parameters for x in op.blocks), "a branch has parameters")
        elif op.primitive is not structure.call:
            home = op.inputs[0].home if op.primitive.updates and op.inputs else None
            expect(all(x.home is home for x in op.outputs), f"`{op.type}` writes the wrong input")
            expect(op.primitive is not structure.check or not op.outputs, "a check has results")
        for nested in op.blocks:
            visible.update(nested.parameters)
            _check_block(nested, visible)
            visible.difference_update(nested.defined.values())
        visible.update(op.outputs)
        _check_bounds(op.outputs, visible)


def _check_bounds(variables: Sequence[Variable], visible: set[Variable]) -> None:
    """Check that bounds name only Variables in scope, and that each `home` is an input."""
    for variable in variables:
        bounds = [bound for bound in (variable.lower, variable.upper) if bound is not None]
        symbols = symbols_in(bounds)
        expect(symbols <= visible and variable not in symbols, f"{variable} has a wrong bound")
        home = variable.home
        is_version = home is None or (home.home is home and home.type == variable.type)
        expect(is_version, f"{variable} is no version of {home}")


def _check_typed_op(op: Operation) -> None:
    """Check the attributes and sizes of an op whose types the verifier has accepted."""
    combine = op.attributes.get("combine")
    if combine is not None:
        dtype = op.inputs[0].dtype
        allowed = {structure.arg_reduce: _EXTREMES, structure.reduce: _REDUCERS}
        is_allowed = combine.name in allowed.get(op.primitive, (combine.name,))
        is_closed = combine.loops.get((dtype, dtype), object) == dtype
        expect(is_allowed and is_closed, f"`{op.type}` cannot {combine.name} {dtype}")
    if "axis" in op.attributes:
        expect(0 <= op.attributes["axis"] < op.inputs[0].ndim, "an axis is out of range")
    if op.primitive is structure.sort:
        expect(op.inputs[0].ndim, "a scalar is sorted")
    elif op.primitive is structure.bounded:
        expect(op.inputs[0].type == (INT64, ()), "only an int64 scalar has bounds")
    elif op.primitive in (structure.view, structure.write):
        for index, size in zip(op.attributes["map"], op.inputs[0].shape, strict=True):
            expect(_may_fit(index, op.attributes["shape"], size), f"a {op.type} is out of bounds")
    elif op.type in NAMED_OPS:
        is_fixed = made_by(op.inputs[0], structure.constant) is not None
        expect(not is_fixed, f"the table of `{op.type}` is not among the weights")
    elif op.primitive is structure.call:
        body = op.attributes["callee"].program.global_block()
        _check_same_sizes(op.inputs, body.parameters)
        _check_same_sizes(op.updated + body.results, op.outputs)
    elif op.primitive is structure.cond:
        for branch in op.blocks:
            _check_same_sizes(branch.results, op.outputs)
    elif op.primitive is structure.while_loop:
        carried = op.blocks[0].parameters[1:]
        for values in (op.inputs[1:], op.blocks[0].results[1:], op.outputs):
            _check_same_sizes(values, carried)


def _may_fit(index: Index, shape: Sequence[Index], size: Index) -> bool:
    """Whether a view's index may stay below `size`.

    Only a linear index over fixed sizes can be ruled out here. `check` ops guard the others.
    """
    axes = AXES[: len(shape)]
    strides = [stride_of(index, axis) for axis in axes]
    start = substitute(index, dict.fromkeys(axes, 0))
    numbers: list[Any] = [start, size, *strides, *shape]
    if not all(isinstance(number, int) for number in numbers) or 0 in shape:
        return True
    first, limit, *rest = numbers
    reaches = [stride * (count - 1) for stride, count in zip(rest, rest[len(axes) :], strict=False)]
    lowest, highest = (first + sum(pick(x, 0) for x in reaches) for pick in (min, max))
    return bool(0 <= lowest and highest < limit)


def _check_same_sizes(values: Sequence[Variable], slots: Sequence[Variable]) -> None:
    for value, slot in zip(values, slots, strict=True):
        if value.producer is None or value.producer.primitive is not structure.empty:
            pairs = zip(value.shape, slot.shape, strict=True)
            differ = any(type(a) is type(b) is int and a != b for a, b in pairs)
            expect(not differ, f"{value} is {value.type}, but {slot} is {slot.type}")
