"""`range` with bounds that are known only at run time."""

from __future__ import annotations

from typing import Any

from tostatic.kernels.index import Index, at_least, maximum, minimum
from tostatic.runtime import functions
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.values import Staged, from_index
from tostatic.translator.tracing.trace import current_trace

from .protocols import concretely, untensored, user_method


def to_index(value: Any) -> Index:
    """Convert `value` to an index expression, as `operator.index` does."""
    if method := user_method(value, "__index__"):
        return to_index(method())
    value = untensored(value)
    return functions.to_index(value) if isinstance(value, Staged) else range(value).stop


def unknowns_in(index: Index) -> frozenset[Variable]:
    """The data and loop variables that keep a size or position from being known while tracing."""
    trace = current_trace()
    return trace.evaluator.unknowns(trace.builder.index(index))


class StagedRange:
    """A `range` whose start, stop or step is a run-time value."""

    stands_for = range

    def __init__(self, first: Index, end: Index, stride: Index) -> None:
        self.first, self.end, self.stride = first, end, stride
        self.start, self.stop, self.step = map(from_index, (first, end, stride))

    def extent(self) -> Index:
        """Return the length, or a negative number for 0, which gives tighter item bounds."""
        sign = minimum(maximum(self.stride, -1), 1)
        if sign == -1:
            return (self.first - self.end - self.stride - 1) // -self.stride
        return (self.end - self.first + self.stride - sign) // self.stride

    def size(self) -> Any:
        return from_index(maximum(self.extent(), 0))

    def concrete(self, purpose: str) -> range:
        return range(*concretely((self.start, self.stop, self.step), purpose))


def make_range(*bounds: Any) -> range | StagedRange:
    """Evaluate `range(*bounds)`, which is a real range if every bound is a constant."""
    indices: list[Any] = [to_index(bound) for bound in bounds]
    if all(isinstance(index, int) for index in indices) or not 1 <= len(indices) <= 3:
        return range(*(index if isinstance(index, int) else 1 for index in indices))
    first, end, stride = (0, indices[0], 1) if len(indices) == 1 else (*indices, 1)[:3]
    if not (at_least(stride, 1) or at_least(-1, stride)):
        trace = current_trace()
        nonzero = trace.emit(
            elementwise.not_equal, trace.builder.index(stride), trace.builder.index(0)
        )
        trace.check(nonzero, Failure.with_message(ValueError, "range() arg 3 must not be zero"))
    return StagedRange(first, end, stride)
