"""Private arrays that hold one value for each lane, in the form that vector code reads best."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.builder import BOOL, Body, compute, load
from tostatic.kernels.index import Index
from tostatic.kernels.scalar import suffix


def lane_bytes(dtypes: Iterable[ir.DType]) -> int:
    """The width of a lane for code on these dtypes: 8 if any real part is that wide, else 4."""
    return max([4, *(dtype.itemsize // (2 if dtype.kind == "c" else 1) for dtype in dtypes)])


class LaneArray:
    """An array whose complex values are split into their parts, and whose bools fill a lane.

    An array of bytes would make a C compiler take 64 items at a time, and pack and unpack masks.
    """

    def __init__(self, dtype: ir.DType, length: int, lane_bytes: int) -> None:
        self.dtype = dtype
        if dtype.kind == "c":
            held = [np.dtype(f"f{dtype.itemsize // 2}")] * 2
        else:
            held = [np.dtype({"?": f"i{lane_bytes}", "e": "f4"}.get(dtype.char, dtype.str))]
        self.parts = [ir.Buffer("lanes", each, "private", (length,)) for each in held]

    def load(self, into: Body, lane: Index) -> ir.Local:
        parts = [load(into, part, lane) for part in self.parts]
        if self.dtype == parts[0].dtype:
            return parts[0]
        code = f"ts_make_{suffix(self.dtype)}({{0}}, {{1}})" if self.dtype.kind == "c" else "{0}"
        return compute("{0} != 0" if self.dtype == BOOL else code, self.dtype, *parts, into=into)

    def store(self, into: Body, lane: Index, value: ir.Operand) -> None:
        codes = {"c": ["{0}.re", "{0}.im"], "b": ["{0} ? -1 : 0"]}.get(self.dtype.kind, ["{0}"])
        for part, code in zip(self.parts, codes, strict=True):
            is_same = part.dtype == self.dtype
            held = value if is_same else compute(code, part.dtype, value, into=into)
            into.append(ir.Store(part, lane, held))
