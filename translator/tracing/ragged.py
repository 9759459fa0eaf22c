"""Takes the caller's LoDTensors into a trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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
    guards.require(f"len({source}._offsets) == {levels}", f"{source.shown} has {levels} levels")

    def take(value: Any, expression: str, path: str, shape: Any) -> Any:
        captures.specs.setdefault(path, InputSpec(shape, value.dtype))
        return captures.take(value, guards.source(f"{source}.{expression}", path))

    offsets = [
        take(level, f"_offsets[{number}]", f"{source.path}.lod[{number}]", [None])
        for number, level in enumerate(real._offsets)
    ]
    return LoDTensor._of(take(real.values, "_values", source.path, shape), offsets)
