"""Stages a branch: both paths are traced, and what they wrote is merged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tostatic.runtime.functions import checks
from tostatic.runtime.ir.program import Block, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.storage import Storage

from . import abstract_values
from .lazy_variants import LazyVariant
from .markers import Variant
from .merging import Merger, has_tag, require_no_choice
from .paths import Diverged, Path, Variables, store, trace_path
from .places import Contents, PythonPlace
from .sharing import Incoming, Position, Sharing
from .trace import Trace, current_trace

_LONGEST_CHAIN = 8
"""The most options that are tested one after another. More are bisected, to nest less deeply."""


def branch(
    condition: Variable,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
    variables: Variables | None = None,
) -> Any:
    """Stage a branch on `condition`, and return the merged values of its two paths."""
    trace = current_trace()
    trace.builder.about_to_append()
    merger = Merger(trace)
    paths = [trace_path(trace, each, variables or Variables()) for each in (if_true, if_false)]
    result = join(merger, condition, paths)
    trace.unwinder.resume()
    return result


def join(merger: Merger, condition: Variable, paths: Sequence[Path]) -> Any:
    """Append the `cond` op for two paths that have been traced and rolled back."""
    if any(path.raised for path in paths):
        return _continue_after_raise(merger.trace, condition, paths)
    return _merge(merger, condition, paths)


def _continue_after_raise(trace: Trace, condition: Variable, paths: Sequence[Path]) -> Any:
    """Stage a branch of which one path raises: the other's ops follow it, with no merge."""
    blocks = [path.block if path.raised else Block() for path in paths]
    trace.builder.append(structure.cond, [condition], [], blocks)
    survivor = next((path for path in paths if not path.raised), None)
    if survivor is None:
        raise Diverged
    trace.builder.block.ops += survivor.block.ops
    for place, value in survivor.changes.items():
        store(trace, place, value)
    for place, value in survivor.assigned.items():
        store(trace, place, value, journalled=False)
    return survivor.value


def _merge(merger: Merger, condition: Variable, paths: Sequence[Path]) -> Any:
    """Append a `cond` op whose results carry all that either path changed, and store those."""
    trace = merger.trace
    changed = {place: value for path in paths for place, value in path.changes.items()}
    places: list[PythonPlace | None] = [None, *{p: None for x in paths for p in x.python_places()}]
    storages = [place for place in changed if isinstance(place, Storage)]
    contents = [[path.value if p is None else path.content(p) for p in places] for path in paths]

    roots: dict[Position, abstract_values.AbstractValue] = {
        (k,): abstract_values.NOTHING for k in range(len(places))
    }
    for values in contents:
        for at, place, value in zip(roots, places, values, strict=True):
            roots[at] = abstract_values.join(roots[at], merger.describe_place(place, value))
            if isinstance(place, Contents) and isinstance(roots[at], abstract_values.Choice):
                trace.prefer_hashing(place.container)
            require_no_choice(place, roots[at])

    sharing, incoming_paths = Sharing(), [Incoming(), Incoming()]
    for path, values, incoming in zip(paths, contents, incoming_paths, strict=True):
        with path.resumed():
            path.block.results += merger.flatten_all(roots, values, incoming)
            path.block.results += [storage.version() for storage in storages]
        sharing.add(incoming, merger.start)
    sharing.find_twins(incoming_paths)

    outputs = merger.declare_all(roots.values())
    versions = [trace.builder.variable(x.type, home=x.get()[0].home) for x in storages]
    blocks = [path.block for path in paths]
    trace.builder.append(structure.cond, [condition], outputs + versions, blocks)

    for storage, version in zip(storages, versions, strict=True):
        storage.advance(version)
    for path in paths:
        path.redo_clobbers()
    result, *merged = merger.rebuild(roots, outputs, sharing)
    journalled = {place: place for place in changed}
    for place, value in zip(places[1:], merged, strict=True):
        assert place is not None
        store(trace, journalled.get(place, place), value, place in journalled)
    return result


def for_each_option(
    variant: Variant, function: Callable[[Any], Any], variables: Variables | None = None
) -> Any:
    """Stage `function(variant)` as a chain of branches, one for each option."""
    trace = current_trace()
    known = trace.chosen.get(variant.tag)
    if known in variant.options:
        return function(variant.options[known])

    if len(variant.options) > abstract_values.MOST_OPTIONS:
        raise trace.watchdog.too_deep(abstract_values.MOST_OPTIONS)
    path_start = trace.path_start

    def run(number: int) -> Any:
        trace.chosen[variant.tag] = number
        option = variant.options[number]
        # No other path can advance this iterator, so this one need not rewind it.
        takes_over = isinstance(option, Iterator) and trace.birth(option) > path_start
        try:
            with trace.taking_over(option) if takes_over else contextlib.nullcontext():
                return function(option)
        finally:
            del trace.chosen[variant.tag]

    def chain(numbers: list[int]) -> Any:
        if len(numbers) == 1:
            return run(numbers[0])
        if len(numbers) > _LONGEST_CHAIN:
            low, high = sorted(numbers)[: len(numbers) // 2], sorted(numbers)[len(numbers) // 2 :]
            is_low = trace.emit(elementwise.less, variant.tag, trace.builder.index(high[0]))
            return branch(is_low, lambda: chain(low), lambda: chain(high), variables)
        condition = has_tag(trace, variant, numbers[0])
        return branch(condition, lambda: run(numbers[0]), lambda: chain(numbers[1:]), variables)

    return chain([*variant.options])


def unless_none(variant: Variant) -> Any:
    """The variant's only option other than None, with a run-time check that it is not None."""
    if isinstance(variant, LazyVariant):
        return variant.as_operand()
    others = [number for number, option in variant.options.items() if option is not None]
    if len(others) != 1:
        variant._refuse()
    checks.refuse_unless(
        has_tag(current_trace(), variant, others[0]),
        "this value is None in this run, and it is used where an array or a sequence is needed",
        "test it with `is None` first",
    )
    return variant.options[others[0]]


def dispatch(function: Callable[..., Any], *operands: Any) -> Any:
    """Call `function(*operands)` once for each combination of the variants' options."""
    for position, operand in enumerate(operands):
        if isinstance(operand, Variant):
            if isinstance(operand, LazyVariant):
                return operand.apply(function, operands)
            before, after = operands[:position], operands[position + 1 :]
            return for_each_option(operand, lambda x: dispatch(function, *before, x, *after))  # noqa: B023
    return function(*operands)
