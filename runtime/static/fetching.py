"""Sets a Program's results to the fetched variables and the values that the Scope stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tostatic.kernels.index import Index, Shape
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.levels import levels_of
from tostatic.runtime.ir.program import Program, Variable, substitute_in, variables_in
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.runtime.tensor.lod_tensor import data_of

from .descriptions import counterpart, undescribed
from .variables import NamedArray, NamedTable


class Fetch(NamedTuple):
    """One item of `fetch_list`: a variable, or a view of one.

    A view is kept as an index map, since naming it would add an op that earlier clones lack.
    """

    source: str | Index
    window: tuple[Shape, Shape] | None = None

    @staticmethod
    def of(given: Any) -> Fetch:
        """The Fetch for a name, a variable, a view or a size."""
        given = data_of(undescribed(given))
        if isinstance(given, NamedTable) or isinstance(given, NamedArray) and not given._has_value:
            return Fetch(given.name)
        if isinstance(given, str | Variable):
            return Fetch(given)
        if isinstance(given, Scalar):
            return Fetch(given.expression)
        if not isinstance(given, Array):
            raise TypeError(f"a fetch is a variable or its name, not {type(given).__name__}")
        with given.context.active():
            base = given.storage.read()
        return Fetch(base, None if given._is_whole() else (given.window.map, given.sizes))


class Results(NamedTuple):
    """The layout of a plan's results: fetched values, stored values, then the fetches' offsets."""

    fetched: list[Variable]
    stored: list[Variable]
    levels: list[int]


def set_results(program: Program, fetches: Sequence[Fetch], with_offsets: bool) -> Results:
    """Makes the fetches, and the persistable outputs, the results of `program`."""
    block, builder = program.global_block(), Builder(program)
    variables = block.defined
    latest = {x.home: x for x in variables.values() if x.home is not None}

    def find(wanted: str | Variable) -> Variable:
        found = variables.get(wanted) if isinstance(wanted, str) else counterpart(wanted, variables)
        if found is None:
            raise ValueError(
                f"cannot fetch {str(wanted)!r}: the Program has no such variable. Fetch one that "
                "was added to it, before it was cloned"
            )
        if found.name in block.declared:
            raise ValueError(f"cannot fetch {found.name!r}: make it the output of an op first")
        return found if found.home is None else latest[found.home]

    def renamed(indices: Any) -> Any:
        return substitute_in(indices, {x: find(x) for x in variables_in(indices)})

    def result(fetch: Fetch) -> Variable:
        if not isinstance(fetch.source, str | Variable):
            return builder.index(*renamed((fetch.source,)))
        if fetch.window is None:
            return find(fetch.source)
        map, shape = (renamed(indices) for indices in fetch.window)
        return builder.emit(structure.view, find(fetch.source), map=map, shape=shape)

    stored = [x for op in block.ops for x in op.outputs if x.persistable]
    fetched = [result(fetch) for fetch in fetches]
    offsets = [levels_of(x.shape[0], block) if x.shape and with_offsets else () for x in fetched]
    block.results = [*fetched, *stored, *(level for levels in offsets for level in levels)]
    return Results(fetched, stored, [len(levels) for levels in offsets])
