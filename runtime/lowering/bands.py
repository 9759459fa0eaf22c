"""Fuses a matrix product with the kernels and products that follow it, a band of rows at a time.

    z = x @ w                 for each band of rows, in parallel:
    r = f(z, y)                   z = x[band] @ w
    g = x.T @ r                   r = f(z, y[band])
                                  partial += x[band].T @ r
                              g = the sum of the partials

A band stays in one core's cache, so an epilogue such as a bias, an activation or a softmax costs no
pass over memory, and products that walk one matrix read it once. An array that nothing else uses
shrinks to one band. A stack of products is divided along its batch in the same way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import builder, ir
from tostatic.kernels.analysis import (
    Footprint,
    assigned_in,
    buffer_uses_in,
    defined_in,
)
from tostatic.kernels.builder import INT64
from tostatic.kernels.cost import CPU, estimate, work_of
from tostatic.kernels.index import (
    Index,
    at_least,
    maximum,
    minimum,
    product,
    symbols_in,
)

from .band_members import Member, band_of, divisions, loop_member, part_of_loop
from .strips import (
    WITHOUT_EFFECTS,
    Shift,
    footprint_in,
    named,
)

_BAND_BYTES = 3 * CPU.first_level_cache_bytes
"""The size of one band of all the arrays, which leaves the second-level cache to the matrices."""
_LEAST_BYTES = CPU.second_level_cache_bytes
"""The least size of all the arrays for which bands pay. Smaller ones stay in the caches."""
_MOST_SHARED_BYTES = 2 * CPU.second_level_cache_bytes
"""The most memory for the operands that every band reads whole, which must stay near the cache."""
_LEAST_RATIO = 4
"""How many times larger than those operands the divided arrays must be."""
_FEWEST_BANDS = 8
"""Fewer bands than this would not keep the threads evenly busy."""
_FEWEST_PARTS, _MOST_PARTS = 8, 32
"""The range of the number of parts. A part is a run of bands that adds into its own partial sum."""
_MOST_PARTIAL_BYTES = CPU.second_level_cache_bytes
"""Large sums get fewer parts, so that all their partial sums stay within this size."""
_TILE_ROWS = 12
"""The height of the product kernel's register tile. A band's height is a multiple of it."""
_FEWEST_ROWS = 4 * _TILE_ROWS
_VECTOR_ROWS = CPU.vector_bytes // 4
"""For products with vectors, a band's height is a multiple of this, to fill whole SIMD vectors."""
_LEAST_ITEM_BYTES = 32 << 10
"""An item of a batch is a band by itself if it is this large."""
_LOOKAHEAD = 12
"""The most statements to pass over in search of the next one that can join."""


def fuse_bands(schedule: ir.Schedule) -> None:
    """Replaces, in place, each product and the statements that can follow it band by band."""
    if any(isinstance(each, ir.MatrixProduct) for each in ir.walk(schedule.body)):
        uses = buffer_uses_in(schedule.body) + Counter(Footprint().use(schedule.outputs).reads)
        _fuse_in(schedule.body, uses)


def _fuse_in(statements: list[ir.Statement], uses: Counter[ir.Buffer]) -> None:
    position = 0
    while position < len(statements):
        statement = statements[position]
        if isinstance(statement, ir.While | ir.If):
            for nested in ir.nested_lists(statement):
                _fuse_in(nested, uses)
        elif isinstance(statement, ir.MatrixProduct):
            following = statements[position + 1 :]
            groups = (_Group(x, following) for x in divisions(statement) if not x.is_summed)
            if group := next((each for each in groups if each.pays()), None):
                start = [*statements[:position], *group.before]
                fused = group.statements(start, uses)
                statements[:] = [*start, *fused, *group.after, *following[group.taken :]]
                position = len(start) + len(fused)
                continue
        position += 1


def _conflict(first: Footprint, second: Footprint) -> bool:
    """Whether statements with these footprints must stay in this order."""
    return not (
        second.uses.isdisjoint(first.defines)
        and set(first.writes).isdisjoint(second.buffers)
        and set(second.writes).isdisjoint(first.reads)
    )


