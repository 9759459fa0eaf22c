"""Connects the Tensors of a trace to those of the caller."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tostatic.runtime.tensor import Tensor
from tostatic.translator.tracing.guards import Source

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace


class TracedTape:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace


def take_tensor(trace: Trace, real: Tensor, source: Source) -> Tensor:
    """The Tensor that stands for one of the caller's."""
    data = trace.guards.source(f"{source}._data", source.path)
    return Tensor._wrap(trace.outside.take(real._data, data))
