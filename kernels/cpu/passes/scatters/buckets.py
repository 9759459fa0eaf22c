"""Inspector and executor, for a scatter that a loop repeats with the same subscripts.

In a graph iteration, the edges stay the same while the values change. An inspector sorts the edges
once, stably, into buckets by the element that they update. No two buckets update the same element,
so threads can share them, and each element still gets its updates in the original order.

    repeat:                                  repeat:
        for e in order:                ->        the second time: sort the edges into buckets
            new[to[e]] += old[at[e]]             for bucket:
                                                     for e in the bucket, in order: ...

Whatever an edge computes from unchanging data is stored with it, and integers take four bytes. The
plain loop runs the first time, since there may be no second, and whenever an integer does not fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tostatic.kernels.analysis import (
    Storage,
    assigned_in,
    defined_in,
    footprint,
    needed_for,
    read_by,
    storage_of,
)
from tostatic.kernels.builder import (
    BOOL,
    INT64,
    Body,
    Temporaries,
    arithmetic,
    compute,
    let,
    load,
    loop,
    new_axis,
)
from tostatic.kernels.index import maximum, minimum, product, symbols_in
from tostatic.kernels.ir import (
    Assign,
    Buffer,
    Constant,
    If,
    IndexValue,
    Let,
    Local,
    Loop,
    Reduction,
    Schedule,
    Statement,
    Store,
    While,
    walk,
)
from tostatic.kernels.transforms import bind, copied, inherit_lines, map_branches

from .updates import FEWEST_UPDATES, updated_offset

_BUCKETS, _CHUNKS = 32, 8
"""The inspector's threads share the chunks of the edges, and the executor's the buckets."""
_FEWEST_REPEATS = 6
_MOST_STORED = 6
"""The most unchanging values that the inspector stores for each edge."""
_SHORTEST_RUN, _USUAL_RUN = 5, 9
"""The base-2 logarithm of the number of adjacent elements that go to one bucket.

