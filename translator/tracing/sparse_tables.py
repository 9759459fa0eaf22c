"""The stand-in for one of the caller's sparse tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.sparse.references import TableReference
from tostatic.runtime.sparse.selected_rows import SelectedRows

from .guards import Source

if TYPE_CHECKING:
    from .trace import Trace


class TracedTable:
    """The stand-in for a `SelectedRows`, in which compiled code can only look rows up."""

    def __init__(self, trace: Trace, real: SelectedRows, source: Source) -> None:
        if trace.exporting and not trace.started:
            raise TranslationError(
                f"`{source.path}` is a table, which a Program that is handed out cannot be fed",
                "let the function capture the table, or use a `nn.SparseEmbedding`",
            )
        table = trace.guards.source(f"{source}._table", source.path)
        width, dtype = real._table.width, real.dtype
        trace.guards.require(
            f"{table}.width == {width} and {table}.dtype == {trace.guards.constant(dtype)}",
            f"the rows of {source.shown} are {dtype}[{width}]",
        )
        # An exported Program keeps the handle as an array. Otherwise it is a number, on no device.
        handle, read = (real._table.handle, "") if trace.exporting else (real._handle, "[()]")
        taken = trace.captures.take(
            handle, trace.guards.source(f"{table}.handle{read}", source.path)
        )
        self._taken = TableReference(functions.as_array(taken), width, dtype)

    def _reference(self) -> TableReference:
        return self._taken

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise TranslationError(
            "compiled code reads a SelectedRows only through `lookup_sparse_table`",
            "do this before or after the call",
        )

    __len__ = rows = height = numpy = get_tensor = to_dense = _to_arrays = _refuse