def _add_accesses(total: Footprint, more: Footprint) -> None:
    """Adds to `total` the parts of `more` that `_conflict` reads from its first argument."""
    total.reads += dict.fromkeys(more.reads)
    total.writes += dict.fromkeys(more.writes)
    total.defines += more.defines


class _Group:
    """Statements that share a loop over bands, and those that move to either side to allow it."""

    def __init__(self, first: Member, following: Sequence[ir.Statement]) -> None:
        self.members = [first]
        self.extent = first.extent
        self._is_by_items = first.axis == "items"
        self.before: list[ir.Statement] = []
        self.after: list[ir.Statement] = []
        # Rows that are too few for the fewest bands would only make a long group in vain.
        is_short = at_least(_FEWEST_BANDS * _VECTOR_ROWS - 1, self.extent)
        may_pay = first.axis in ("items", "batch") or not is_short
        self.taken = self._extend(following) if may_pay else 0

    def _extend(self, following: Sequence[ir.Statement]) -> int:
        """Takes in what it can of the statements that follow, and returns how many that moved."""
        taken = 0
        before: list[ir.Statement] = []
        after: list[ir.Statement] = []
        inside, later = Footprint(), Footprint()
        _add_accesses(inside, self.members[0].footprint)
        for number, statement in enumerate(following, 1):
            if number > taken + _LOOKAHEAD or not _can_move(statement):
                break
            found = footprint_in([statement])
            is_free = not _conflict(later, found)
            if is_free and found.uses.isdisjoint(inside.defines) and self._join(statement):
                self.before += before
                self.after += after
                taken, before, after = number, [], []
                _add_accesses(inside, self.members[-1].footprint)
            elif isinstance(statement, ir.If):
                # A check that fails must not undo or skip a write to the caller's arrays.
                is_seen = any(x.role == "input" for x in inside.writes + later.writes)
                if is_seen or not is_free or _conflict(inside, found):
                    break
                before.append(statement)
            elif is_free and not _conflict(inside, found):
                before.append(statement)
            else:
                after.append(statement)
                _add_accesses(later, found)
        return taken

    def _join(self, statement: ir.Statement) -> bool:
        """Adds a statement to the members if it fits, and returns whether it did."""
        candidates: list[Member] = []
        if isinstance(statement, ir.MatrixProduct):
            candidates += (x for x in divisions(statement) if x.extent == self.extent)
            candidates = [x for x in candidates if (x.axis == "items") == self._is_by_items]
        elif isinstance(statement, ir.Loop) and (member := loop_member(statement, self.extent)):
            candidates.append(member)
        for member in candidates:
            if self._fits(member):
                self.members.append(member)
                return True
        return False

    def _fits(self, new: Member) -> bool:
        """Whether each dependence on the members stays within a band, and they share some data."""
        shares = False
        for old in self.members:
            changed = {*new.footprint.writes, *old.footprint.writes}
            for buffer in old.strides.keys() & new.strides.keys():
                stride = new.strides[buffer]
                is_aligned = stride not in (None, 0) and stride == old.strides[buffer]
                if buffer in changed and not is_aligned:
                    return False
                shares |= is_aligned
        return shares and estimate(_shared_bytes([*self.members, new])) <= _MOST_SHARED_BYTES

    def _row_bytes(self) -> Index:
        """The bytes of all the divided arrays for one step along the axis."""
        strides = {x: size for each in self.members for x, size in each.strides.items() if size}
        outside = [size for size in {*strides.values()} if self._is_outside(size)]
        return sum(x.dtype.itemsize * size for x, size in strides.items() if size in outside)

    def _is_outside(self, index: Index) -> bool:
        """Whether an index is in scope outside the members."""
        inner = {x for member in self.members for x in defined_in([member.statement])}
        return inner.isdisjoint(symbols_in([index]))

    def _unit(self) -> tuple[int, int]:
        """The number of which the heights of bands are multiples, and the least height."""
        calls = [x.statement for x in self.members if isinstance(x.statement, ir.MatrixProduct)]
        if all(call.batch for call in calls):
            return 1, 1
        if all(1 in (call.rows, call.columns) for call in calls):
            return _VECTOR_ROWS, _VECTOR_ROWS
        return _TILE_ROWS, _FEWEST_ROWS

    def _band_count(self) -> Index:
        """The number of bands, which is 1 where the sizes turn out too small to gain from more."""
        if self._is_by_items:
            return self.extent
        total = self.extent * self._row_bytes()
        most = self.extent // self._unit()[1]
        shared = _shared_bytes(self.members)
        margins = (
            total // (_LEAST_BYTES + _LEAST_RATIO * shared),
            most // _FEWEST_BANDS,
            _MOST_SHARED_BYTES // (shared + 1),
        )
        gains: Index = 1
        for margin in margins:
            gains = minimum(gains, margin)
        return maximum(gains * minimum(total // _BAND_BYTES, most), 1)

    def _part_count(self, bands: Index) -> Index:
        """The number of runs of bands that each add into their own partial sums."""
        sums = [x.statement for x in self.members if x.is_summed]
        calls = [each for each in sums if isinstance(each, ir.MatrixProduct)]
        size = sum(estimate(x.rows * x.columns) * x.result.dtype.itemsize for x in calls)
        affordable = max(_FEWEST_PARTS, _MOST_PARTIAL_BYTES // max(size, 1))
        return minimum(bands, min(_MOST_PARTS, affordable))

    def pays(self) -> bool:
        if len(self.members) < 2:
            return False
        if self._is_by_items:
            is_large = estimate(self._row_bytes()) >= _LEAST_ITEM_BYTES
            return is_large and not at_least(_FEWEST_BANDS - 1, self.extent)
        return not at_least(1, self._band_count())

    def statements(self, start: list[ir.Statement], uses: Counter[ir.Buffer]) -> list[ir.Statement]:
        """The fused loop. The allocations of the arrays that shrink are taken out of `start`."""
        result: list[ir.Statement] = []
        bands = named(result, "bands", self._band_count(), lower=int(not self._is_by_items))
        is_summed = any(member.is_summed for member in self.members)
        parts = named(result, "parts", self._part_count(bands), 1) if is_summed else bands
        part = ir.Local("part", INT64, 0, parts - 1)
        opening: list[ir.Statement] = []
        body: list[ir.Statement] = []
        band: Index = part
        if is_summed:
            first = named(opening, "first", bands * part // parts)
            length = bands * (part + 1) // parts - first
            inner = ir.While(ir.Local("band", INT64, 0), length, None, body)
            band = first + inner.counter
        begin, count, height = self._rows_of(band, bands, body)
        shrunk = self._shrink(start, uses, height, opening)
        shift = Shift({}, {buffer: -begin * stride for buffer, stride in shrunk.items()})
        closing: list[ir.Statement] = []
        work: Index = 0
        for member in self.members:
            whole = member.statement
            if isinstance(whole, ir.Loop):
                work += work_of(whole)
                loop = part_of_loop(whole, begin, count)
                stores = _partial_results(loop, band, bands, result, closing)
                body += shift.statement(loop), *stores
                continue
            work += product([*whole.batch, whole.rows + 3, whole.inner, whole.columns + 3])
            call = band_of(whole, member.axis, begin, count)
            if member.is_summed:
                call = _into_partials(call, part, parts, result, opening, closing)
            body.append(shift.statement(call))
        body = [*opening, inner] if is_summed else [*opening, *body]
        return [*result, ir.ParallelWhile(part, parts, None, body, work=work), *closing]

    def _rows_of(
        self, band: Index, bands: Index, into: list[ir.Statement]
    ) -> tuple[Index, Index, Index]:
        """A band's first row and its number of rows, and the most rows of any band."""
        if self._is_by_items:
            return band, 1, 1
        unit = self._unit()[0]
        units = (self.extent + unit - 1) // unit
        begin = named(into, "begin", units * band // bands * unit)
        end = minimum(units * (band + 1) // bands * unit, self.extent)
        height = minimum((units + bands - 1) // bands * unit, self.extent)
        return begin, named(into, "rows", end - begin), height

    def _shrink(
        self,
        start: list[ir.Statement],
        uses: Counter[ir.Buffer],
        height: Index,
        into: list[ir.Statement],
    ) -> dict[ir.Buffer, Index]:
        """Array contraction: allocates one band of each array that only the members use."""
        own = buffer_uses_in([member.statement for member in self.members])
        shrunk = {}
        for each in [x for x in start if isinstance(x, ir.Allocate) and not x.keep]:
            buffer = each.buffer
            stride = next((x.strides[buffer] for x in self.members if buffer in x.strides), None)
            if stride and uses[buffer] == own[buffer] + 1 and self._is_outside(stride):
                start.remove(each)
                shrunk[buffer], buffer.shape = stride, (height * stride,)
                into.append(ir.Allocate(buffer, height * stride))
        return shrunk


def _can_move(statement: ir.Statement) -> bool:
    """Whether a statement is a check, or has no effect beyond its footprint."""
    match statement:
        case ir.If(_, [], [*details, ir.HostCall(raises=True)]):
            return all(isinstance(each, ir.Let) for each in details)
    return isinstance(statement, WITHOUT_EFFECTS) and not assigned_in([statement])


def _shared_bytes(members: Sequence[Member]) -> Index:
    """The size of the matrices that every band uses whole."""
    total: Index = 0
    for member in members:
        if isinstance(call := member.statement, ir.MatrixProduct) and not call.batch:
            sizes = (getattr(call, x) for x in ("rows", "inner", "columns") if x != member.axis)
            # Each part of a sum has a result of its own.
            total += product(sizes) * call.result.dtype.itemsize * (4 if member.is_summed else 1)
    return total


def _partial_results(
    loop: ir.Loop, band: Index, bands: Index, before: list[ir.Statement], after: list[ir.Statement]
) -> list[ir.Statement]:
    """Makes a kernel store its reductions for each band, and adds the loop that combines them."""
    stores: list[ir.Statement] = []
    combined = ir.Loop([builder.new_axis(bands)], [], lines=loop.lines)
    for number, reduction in enumerate(loop.reductions):
        dtype = reduction.target.dtype
        buffer = ir.Buffer("partials", dtype, "arena", (bands,))
        partial = ir.Local("partial", dtype)
        before.append(ir.Allocate(buffer, bands))
        loop.reductions[number] = replace(reduction, target=partial)
        stores.append(ir.Store(buffer, band, partial))
        value = builder.load(combined.body, buffer, combined.axes[0].counter)
        combined.reductions.append(replace(reduction, value=value))
    after += [combined] if stores else []
    return stores


def _into_partials(
    call: ir.MatrixProduct,
    part: Index,
    parts: Index,
    before: list[ir.Statement],
    opening: list[ir.Statement],
    after: list[ir.Statement],
) -> ir.MatrixProduct:
    """Makes a product add to its part's partial sum, and adds the product that totals those."""
    dtype, size = call.result.dtype, call.rows * call.columns
    spacing = size + CPU.cache_line_bytes // 4  # threads share no cache line
    partials = ir.Buffer("partials", dtype, "arena", (parts * spacing,))
    ones = ir.Buffer("ones", dtype, "arena", (parts,))
    before += ir.Allocate(partials, parts * spacing), ir.Allocate(ones, parts)
    zero, one = (ir.Constant.of(x, dtype) for x in (0, 1))
    opening.append(ir.Store(ones, part, one))
    clear = builder.loop(
        size, lambda body, i: body.append(ir.Store(partials, part * spacing + i, zero))
    )
    opening.append(replace(clear, lines=call.lines))
    left, right = ir.Matrices(ones, 0, (parts, 1)), ir.Matrices(partials, 0, (spacing, 1))
    total = ir.MatrixProduct(call.result, left, right, (), 1, parts, size, call.offset)
    after.append(replace(total, lines=call.lines))
    return replace(call, result=partials, offset=part * spacing, accumulates=True)
