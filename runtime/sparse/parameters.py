"""Parameters whose gradient is a `SelectedRows`, for eager and traced code alike."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base import places, transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.checks import require
from tostatic.runtime.ir.named_functions import HostOp
from tostatic.runtime.staging.context import active_context, current_context
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.values import Staged
from tostatic.runtime.tensor.lod_tensor import data_of
from tostatic.runtime.tensor.parameter import Parameter
from tostatic.runtime.tensor.tape.recording import record
from tostatic.runtime.tensor.tensor import Tensor, apply, staged_tape

from . import ops
from .references import TableReference, id_vector, lookup_settings
from .selected_rows import SelectedRows, require_same_rows
from .table import Table


class SparseParameter(Parameter):
    """A dense matrix whose gradient is sparse: `_table` holds it for the rows that were read."""

    __slots__ = ("_handle", "_table")
    _is_table = False

    def __init__(self, data: Any, table: Table | None = None) -> None:
        if (context := active_context()) is not None and not context.is_by_hand:
            raise TranslationError(
                "a layer with a sparse weight cannot be made in compiled code",
                "make it before the call",
            )
        super().__init__(data)
        height, width = self._data.shape
        self._table = Table(width, self._data.dtype, height=height) if table is None else table
        self._handle: Any = self._table.handle[()]
        """The table's handle: a scalar, so that it has no device to agree with that of the rows."""

    @property
    def _rows_by_id(self) -> Any:
        """The array by which an exporting trace finds the table and copies it to the Scope."""
        return self._table.handle

    @property
    def grad(self) -> Any:
        """The gradient as a `SelectedRows`, or None."""
        if active_context() is not None:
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

    def _may_have_grad(self) -> bool:
        return active_context() is not None or self.grad is not None

    def _merge_gradients(self) -> None:
        """Moves a dense gradient, as from tied weights that use the whole matrix, to the table."""
        dense = _DENSE_GRADIENT.__get__(self)
        if dense is not None:
            _DENSE_GRADIENT.__set__(self, None)
            if not self._is_table:
                ids = apply(np.arange, self.shape[0])._data
                with self._at_place():
                    self._reference().add_gradient(ids, dense._data)

    def _take(self, real: SparseParameter, take: Callable[[str], Any]) -> None:
        """Sets up this stand-in for `real` in a trace. `take(name)` stages an attribute."""
        self._handle = take("_rows_by_id" if _is_exporting() else "_handle")
        if _is_exporting():
            self._handle.storage.external.trainable = self._is_table and real._is_tracked()
        else:
            self._handle = functions.as_array(self._handle)

    def _reference(self) -> TableReference:
        handle = self._handle
        if active_context() is not None and not isinstance(handle, Staged):
            handle = staged_tape().canonical(self)._handle
        return TableReference(handle, int(self._data.shape[1]), self._data.dtype)

    def _rows(self, ids: Any, padding_idx: int | None) -> Any:
        """The rows of a vector of ids, which `checked_ids` gave."""
        with _tracing(ids):
            if _is_exporting():
                # A plain gather, which any runtime has.
                return self[ids]
            rows = self.detach()[ids]
            if not mode.recording or self.stop_gradient:
                return rows
            skipping = {"padding_idx": padding_idx, "is_test": False}
            return self._through(ops.collect_gradient, ids, rows._data, **skipping)

    # The interface for optimizers, in which ids are distinct.

    def _gradient(self) -> tuple[Any, Tensor]:
        if _is_exporting() and not self._is_table:
            raise TranslationError(
                "a Program that is handed out cannot update an `Embedding(sparse=True)`",
                "use `sparse=False`, or a `SparseEmbedding`",
            )
        self._merge_gradients()
        with self._at_place():
            ids, rows = self._reference().gradient(self._placed(np.zeros(0, np.int64)))
        return ids, Tensor._wrap(rows)

    def _load(self, ids: Any) -> Any:
        return self.detach()[ids]

    def _store(self, ids: Any, rows: Any) -> None:
        self.detach()[ids] = rows

    def _at_place(self) -> contextlib.AbstractContextManager[Any]:
        """Makes this parameter's device the current one, except while tracing."""
        return places.on(None if active_context() else self.place)

    def _placed(self, array: Any) -> Any:
        return array if active_context() else places.moved_to(array, self.place)

    def _through(self, op: HostOp, ids: Any, *others: Any, **settings: Any) -> Tensor:
        """Runs a table op, and records that its gradient goes to the table."""
        reference = self._reference()
        handle, settings = reference.handle, {**reference.row, **settings}
        if isinstance(handle, Staged):
            (rows,) = ops.call(op, self._tracked(handle), ids, *others, **settings)
            return Tensor._wrap(rows if mode.recording else staged_tape().untracked(rows))
        ids, place, table = ids.copy(), self.place, self._table

        def backward(cotangent: Any) -> list[None]:
            kept = {name: settings[name] for name in ops.add_gradient.settings}
            with places.on(place):
                ops.call(ops.add_gradient, table.handle, cotangent, ids, **kept)
            return [None]

        with places.on(place):
            return record(ops.call(op, handle, ids, *others, **settings)[0], [self], backward)

    def _tracked(self, handle: Any) -> Any:
        """The handle, made to depend on this leaf, so that the ops on it are differentiated."""
        tape = staged_tape()
        source = tape.sources.get(tape.canonical(self)._data.storage)
        if source is None or not mode.recording:
            return handle
        if _is_exporting():
            # Saved ops must take the table itself, and nothing outside asks for this gradient.
            tape.versions[handle.read()] = source
            return handle
        return functions.as_array(handle + self[:0].sum()._data)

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
    """A sparse table as a Parameter. Its array is empty, and gives the dtype, width and place."""

    __slots__ = ()

    _is_table = True

    def _rows(self, ids: Any, **settings: Any) -> Tensor:  # type: ignore[override]
        """The rows of ids of any shape, as a matrix. The settings are those of a lookup."""
        low, high, seed = (settings[name] for name in ("min", "max", "seed"))
        settings = lookup_settings(low, high, seed, settings["padding_idx"], settings["is_test"])
        with _tracing(ids) as staged:
            return self._through(ops.look_up, self._placed(id_vector(ids, staged)), **settings)

    def _load(self, ids: Any) -> Tensor:
        with self._at_place():
            return Tensor._wrap(self._reference().rows(ids))

    def _store(self, ids: Any, rows: Any) -> None:
        with self._at_place():
            self._reference().store(ids, data_of(rows))

    def _descend(self, learning_rate: Any) -> None:
        with self._at_place():
            self._reference().descend(learning_rate)

    def _state(self) -> SelectedRows:
        return SelectedRows._of(self._table)

    def _load_state(self, value: Any) -> None:
        require_same_rows(value, self._state(), "the state of this table")
        table = self._table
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
"""The `grad` property of plain Tensors, which `SparseParameter` overrides."""


