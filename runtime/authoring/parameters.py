"""`create_parameter`: a persistable variable, and its first value in the startup Program."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import randomness, transfers
from tostatic.runtime.ir.program import Program, VarType
from tostatic.runtime.lod.tensor import data_of
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.staging.stage import no_stage

from .inputs import initialize, parse_dtype, parse_shape, require_uninitialized
from .programs import program_in_progress, stage_of
from .variables import create_var, free_name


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
    program: Program, shape: Any, dtype: Any, name: Any, initializer: Any, type: VarType
) -> Any:
    stage, name = stage_of(program), free_name(program, name, "parameter")
    sizes: Any = parse_shape(shape, name)
    dtype = parse_dtype(dtype, name)
    if None in sizes:
        raise ValueError(f"the parameter {name!r} needs a size for every axis, not {shape}")
    require_uninitialized(stage.startup, name)
    contents: tuple[Any, ...]
    with no_stage():
        if type is not VarType.SELECTED_ROWS:
            contents = (_first_value(name, sizes, dtype, initializer),)
        elif isinstance(initializer, SelectedRows):
            rows = (len(initializer), *sizes[1:])
            contents = initializer.rows(), _first_value(name, rows, dtype, initializer.numpy())
        else:
            rows = (0, *sizes[1:]) if initializer is None else sizes
            values = _first_value(name, rows, dtype, 0 if initializer is None else initializer)
            contents = np.arange(len(values) if values.ndim else 0), values
    parameter = create_var(program, name, sizes, dtype, 0, True, type)
    if type is not VarType.SELECTED_ROWS:
        parameter._become_input()
    variable = program.global_block().defined[name]
    variable.trainable = dtype.kind == "f"
    initialize(stage.startup, variable, *contents)
    return parameter


def _first_value(name: str, shape: tuple[int, ...], dtype: DType, initializer: Any) -> Any:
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
    limit = math.sqrt(6 / max(1, (shape[0] + shape[1]) * math.prod(shape[2:])))
    return (randomness.uniform(shape, np.float64) * 2 - 1) * limit
