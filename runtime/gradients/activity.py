"""Activity analysis: finds the Variables that a gradient flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import Operation, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import from_bits, to_bits

from .elementwise_rules import FLAT, RULES


class NoGradientError(TranslationError):
    """A gradient would have to pass through something that has none."""


class Dependence:
    """The graph of differentiable dependences among the floats of `ops` and their nested blocks.

    `varied` holds the Variables that depend on `sources`. No edge leads into a source.
    """

    def __init__(self, ops: Iterable[Operation], sources: Collection[Variable]) -> None:
        self._later: dict[Variable, list[Variable]] = defaultdict(list)
        self._earlier: dict[Variable, list[Variable]] = defaultdict(list)
        self._sources = frozenset(sources)
        self._ops = [*ops]
        for cause, effect in edges(self._ops):
            is_differentiable = cause.dtype.kind in "fc" and effect.dtype.kind in "fc"
            if is_differentiable and effect not in self._sources:
                self._later[cause].append(effect)
                self._earlier[effect].append(cause)
        self.varied = self.after(sources)

    def after(self, variables: Iterable[Variable]) -> set[Variable]:
        """The given Variables, and all that depend on them."""
        return reachable(variables, self._later)

    def before(self, variables: Iterable[Variable]) -> set[Variable]:
        """The given Variables, and all that they depend on."""
        return reachable(variables, self._earlier)

    def active(self, results: Iterable[Variable]) -> set[Variable]:
        """The active Variables: those on a path from a source to one of `results`."""
        needed = self.before(results)
        self._refuse_round_trips(needed)
        return self.varied & needed

    def _refuse_round_trips(self, needed: set[Variable]) -> None:
        """Refuse a varied float that is read as bits and back, which would get no gradient."""
        ends = [x.producer for x in needed if x.producer and x.producer.primitive is from_bits]
        if not ends:
            return
        earlier = defaultdict(list)
        for cause, effect in edges(self._ops):
            earlier[effect].append(cause)
        for end in sorted(ends, key=lambda op: op.outputs[0].order):
            starts = (x.producer for x in reachable(end.inputs, earlier))
            if any(op and op.primitive is to_bits and op.inputs[0] in self.varied for op in starts):
                raise NoGradientError(
                    "a gradient cannot pass through the bytes of a float",
                    "compute with the floats themselves, or stop the gradient first",
                    end.location,
                )


def reachable(
    start: Iterable[Variable], edges: Mapping[Variable, Sequence[Variable]]
) -> set[Variable]:
    """The Variables of `start`, and all that a path along `edges` leads to from them."""
    found = set(start)
    pending = [*found]
    while pending:
        for variable in edges.get(pending.pop(), ()):
            if variable not in found:
                found.add(variable)
                pending.append(variable)
    return found


def _takes_complex_apart(op: Operation) -> bool:
    """Whether an op that has no gradient on real numbers is applied to complex ones."""
    return op.type in ("imag", "sign") and op.inputs[0].dtype.kind == "c"


def edges(ops: Iterable[Operation]) -> Iterator[tuple[Variable, Variable]]:
    """Each pair of Variables (operand, result) along which a gradient can flow back."""
    for op in ops:
        if op.custom_gradient:
            count, passed = op.custom_gradient[0], op.blocks[0].results
            yield from ((x, output) for x in passed[count:] for output in op.outputs[:count])
            continue
        for block in op.blocks:
            yield from edges(block.ops)
        if op.primitive is structure.cond:
            for block in op.blocks:
                yield from zip(block.results, op.outputs, strict=True)
        elif op.primitive is structure.while_loop:
            (body,) = op.blocks
            carried = body.parameters[1:]
            yield from zip(op.inputs[1:], carried, strict=True)
            yield from zip(body.results[1:], carried, strict=True)
            yield from zip(carried, op.outputs, strict=True)
        elif op.type in RULES:
            partials = zip(op.inputs, RULES[op.type], strict=True)
            yield from ((x, op.outputs[0]) for x, partial in partials if partial is not None)
        elif op.type not in FLAT or _takes_complex_apart(op):
            yield from ((x, output) for x in op.inputs for output in op.outputs)
