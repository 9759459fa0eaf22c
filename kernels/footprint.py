"""What a statement of the loop IR reads, writes and defines, not counting those nested in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from . import ir
from .index import Expression, Index, Symbol


@dataclass
class Footprint:
    reads: list[ir.Buffer] = field(default_factory=list)
    writes: list[ir.Buffer] = field(default_factory=list)
    uses: set[Symbol] = field(default_factory=set)
    defines: list[ir.Local] = field(default_factory=list)
    """The locals that are in scope after the statement."""

    @property
    def buffers(self) -> list[ir.Buffer]:
        return self.reads + self.writes

    def use(self, items: Iterable[Index | ir.Value | ir.Region | None]) -> Footprint:
        for item in items:
            if isinstance(item, Expression):
                self.uses.update(item.symbols)
            elif isinstance(item, ir.Apply):
                self.use(item.operands)
            elif isinstance(item, ir.IndexValue):
                self.use([item.index])
            elif isinstance(item, ir.Load):
                self.reads.append(item.buffer)
                self.use([item.offset])
            elif isinstance(item, ir.Region):
                self.reads.append(item.buffer)
                self.use(item.shape)
        return self


def footprint(statement: ir.Statement) -> Footprint:
    """The values that a loop reduces belong to its body, and are left out."""
    match statement:
        case ir.Let(target, value):
            return Footprint(defines=[target]).use([value])
        case ir.Assign(target, value):
            return Footprint().use([target, value])
        case ir.Store(buffer, offset, value):
            return Footprint(writes=[buffer]).use([offset, value])
        case ir.Loop(axes, _, reductions, private):
            results = [x for each in reductions for x in (each.target, each.position) if x]
            sizes = [size for buffer in private for size in buffer.shape]
            return Footprint(defines=results).use([*(axis.extent for axis in axes), *sizes])
        case ir.If(condition):
            return Footprint().use([condition])
        case ir.While(_, count, proceed):
            return Footprint().use([count, proceed])
        case ir.Allocate(buffer, size):
            return Footprint(writes=[buffer]).use([size])
        case ir.Swap(first, second):
            return Footprint(writes=[first, second])
        case ir.MatrixProduct(result, left, right, batch, rows, inner, columns):
            indices = [left.offset, *left.strides, right.offset, *right.strides]
            indices += [*batch, rows, inner, columns]
            return Footprint([left.buffer, right.buffer], [result]).use(indices)
        case ir.Sort(result, source, rows, length):
            return Footprint([source], [result]).use([rows, length])
        case ir.Nonzero(result, mask, size, count):
            return Footprint([mask], [result]).use([size, count])
        case ir.HostCall(_, arguments, results_):
            found = Footprint().use(arguments)
            for each in results_:
                if isinstance(each, ir.Region):
                    found.writes.append(each.buffer)
                    found.use(each.shape)
                else:
                    found.defines.append(each)
            found.uses.difference_update(found.defines)
            return found
