"""Takes the caller's LoDTensors and sparse tables into a trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.sparse.references import TableReference
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.staging.values import Array
from tostatic.runtime.static.inputs import add_input, input_array
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of, require_matching
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.input_spec import InputSpec

from .guards import Source

if TYPE_CHECKING:
    from .trace import Trace


def take_ragged(trace: Trace, real: LoDTensor, source: Source) -> LoDTensor:
    """Capture a LoDTensor. Its numbers of rows and of sequences are always run-time sizes."""
    data, captures, guards = data_of(real.values), trace.captures, trace.guards
    shape = (None, *data.shape[1:]) if real._offsets else data.shape
    if trace.exporting and not trace.started:
        name = getattr(captures.specs.get(source.path), "name", None) or source.path
        variable = add_input(trace, name, shape, data.dtype, len(real._offsets))
        array = input_array(variable)
        values = Tensor._wrap(array) if isinstance(real.values, Tensor) else array
        return LoDTensor._of(values, [*map(Array.new, variable.lod)])
    require_matching(real, f"`{source.path}`")
    levels = len(real._offsets)
    guards.require(f"len({source}._offsets) == {levels}", f"{source.path} has {levels} levels")

    def take(value: Any, expression: str, path: str, shape: Any) -> Any:
        captures.specs.setdefault(path, InputSpec(shape, value.dtype))
        return captures.take(value, guards.source(f"{source}.{expression}", path))

    offsets = [
        take(level, f"_offsets[{number}]", f"{source.path}.lod[{number}]", [None])
        for number, level in enumerate(real._offsets)
    ]
    return LoDTensor._of(take(real.values, "_values", source.path, shape), offsets)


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
            f"the rows of {source.path} are {dtype}[{width}]",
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
