"""Parameters whose gradient is a `SelectedRows`, for eager and traced code alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions, places, transfers
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.named_functions import HostOp
from tostatic.runtime.lod.tensor import data_of
from tostatic.runtime.staging.stage import active_stage
from tostatic.runtime.staging.values import Staged
from tostatic.runtime.tape.mode import mode
from tostatic.runtime.tape.recording import record
from tostatic.runtime.tensor import Parameter, Tensor

from . import ops
from .lookups import TableReference, id_vector
from .selected_rows import SelectedRows
from .table import Table


class SparseParameter(Parameter):
    """A dense matrix. Only the rows that were looked up get a gradient, which `_table` holds."""

    __slots__ = ("_handle", "_table")

    def __init__(self, data: Any, table: Table | None = None) -> None:
        super().__init__(data)
        height, width = self._data.shape
        self._table = Table(width, self._data.dtype, height=height) if table is None else table
        self._handle: Any = self._table.handle

    @property
    def grad(self) -> Any:
        """A `SelectedRows`, or None."""
        if active_stage() is not None:
            raise TranslationError(
                "a sparse gradient cannot be read in compiled code", "read it after the call"
            )
        self._merge_gradients()
        gradient = self._table.gradient
        return None if gradient is None else SelectedRows._of(gradient)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if not isinstance(gradient, SelectedRows | None):
            raise TypeError(f"a sparse gradient is a SelectedRows or None, not {type(gradient)}")
        reference = self._reference()
        if gradient is not None and (gradient._table.width, gradient.dtype) != reference[1:]:
            raise ValueError(f"{gradient} is no gradient for rows of {self._data.shape[1]} items")
        _DENSE_GRADIENT.__set__(self, None)
        reference.clear_gradient()
        if gradient is not None:
            reference.add_gradient(gradient.rows(), gradient._table.values())

    def _merge_gradients(self) -> None:
        """A matrix that is also used whole, as with tied weights, has a dense gradient too."""
        dense = _DENSE_GRADIENT.__get__(self)
        if dense is not None:
            _DENSE_GRADIENT.__set__(self, None)
            if self._data.shape[0]:
                ids = np.arange(self._data.shape[0])
                self._reference().add_gradient(ids, dense._data)

    def _take(self, real: SparseParameter, take: Callable[[str], Any]) -> None:
        self._handle = take("_handle")

    def _reference(self) -> TableReference:
        if active_stage() is not None and not isinstance(self._handle, Staged):
            raise TranslationError(
                "a Program cannot take in this layer's sparse weight",
                "make the layer outside the compiled function, and under `program_guard` call it "
                "by way of `ProgramTranslator().get_func`",
            )
        return TableReference(self._handle, int(self._data.shape[1]), self._data.dtype)

    def _rows(self, ids: Any, padding_idx: int | None = None) -> Tensor:
        """The rows of these ids, which may have any shape, as a matrix."""
        vector = self._placed(id_vector(ids, self._reference()))
        rows = self.detach()[vector]
        if getattr(active_stage(), "exporting", False):
            return self[vector]  # type: ignore[no-any-return]
        if self.stop_gradient or not mode.recording:
            return rows  # type: ignore[no-any-return]
        skipping = {"padding_idx": padding_idx, "is_test": False}
        return self._through(ops.collect_gradient, vector, rows._data, **skipping)

    def _store(self, ids: Any, rows: Any) -> None:
        """For an optimizer. The ids are distinct."""
        self.detach()[self._placed(ids)] = rows

    def _placed(self, array: Any) -> Any:
        if isinstance(array, Staged):
            return array
        return places.moved_to(data_of(array), self.place)

    def _through(self, op: HostOp, ids: Any, *others: Any, **settings: Any) -> Tensor:
        """The result of an op on the table, whose gradient goes to the table."""
        reference = self._reference()
        handle, settings = reference.handle, {**reference.row, **settings}
        if isinstance(handle, Staged):
            if mode.recording and not getattr(active_stage(), "exporting", False):
                # A sum of nothing makes the op depend on this leaf, and so be differentiated.
                handle = functions.as_array(handle + self[:0].sum()._data)
            return Tensor._wrap(ops.call(op, handle, ids, *others, **settings)[0])
        ids, place, table = ids.copy(), self.place, self._table

        def backward(cotangent: Any) -> list[None]:
            kept = {name: settings[name] for name in ops.add_gradient.settings}
            with places.on(place):
                ops.call(ops.add_gradient, table.handle, cotangent, ids, **kept)
            return [None]

        with places.on(place):
            return record(ops.call(op, handle, ids, *others, **settings)[0], [self], backward)

    def _move(self, place: places.CPUPlace | places.CUDAPlace) -> None:
        if place != self.place:
            for table in (self._table, self._table.gradient):
                if table is not None:
                    table.move(on_device=False)
                    with places.on(place):
                        table.move(isinstance(place, places.CUDAPlace))
        super()._move(place)

    def __reduce__(self) -> tuple[Any, ...]:
        stored = SelectedRows._of(self._table)
        return _restore, (type(self), self._untracked(), stored, self.stop_gradient)


class TableParameter(SparseParameter):
    """A sparse table. As an array it has no rows, and only tells their dtype, width and place."""

    __slots__ = ()

    @staticmethod
    def empty(width: int, dtype: DType) -> TableParameter:
        return TableParameter(np.zeros((0, width), dtype))

    def _rows(self, ids: Any, padding_idx: int | None = None, **settings: Any) -> Tensor:
        """By default, a new row is all zeros."""
        defaults = {"min": 0.0, "max": 0.0, "seed": 0, "is_test": False}
        vector = self._placed(id_vector(ids, self._reference()))
        return self._through(ops.look_up, vector, padding_idx=padding_idx, **defaults | settings)

    def _store(self, ids: Any, rows: Any) -> None:
        self._reference().store(ids, data_of(rows))

    def _state(self) -> SelectedRows:
        return SelectedRows._of(self._table)

    def _load_state(self, value: Any) -> None:
        if not isinstance(value, SelectedRows):
            raise TypeError(f"the state of a sparse table is a SelectedRows, not {type(value)}")
        table = self._table
        if value._table.width != table.width:
            raise ValueError(f"{value} does not fit a table whose rows have {table.width} items")
        copy = SelectedRows(value.rows(), value.numpy().astype(table.dtype))._table
        with table.lock, places.on(self.place):
            copy.move(transfers.is_on_device(self._data))
            table.index, table.rows = copy.index, copy.rows

    set_value = _load_state

    def numpy(self) -> Any:
        """A copy of the rows that are stored, in the order in which their ids first appeared."""
        return self._state().numpy()

    def __repr__(self) -> str:
        return f"Parameter({self._state() if hasattr(self, '_table') else 'a sparse table'})"


_DENSE_GRADIENT: Any = vars(Tensor)["grad"]


def _restore(kind: type[SparseParameter], data: Any, stored: SelectedRows, stops: bool) -> Any:
    parameter = kind(data, stored._table)
    parameter.stop_gradient = stops
    return parameter