def _restore(kind: type[SparseParameter], data: Any, stored: SelectedRows, stops: bool) -> Any:
    parameter = kind(data, stored._table)
    parameter.stop_gradient = stops
    return parameter


def _is_exporting() -> bool:
    """Whether the Program being traced will be handed to the user or saved."""
    return bool(getattr(active_context(), "exporting", False))


@contextlib.contextmanager
def _tracing(ids: Any) -> Iterator[bool]:
    """Activates the staging context if `ids` need one, and yields whether it did.

    A variable of the default Program needs it even with no `program_guard`.
    """
    if active_context() is None and not isinstance(data_of(ids), Staged):
        yield False
        return
    with current_context().active():
        yield True


def checked_ids(ids: Any, matrix: Tensor) -> Any:
    """The ids as an int64 vector at the place of `matrix`, checked to be among its rows."""
    message = "an Embedding has the ids 0 to {}, but is given {}"
    with _tracing(ids) as staged:
        vector, height = id_vector(ids, staged), matrix.shape[0]
        if staged:
            lowest, highest = vector.min(initial=0), vector.max(initial=-1)
            require(lowest >= 0, IndexError, message, height - 1, lowest)
            require(highest < height, IndexError, message, height - 1, highest)
            return vector
    for extreme in (int(vector.min()), int(vector.max())) if vector.size else ():
        if not 0 <= extreme < height:
            raise IndexError(message.format(height - 1, extreme))
    return places.moved_to(vector, matrix.place)