The runs are long enough that two buckets do not write to the same cache line.
"""
_INT32 = np.dtype(np.int32)
_OR = arithmetic("bitwise_or", INT64)


@dataclass
class _Repetition:
    """A `While` around a scatter: what changes in it, and the statements to put before it."""

    locals: set[Local]
    storage: set[Storage]
    before: Body


def bucket_repeated_scatters(schedule: Schedule) -> Schedule:
    """Gives an inspector and an executor to each long scatter whose subscripts a loop repeats."""
    temporaries = Temporaries(schedule.slots)

    def visit(statements: Sequence[Statement], around: list[_Repetition]) -> Body:
        body = Body()
        for statement in statements:
            if isinstance(statement, If):
                body.append(map_branches(statement, lambda side: visit(side, around)))
            elif type(statement) is While and any(map(_is_scatter, walk(statement.body))):
                inner = [*around, *_repetition(statement, body)]
                repeated = replace(statement, body=visit(statement.body, inner))
                body.append(repeated)
            elif isinstance(statement, Loop) and around and _is_scatter(statement):
                versions = (_Scatter(statement, each).bucketed(temporaries) for each in around)
                body += next(filter(None, versions), [statement])
            else:
                body.append(statement)
        return body

    return replace(schedule, body=visit(schedule.body, []), slots=temporaries.slots)


def _is_scatter(statement: Statement) -> bool:
    return updated_offset(statement) is not None


def _repetition(repeat: While, before: Body) -> list[_Repetition]:
    """The `_Repetition` of a loop, as a list that is empty if the loop repeats too few times."""
    if isinstance(repeat.count, int) and repeat.count < _FEWEST_REPEATS:
        return []
    storage = {storage_of(x) for each in walk(repeat.body) for x in footprint(each).writes}
    return [_Repetition(defined_in([repeat]) | assigned_in(repeat.body), storage, before)]


class _Scatter:
    """A scatter's statements, divided into those that are the same in every repetition or not."""

    def __init__(self, scatter: Loop, around: _Repetition) -> None:
        self._loop, self._around = scatter, around
        (self._axis,) = scatter.axes
        self._changing = around.locals - {self._axis.counter}
        self._fixed, self._rest = Body(), Body()
        for statement in scatter.body:
            found = footprint(statement)
            is_fixed = self._changing.isdisjoint(found.uses) and not found.writes
            if is_fixed and around.storage.isdisjoint(map(storage_of, found.reads)):
                self._fixed.append(statement)
                self._changing.difference_update(found.defines)
            else:
                self._rest.append(statement)
        fixed = defined_in(self._fixed)
        self._used = dict.fromkeys(x for statement in self._rest for x in read_by(statement))
        self._stored = [x for x in self._used if x in fixed]

    def bucketed(self, temporaries: Temporaries) -> Body | None:
        """The statements that replace the scatter, or None if it does not suit buckets."""
        offset, edges = updated_offset(self._loop), self._axis.extent
        assert offset is not None
        if not self._changing.isdisjoint(symbols_in([offset, edges])):
            return None
        # Changing values for each edge would have to be gathered, a cache line for each.
        if self._axis.counter in self._used or len(self._stored) > _MOST_STORED:
            return None
        runs = let(self._around.before, Constant.of(0, INT64), mutable=True)
        is_sorted = let(self._around.before, Constant.of(False, BOOL), mutable=True)
        inspector, body = Body(), Body()
        starts = temporaries.allocate(inspector, INT64, _BUCKETS + 1)
        columns = {
            x: temporaries.allocate(inspector, _INT32 if x.dtype == INT64 else x.dtype, edges)
            for x in self._stored
        }
        inspector.append(Assign(is_sorted, self._inspect(inspector, starts, columns, temporaries)))
        test = f"({{0}} == 1) & ({{1}} >= {FEWEST_UPDATES})"
        is_time = compute(test, BOOL, runs, let(body, IndexValue(edges)), into=body)
        body += [If(is_time, inspector), Assign(runs, let(body, IndexValue(runs + 1)))]
        body.append(If(is_sorted, [self._executor(starts, columns)], [self._loop]))
        inherit_lines(body, self._loop.lines)
        return body

    def _bucket(self, into: Body) -> Local:
        """Computes the bucket of the element that the present edge updates."""
        (store, *_) = (x for x in self._rest if isinstance(x, Store))
        size = product(store.buffer.shape)
        run = ((size - 1) // _BUCKETS).bit_length() if isinstance(size, int) else _USUAL_RUN
        code = f"({{0}} >> {max(run, _SHORTEST_RUN)}) & {_BUCKETS - 1}"
        return compute(code, INT64, let(into, IndexValue(store.offset)), into=into)

    def _inspect(
        self, into: Body, starts: Buffer, columns: dict[Local, Buffer], temporaries: Temporaries
    ) -> Local:
        """Appends a counting sort of the edges. The result tells whether all integers fitted."""
        places = temporaries.allocate(into, INT64, _CHUNKS * _BUCKETS)
        share = (self._axis.extent + _CHUNKS - 1) // _CHUNKS

        def over_chunks(tail: Body, chunk: Local) -> Loop:
            step = new_axis(minimum(maximum(self._axis.extent - chunk * share, 0), share))
            wanted = [x for statement in tail for x in read_by(statement)]
            edges = Loop([self._axis], [*needed_for(self._fixed, wanted), *tail], ordered=True)
            return replace(
                bind(edges, {self._axis.counter: chunk * share + step.counter}), axes=[step]
            )

        def take_place(tail: Body, chunk: Local) -> Local:
            cell = chunk * _BUCKETS + self._bucket(tail)
            place = load(tail, places, cell)
            tail.append(Store(places, cell, let(tail, IndexValue(place + 1))))
            return place

        def count(body: Body, chunk: Local) -> None:
            zero, tail = Constant.of(0, INT64), Body()
            body.append(
                loop(_BUCKETS, lambda x, k: x.append(Store(places, chunk * _BUCKETS + k, zero)))
            )
            take_place(tail, chunk)
            body.append(over_chunks(tail, chunk))

        into.append(loop(_CHUNKS, count))
        total = let(into, Constant.of(0, INT64), mutable=True)

        def accumulate(body: Body, number: Local) -> None:
            bucket, chunk = number // _CHUNKS, number % _CHUNKS
            counted = load(body, places, chunk * _BUCKETS + bucket)
            after = let(body, IndexValue(total + counted))
            body += [Store(places, chunk * _BUCKETS + bucket, total), Assign(total, after)]
            body.append(Store(starts, bucket + 1, after))

        into.append(Store(starts, 0, Constant.of(0, INT64)))
        into.append(loop(_BUCKETS * _CHUNKS, accumulate, ordered=True))

        chunks, body, tail = new_axis(_CHUNKS), Body(), Body()
        excess = let(body, Constant.of(0, INT64), mutable=True)
        place = take_place(tail, chunks.counter)
        for local, column in columns.items():
            value = local
            if column.dtype != local.dtype:
                value = compute("(ts_i32){0}", _INT32, local, into=tail)
                lost = compute("{0} | ({1} ^ {2})", INT64, excess, local, value, into=tail)
                tail.append(Assign(excess, lost))
            tail.append(Store(column, place, value))
        body.append(over_chunks(tail, chunks.counter))
        lost = Local("lost", INT64)
        into.append(Loop([chunks], body, [Reduction(lost, _OR, Constant.of(0, INT64), excess)]))
        return compute("{0} == 0", BOOL, lost, into=into)

    def _executor(self, starts: Buffer, columns: dict[Local, Buffer]) -> Loop:
        """The parallel loop over the buckets, each of which applies its updates in order."""

        def run(body: Body, bucket: Local) -> None:
            start, end = (load(body, starts, bucket + k) for k in (0, 1))
            # The bound is for the cost model, which takes half of it for the likely length.
            length = Local("length", INT64, 0, self._axis.extent)
            body.append(Let(length, let(body, IndexValue(end - start))))
            step, edge = new_axis(length), Body()
            for local, column in columns.items():
                value = load(edge, column, start + step.counter)
                if column.dtype != local.dtype:
                    value = compute("(ts_i64){0}", INT64, value, into=edge)
                edge.append(Let(local, value))
            body.append(copied(Loop([step], [*edge, *self._rest], ordered=True)))

        return replace(loop(_BUCKETS, run), lines=self._loop.lines)
