"""Validates feeds and Scope values against a Program's inputs, and makes feeds from rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base import exchange, transfers
from tostatic.runtime.base.places import CPUPlace, CUDAPlace, require_place
from tostatic.runtime.ir.program import Block, Variable, variables_in
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.staging.values import Staged
from tostatic.runtime.tensor.lod_tensor import (
    LoDTensor,
    create_lod_tensor,
    data_of,
    require_matching,
)
from tostatic.runtime.tensor.tensor import Tensor

from .building import current_main
from .descriptions import undescribed
from .scope import Scope
from .variables import resolve


def named_inputs(block: Block) -> list[Variable]:
    """The inputs that are fed or found in a Scope. Sizes and offsets follow from those."""
    implied = variables_in([size for variable in block.parameters for size in variable.shape])
    implied.update(level for variable in block.parameters for level in variable.lod)
    return [variable for variable in block.parameters if variable not in implied]


def _described(variable: Variable) -> str:
    sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in variable.shape)
    return (
        f"{variable.dtype}[{sizes}]" if variable.table is None else f"a table of {variable.table}"
    )


def require_feedable(block: Block, feed: Mapping[str, Any]) -> None:
    """Raises `ValueError` for a name in `feed` that is no input, or is persistable."""
    inputs = {variable.name: variable for variable in named_inputs(block)}
    for name in feed:
        variable = inputs.get(name) or block.declared.get(name)
        if variable is None:
            fed = [
                each for each in inputs if not (inputs[each].persistable or inputs[each].supplier)
            ]
            raise ValueError(f"cannot feed {name!r}: the Program's inputs are {fed}")
        if variable.persistable:
            raise ValueError(f"cannot feed {name!r}, which is persistable: set `scope[{name!r}]`")


def given_for(variable: Variable, feed: Mapping[str, Any], scope: Scope) -> Any:
    """The value of an input: from the feed, from the Scope, or from its `supplier`."""
    source: Mapping[str, Any] = scope if variable.persistable else feed
    if variable.name not in source:
        if variable.supplier is not None:
            return variable.supplier()
        fix = "run the startup Program first" if variable.persistable else "add it to `feed`"
        raise ValueError(f"{variable.name!r} ({_described(variable)}) has no value: {fix}")
    given = source[variable.name]
    return given if isinstance(given, Tensor | LoDTensor) else exchange.as_native(given)


def checked(variable: Variable, given: Any) -> dict[Variable, Any]:
    """Validates an input's value. Gives the arrays for it and its offsets, or a table's handle."""
    name = variable.name
    if variable.table is not None:
        return {variable: _handle(variable, given)}
    offsets = given._offsets if isinstance(given, LoDTensor) else ()
    if len(offsets) != len(variable.lod):
        fix = "feed it a LoDTensor from `create_lod_tensor` or a `DataFeeder`"
        raise ValueError(
            f"{name!r} has lod_level={len(variable.lod)}, but what it is fed has {len(offsets)}: "
            + (f"declare it with lod_level={len(offsets)}" if offsets else fix)
        )
    array = _array(variable, data_of(given.values if isinstance(given, LoDTensor) else given))
    if offsets:
        require_matching(given, repr(name))
    return {variable: array, **dict(zip(variable.lod, offsets, strict=True))}


def _handle(variable: Variable, given: Any) -> Any:
    assert variable.table is not None
    wanted = (variable.table.dtype, variable.table.shape[1])
    if not isinstance(given, SelectedRows) or (given.dtype, given._table.width) != wanted:
        found = given if isinstance(given, SelectedRows) else f"a {type(given).__name__}"
        raise TypeError(
            f"{variable.name!r} is {_described(variable)}, but the Scope holds {found}: "
            "run this Program's startup Program, or use another Scope"
        )
    return given._handle


def _array(variable: Variable, value: Any) -> Any:
    """A fed or stored value as an array, checked against the dtype and shape of `variable`."""
    start = f"{variable.name!r} is {_described(variable)}, but "
    start += "the Scope holds" if variable.persistable else "it is fed"
    if not (isinstance(value, np.ndarray | np.generic) or transfers.is_on_device(value)):
        value = _from_python(value, variable, start)
    if value.dtype != variable.dtype:
        raise TypeError(f"{start} {value.dtype}: use `.astype('{variable.dtype}')`")
    if variable.persistable and not value.shape and variable.shape == (1,):
        value = value.reshape(1)
    if len(value.shape) != variable.ndim or any(
        isinstance(wanted, int) and wanted != size
        for wanted, size in zip(variable.shape, value.shape, strict=True)
    ):
        raise ValueError(
            f"{start} the shape {list(value.shape)}: reshape it, or declare None for a size "
            "that varies"
        )
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _from_python(value: Any, variable: Variable, start: str) -> Any:
    """Numbers or lists as an array of the variable's dtype. `start` begins an error message."""
    if isinstance(value, Staged | SelectedRows):
        raise TypeError(f"{start} {value!r}: give it an array")
    try:
        natural = np.asarray(value)
    except ValueError:
        raise ValueError(f"{start} lists of different lengths: check its `lod_level`") from None
    if natural.dtype.kind in "iu" and variable.dtype.kind in "iu":
        array = natural.astype(variable.dtype)
        if (array != natural).any():
            raise ValueError(f"{start} numbers that do not fit: declare a wider dtype")
        return array
    if natural.size and not np.can_cast(natural.dtype, variable.dtype, "same_kind"):
        raise TypeError(f"{start} {natural.dtype} items: convert them, or declare another dtype")
    return natural.astype(variable.dtype)


