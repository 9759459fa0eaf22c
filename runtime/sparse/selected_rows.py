"""`SelectedRows`: the public class of sparse tables and sparse gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tostatic.runtime.base import transfers
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of

from .id_index import Integers
from .table import Table


class SelectedRows:
    """Some rows of a matrix that is too large to hold: `values[k]` is the row with id `rows[k]`.

    The values are copied, and those of a repeated id are summed. `height` is the number of rows of
    the whole matrix, where that has a meaning: ids need not stay below it.
    """

    __module__ = "tostatic.static"  # the stable path, which pickles record
    __slots__ = ("_table",)

    def __init__(self, rows: Any, values: Any, height: int = 0) -> None:
        ids = as_ids(rows, "`rows`")
        values = data_of(LoDTensor(values).values)
        if values.ndim != 2 or len(values) != len(ids) or not values.shape[1]:
            raise ValueError(
                f"`values` has one row for each of the {len(ids)} ids, and at least one column, "
                f"but its shape is {values.shape}"
            )
        if values.dtype.kind != "f":
            raise TypeError(f"a sparse table holds floats, not {values.dtype}: use `astype`")
        if not isinstance(height, int | np.integer) or height < 0:
            raise ValueError(f"`height` is an int of at least 0, not {height!r}")
        self._table = table_of(ids, values if values.flags.c_contiguous else values.copy())
        self._table.height = int(height)

    @staticmethod
    def _of(table: Table) -> SelectedRows:
        made = object.__new__(SelectedRows)
        made._table = table
        return made

    @property
    def _handle(self) -> np.float64:
        """The scalar that a compiled Program takes in place of the table."""
        return np.float64(self._table.handle)

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self._table.dtype

    def __len__(self) -> int:
        return len(self._table)

    def rows(self) -> Integers:
        """The ids, in the order in which they first appeared."""
        return self._table.index.ids.copy()

    def height(self) -> int:
        """The number of rows that was declared. It does not limit the ids."""
        return self._table.height

    def get_tensor(self) -> LoDTensor:
        """The values, in the order of `rows()`. It shares their memory until the table grows."""
        return LoDTensor(self._table.values())

    def numpy(self) -> Any:
        """A copy of the values on the host, in the order of `rows()`."""
        values = self._table.values()
        return values.get() if transfers.is_on_device(values) else values.copy()

    def to_dense(self) -> Any:
        """The whole matrix on the host, with zeros in the other rows."""
        ids, height = self._table.index.ids, self._table.height
        outside = ids[(ids < 0) | (ids >= height)]
        if len(outside):
            raise ValueError(
                f"the id {outside[0]} is no row of a dense matrix of height {height}: "
                "use `rows()` and `numpy()`"
            )
        dense = np.zeros((height, self._table.width), self.dtype)
        dense[ids] = transfers.to_host(self._table.values())
        return dense

    def _to_arrays(self) -> dict[str, Any]:
        """The whole state as host arrays, for saving. The keys are part of saved files."""
        with self._table.lock:
            return {"ids": self.rows(), "values": self.numpy(), "height": np.array([self.height()])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> SelectedRows:
        """The inverse of `_to_arrays`. It is internal, but pickles record this name."""
        try:
            (height,) = arrays["height"]
            made = cls(arrays["ids"], arrays["values"], height)
        except (KeyError, TypeError) as error:
            raise ValueError(f"these are not the arrays of a sparse table: {error}") from None
        if len(made) != len(arrays["ids"]):
            raise ValueError("these are not the arrays of a sparse table: an id is repeated")
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return SelectedRows.from_arrays, (self._to_arrays(),)

    def __repr__(self) -> str:
        row = f"{self.dtype}[{self._table.width}]"
        return f"SelectedRows({len(self)} rows of {row}, height={self.height()})"


def table_of(ids: Integers, values: Any) -> Table:
    """A table with a copy of the values. Distinct ids, the usual case, need no kernel."""
    if not transfers.is_on_device(values):
        table = Table(values.shape[1], values.dtype, len(ids))
        table.index.insert(ids)
        if len(table) == len(ids):
            table.rows[1:] = values
            return table
    return Table.summing(ids, values)


def as_ids(ids: Any, name: str) -> Integers:
    """Ids of any shape and place, as a C-contiguous int64 vector on the host."""
    array = np.asarray(transfers.to_host(data_of(ids)))
    if array.size:
        require_id_dtype(array.dtype, name)
    return np.ascontiguousarray(array.reshape(-1), np.int64)


def require_id_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "iu" or dtype == np.uint64:
        fix = "use `.view('int64')`" if dtype == np.uint64 else "make them int64"
        raise TypeError(f"ids are integers that fit int64, but {name} is {dtype}: {fix}")


def require_same_rows(given: Any, own: SelectedRows, name: str) -> None:
    """Raises unless `given` is a SelectedRows whose rows are as wide as those of `own`."""
    if not isinstance(given, SelectedRows):
        raise TypeError(f"{name} is a SelectedRows, not a {type(given).__name__}")
    if given._table.width != own._table.width:
        raise ValueError(f"{name} has rows of {own._table.width} items, unlike {given}")
