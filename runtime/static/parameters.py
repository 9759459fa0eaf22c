"""`create_parameter`: a persistable variable, and its first value in the startup Program."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime.base import transfers
from tostatic.runtime.ir.program import Program, Variable, VarType
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.staging.context import no_staging
from tostatic.runtime.tensor import randomness
from tostatic.runtime.tensor.lod_tensor import data_of

from .building import context_of, current_main, program_in_progress
from .descriptions import Description
from .inputs import initialize, parse_dtype, parse_shape, require_uninitialized
from .variables import create_var, free_name

_DECLARED: weakref.WeakKeyDictionary[Program, set[str]] = weakref.WeakKeyDictionary()
"""For each startup Program, the names of the parameters that were declared in its own block."""


def create_parameter(
    shape: Any,
    dtype: Any = "float32",
    name: str | None = None,
    initializer: Any = None,
    type: VarType = VarType.LOD_TENSOR,
) -> Any:
    """A variable that lives in the Scope, and that `minimize` trains.

    initializer
        A number, an array, or a function of the shape and the dtype, which is called now. By
        default a matrix is drawn as Glorot and Bengio advise, and a vector is zero.
    type
        With `VarType.SELECTED_ROWS`, a sparse table of the shape [first capacity, width]. It
        starts empty, or with the rows 0, 1, ... that `initializer` gives, or as a `SelectedRows`.
    """
    program = program_in_progress("create_parameter")
    return add_parameter(program, shape, dtype, name, initializer, type)


def add_parameter(
    program: Program,
    shape: Any,
    dtype: Any,
    name: Any,
    initializer: Any,
    type: VarType,
    with_initializer: bool = False,
) -> Any:
    """Declares a parameter and initialises it in the startup Program.

    Given a startup Program, it only initialises the parameter.
    """
    startup = context_of(program).startup
    is_startup = program is startup or (with_initializer and program is not current_main())
    if is_startup:
        # A startup Program stores the variable, and does not take it as an input.
        startup, program = program, Program()
    name = free_name(program, name, "parameter")
    sizes: Any = parse_shape(shape, name)
    dtype = parse_dtype(dtype, name)
    if None in sizes:
        raise ValueError(f"the parameter {name!r} needs a size for every axis, not {shape}")
    stored = startup.global_block().defined.get(name)
    if (
        stored is not None
        and initializer is None
        and (is_startup or name in _DECLARED.get(startup, ()))
    ):
        _require_alike(stored, sizes, dtype, type)
        contents = None
    else:
        require_uninitialized(startup, name)
        with no_staging():
            contents = _first_contents(name, sizes, dtype, initializer, type)
    parameter = create_var(program, name, sizes, dtype, 0, True, type)
    if type is not VarType.SELECTED_ROWS:
        parameter._become_input()
    variable = program.global_block().defined[name]
    variable.trainable = dtype.kind == "f"
    if contents is not None:
        initialize(startup, variable, *contents)
    if not is_startup:
        return parameter
    _DECLARED.setdefault(startup, set()).add(name)
    return Description(startup.global_block().defined[name])


def _require_alike(stored: Variable, sizes: tuple[int, ...], dtype: DType, type: VarType) -> None:
    is_table = type is VarType.SELECTED_ROWS
    found = stored.table or stored.type
    if (stored.table is not None, *found) != (is_table, dtype, sizes or (1,)):
        described = f"a table of {found}" if stored.table else found
        raise ValueError(
            f"the startup Program has {stored.name!r} as {described}: "
            "declare it with the same shape, dtype and type in both Programs"
        )


def _first_contents(
    name: str, sizes: tuple[int, ...], dtype: DType, initializer: Any, type: VarType
) -> tuple[Any, ...]:
    """A parameter's initial value: an array, or the ids of a table and their rows."""
    if type is not VarType.SELECTED_ROWS:
        return (_first_value(name, sizes, dtype, initializer),)
    if isinstance(initializer, SelectedRows):
        rows = (len(initializer), *sizes[1:])
        return initializer.rows(), _first_value(name, rows, dtype, initializer.numpy())
    rows = (0, *sizes[1:]) if initializer is None else sizes
    values = _first_value(name, rows, dtype, 0 if initializer is None else initializer)
    return np.arange(len(values) if values.ndim else 0), values


def _first_value(name: str, shape: tuple[int, ...], dtype: DType, initializer: Any) -> Any:
    """The array that an `initializer` gives, checked and broadcast to `shape`."""
    if initializer is None:
        initializer = _glorot(shape) if len(shape) > 1 and dtype.kind == "f" else 0
    elif callable(initializer):
        initializer = initializer(shape, dtype)
    value = np.asarray(transfers.to_host(data_of(initializer)))
    if value.dtype.kind not in "biufc":
        raise TypeError(
            f"the initializer of {name!r} is a number, an array or a function of the shape and "
            f"the dtype, not {initializer!r:.60}"
        )
    if value.shape not in ((), shape):
        raise ValueError(
            f"{name!r} has the shape {list(shape)}, but its initializer gives {list(value.shape)}"
        )
    return np.array(np.broadcast_to(value, shape), dtype, order="C")


def _glorot(shape: tuple[int, ...]) -> Any:
    """Glorot-uniform values for a matrix or for filters of this shape."""
    limit = math.sqrt(6 / max(1, (shape[0] + shape[1]) * math.prod(shape[2:])))
    return (randomness.uniform(shape, np.float64) * 2 - 1) * limit
