"""Vector alignment: runs the rows of a stencil as whole vectors, whose stores are aligned.

The rows of a stencil start and end in the middle of a cache line. As a plain loop, each vector
store would straddle two lines, and the last items would be left to scalar code.

    for j < n: out[j] = f(j)    ->    for j in the first vector and the last: out[j] = f(j)
                                      for j in the aligned vectors: out[j] = f(j)

Some items are computed twice, with the same result. If the loop reads what it overwrites, the ends
wait in private buffers until the aligned vectors have been stored.
"""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels.analysis import accesses_in, defined_in
from tostatic.kernels.builder import INT64, Body, compute, if_positive, let, load, new_axis
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, stride_of, substitute, symbols_in
from tostatic.kernels.ir import (
    Address,
    Apply,
    Buffer,
    IndexValue,
    Let,
    Load,
    Local,
    Loop,
    Statement,
    Store,
)
from tostatic.kernels.transforms import bind

from .traversal import along_last_axis

_FEWEST_ALIGNED_VECTORS = 10
"""The length of the shortest row that is aligned, in vectors. Aligning costs one more."""
_MOST_STORES = 4
_COSTLIEST_FUNCTION = 16
"""The highest cost of a scalar function in a row. With more, the stores' time does not matter."""


def align_stencil_rows(loop: Loop) -> list[Statement]:
    """Replaces the innermost axis of a stencil by loops over whole vectors."""
    return along_last_axis(loop, _in_whole_vectors) if _is_plain_stencil(loop) else [loop]


def _is_plain_stencil(loop: Loop) -> bool:
    """Whether a loop reads neighbouring items, and is straight code that will be vectorised."""
    if loop.reductions or loop.accumulators:
        return False
    stored: list[Buffer] = []
    loads: set[Load] = set()
    for statement in loop.body:
        match statement:
            case Store(buffer):
                stored.append(buffer)
            case Let(_, Load(buffer) as read, False) if buffer not in stored:
                loads.add(read)
            case Let(_, Load()):
                return False
            case Let(target, value, False) if target.dtype.char not in "eFD":
                if isinstance(value, Apply) and value.function.cost > _COSTLIEST_FUNCTION:
                    return False
            case _:
                return False
    counter, computed = loop.axes[-1].counter, defined_in(loop.body)
    for access in accesses_in(loop.body):
        allowed = (1,) if isinstance(access, Store) else (0, 1)
        if stride_of(access.offset, counter) not in allowed or access.buffer.dtype.char in "eFD":
            return False
        if not computed.isdisjoint(symbols_in([access.offset])):
            return False
    streamed = [x.buffer for x in loads if counter in symbols_in([x.offset])]
    return 0 < len(stored) <= _MOST_STORES and len(set(streamed)) < len(streamed)


def _lanes_of(row: Loop) -> int:
    """The items in one vector. A C compiler goes by the narrowest type in the loop."""
    dtypes = [access.buffer.dtype for access in accesses_in(row.body)]
    dtypes += [x.dtype for x in defined_in(row.body) if x.dtype.kind != "b"]
    return CPU.vector_bytes // min(dtype.itemsize for dtype in dtypes)


def _in_whole_vectors(row: Loop) -> list[Statement]:
    """Replaces a row by a loop over its whole vectors, and one over the vectors at its ends."""
    (axis,), lanes = row.axes, _lanes_of(row)
    length = axis.extent
    if at_least(lanes, length):
        return [row]
    is_aligned = not isinstance(length, int) or length >= _FEWEST_ALIGNED_VECTORS * lanes
    if not is_aligned and length % lanes == 0:
        return [row]
    body = Body()
    first = _first_aligned(row, lanes, body) if is_aligned else 0
    middle = _part(row, first, lanes * ((length - first) // lanes))
    ends = [new_axis(2)] if is_aligned else []
    start = (ends[0].counter if ends else 1) * (length - lanes)
    edge = replace(_part(row, start, lanes), stays_rolled=True)

    def at_ends(statements: Body) -> Loop:
        return Loop(ends, [replace(edge, body=statements)], ordered=True, stays_rolled=True)

    stores = [x for x in edge.body if isinstance(x, Store)]
    read = {x.buffer for x in accesses_in(edge.body) if isinstance(x, Load)}
    if read.isdisjoint(store.buffer for store in stores):
        body += [at_ends(edge.body), middle]
    else:
        place = edge.axes[0].counter + (lanes * ends[0].counter if ends else 0)
        held = {x: Buffer("ends", x.buffer.dtype, "private", (2 * lanes,)) for x in stores}
        early = [Store(held[x], place, x.value) if isinstance(x, Store) else x for x in edge.body]
        late = Body()
        for store, buffer in held.items():
            late.append(replace(store, value=load(late, buffer, place)))
        parts: Body = [at_ends(early), middle, bind(at_ends(late), {})]
        body.append(Loop([], parts, private=[*held.values()]))
    if at_least(length, lanes):
        return body
    return if_positive(length - lanes, body, [replace(row, ordered=True, stays_rolled=True)])


def _first_aligned(row: Loop, lanes: int, into: Body) -> Local:
    """The first iteration whose first store is at the start of a vector."""
    store = next(x for x in row.body if isinstance(x, Store))
    offset = substitute(store.offset, {row.axes[0].counter: 0})
    address = let(into, IndexValue(let(into, Address(store.buffer)) + offset))
    first = Local("first", INT64, 0, lanes - 1)
    into.append(Let(first, compute(f"-{{0}} & {lanes - 1}", INT64, address, into=into)))
    return first


def _part(row: Loop, start: Index, count: Index) -> Loop:
    axis = new_axis(count)
    return replace(bind(row, {row.axes[0].counter: start + axis.counter}), axes=[axis])