class DataFeeder:
    """Turns a batch of rows, each with one item for each variable of `feed_list`, into a feed."""

    def __init__(self, feed_list: Sequence[Any], place: CPUPlace | CUDAPlace | None = None) -> None:
        require_place(place)
        self._place = place
        self._variables = [_input_for(each) for each in feed_list]

    def feed(self, rows: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """The feed for a batch of rows, as a dict by name.

        For a variable with a `lod_level`, an item is a list that is nested that many levels deep.
        """
        batch = list(rows)
        names = [variable.name for variable in self._variables]
        for number, row in enumerate(batch):
            if not hasattr(row, "__len__") or len(row) != len(names):
                raise ValueError(
                    f"row {number} is {row!r:.60}: give a tuple with one item for each of {names}"
                )
        return {
            variable.name: self._column(variable, [row[position] for row in batch])
            for position, variable in enumerate(self._variables)
        }

    def _column(self, variable: Variable, items: list[Any]) -> LoDTensor:
        """Joins one variable's items from all the rows of a batch."""
        start = f"{variable.name!r} is {_described(variable)}, but it is fed"
        lengths = []
        for _ in variable.lod:
            try:
                lengths.append([len(sequence) for sequence in items])
            except TypeError:
                raise ValueError(
                    f"{variable.name!r} has lod_level={len(variable.lod)}, so each of its items "
                    "is a list nested that deep: wrap a lone value in a list"
                ) from None
            items = [item for sequence in items for item in sequence]
        array = _from_python(items, variable, start)
        row = variable.shape[1:]
        if all(isinstance(size, int) for size in row) and variable.shape:
            shape: Any = (len(items), *row)
            array = array.reshape(shape) if array.size == np.prod(shape) else array
        return create_lod_tensor(_array(variable, array), lengths, self._place)


def _input_for(given: Any) -> Variable:
    """The Program's input that an item of `feed_list` stands for."""
    variable = undescribed(given)
    if not isinstance(variable, Variable):
        program = given.context.builder.program if isinstance(given, Staged) else current_main()
        array = resolve(program, given, "an item of `feed_list`")
        variable = array.storage.external if isinstance(array, Staged) and array.ndim else None
        variable = variable or program.global_block().defined[array.name]
    if variable.producer is not None or variable.persistable:
        raise ValueError(f"{variable.name!r} cannot be fed: list the variables that `data` gave")
    found: Variable = variable
    return found
