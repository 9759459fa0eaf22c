"""Built-ins that make or advance iterators. Over ranges and arrays, they can still be rolled."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import BuiltinMethodType, GeneratorType, MethodWrapperType
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.functions.checks import require_at_least
from tostatic.runtime.staging.values import Array, Scalar, from_index
from tostatic.translator.operators.arithmetic import binary
from tostatic.translator.operators.callee_table import Handler, handles, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.comprehensions import Accumulator, Generator, mapped
from tostatic.translator.operators.conditions import choose, python_test
from tostatic.translator.operators.container_methods import length
from tostatic.translator.operators.generators import Producer
from tostatic.translator.operators.iterables import (
    ChangedListError,
    Cursor,
    Indexed,
    indexed,
    iterate,
    own_iterator,
    require_rewindable,
)
from tostatic.translator.operators.prefixes import Paced, Prefix
from tostatic.translator.operators.protocols import (
    adopt,
    concretely,
    python_type,
    require_understood,
    user_method,
)
from tostatic.translator.operators.ranges import StagedRange, make_range, to_index, unknowns_in
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.markers import UNDEFINED
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.places import same_items
from tostatic.translator.tracing.strategy import Hint, Request, Retry
from tostatic.translator.tracing.trace import current_trace

_ROLLABLE = (range, StagedRange, Array)
_LONGEST_UNROLLED_SLICE = 32
_NOTHING_YET = object()


def _makes(kind: type) -> Callable[[Handler], Handler]:
    """Register the handler of a class of iterators, whose results then pass for its instances."""

    def register(handler: Handler) -> Handler:
        def make(*args: Any, **kwargs: Any) -> Any:
            made = handler(*args, **kwargs)
            if isinstance(made, Cursor | Generator | Paced | Prefix):
                vars(made)["shown_as"] = kind
            return made

        handles(kind)(make)
        return handler

    return register


def _sources(iterables: tuple[Any, ...]) -> list[Indexed] | None:
    """Return every iterable as an `Indexed`, consuming those that are iterators; or None."""
    if len({id(each) for each in iterables if isinstance(each, Iterator)}) < sum(
        isinstance(each, Iterator) for each in iterables
    ):
        return None
    sources = [indexed(each, lists_too=True) for each in iterables]
    found = [source for source in sources if source is not None]
    if not found or len(found) < len(iterables):
        return None
    for each in iterables:
        if isinstance(each, Cursor):
            each.hand_over()
    return found


def _zip_with_generator(iterables: tuple[Any, ...]) -> Paced | None:
    places = [k for k, each in enumerate(iterables) if isinstance(each, Generator | Producer)]
    others = tuple(each for k, each in enumerate(iterables) if k not in places)
    if len(places) != 1 or any(isinstance(each, Iterator) for each in others):
        return None
    (place,) = places
    trace = current_trace()
    if trace.strategy.unroll:
        trace.hints.add(Hint.ADVANCED_GENERATOR)
    if (trace.strategy.unroll and not trace.strategy.searches) or _sources(others) is None:
        return None
    # The generator is asked first unless something before it has run out.
    before, after = (_zip(*part) if part else None for part in (others[:place], others[place:]))
    return Paced(iterables[place], before and before.rest(), after and after.rest())


@_makes(zip)
def _zip(*iterables: Any, strict: Any = False) -> Any:
    iterables = tuple(map(own_iterator, iterables))
    if not python_test(strict) and (paced := _zip_with_generator(iterables)):
        return paced
    sources = _sources(iterables)
    if sources is None:
        zipped = zip(*map(iterate, iterables), strict=python_test(strict))
        return _counted(zipped, lambda *lengths: min(lengths, default=0), iterables)
    extents = [source.extent for source in sources if source.extent is not None]
    if python_test(strict) and len({source.extent for source in sources}) > 1:
        return adopt(zip(*map(Cursor, sources), strict=True))
    return Cursor(
        Indexed(
            functools.reduce(minimum, extents) if extents else None,
            lambda position: tuple(source.item(position) for source in sources),
            tuple(each for source in sources for each in source.lists),
            tuple(each for source in sources for each in source.checks),
        )
    )


@_makes(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    if python_type(start) is not int or python_type(step) is not int:
        return adopt(
            itertools.accumulate(
                itertools.repeat(step), functools.partial(binary, "add"), initial=start
            )
        )
    return Cursor(
        Indexed(None, lambda position: from_index(to_index(start) + position * to_index(step)))
    )


@_makes(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    iterable = own_iterator(iterable)
    if isinstance(iterable, Generator | Producer | Paced):
        position = Accumulator(from_index(to_index(start) - 1))

        def numbered(item: Any) -> tuple[Any, Any]:
            position.set(binary("add", position.value, 1))
            return position.value, item

        return mapped(iterable, numbered)
    return _counted(_zip(_count(from_index(to_index(start))), iterable), int, [iterable])


@handles(reversed)
def _reversed(sequence: Any, /) -> Any:
    if method := user_method(sequence, "__reversed__"):
        return method()
    source = None if isinstance(sequence, Iterator) else indexed(sequence, lists_too=True)
    if source is not None and source.extent is not None:
        last: Index = source.extent - 1
        return Cursor(
            Indexed(source.extent, lambda position: source.item(last - position), source.lists)
        )
    is_mapping = issubclass(python_type(sequence), Mapping)
    if (get := user_method(sequence, "__getitem__")) and not is_mapping:
        return mapped(make_range(length(sequence) - 1, -1, -1), get)
    if rows.has_rows(sequence) or get:
        sequence = [*iterate(sequence)]
    require_understood(sequence, "reversed")
    return adopt(reversed(sequence))


@_makes(map)
def _map(function: Any, *iterables: Any) -> Any:
    if not iterables:
        raise TypeError("map() must have at least two arguments.")
    if len(iterables) == 1:
        return mapped(iterables[0], convert_call(function))
    return _starmap(function, _zip(*iterables))


@_makes(itertools.starmap)
def _starmap(function: Any, iterable: Any) -> Any:
    return mapped(iterable, lambda items: convert_call(function)(*iterate(items)))


@_makes(filter)
def _filter(function: Any, iterable: Any) -> Any:
    return mapped(
        iterable,
        lambda item: item,
        (lambda item: item) if function is None else convert_call(function),
    )


@handles(iter)
def _iter(iterable: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return adopt(iter(convert_call(iterable), *sentinel))
    if method := user_method(iterable, "__iter__"):
        return method()
    source = None if isinstance(iterable, Iterator) else indexed(iterable)
    return iterate(iterable) if source is None else Cursor(source)


def _search(iterator: Generator | Producer, *default: Any) -> tuple[Any] | None:
    """Stage `next` as a loop that stops at the first item. Return `(item,)`, or None to decline."""
    trace = current_trace()
    if isinstance(iterator, Generator) and iterator.is_filtered:
        is_search = not trace.strategy.unroll
    else:
        is_search = trace.strategy.searches
        trace.hints.add(Hint.ADVANCED_GENERATOR)
    found, done = Accumulator(default[0] if default else UNDEFINED), Accumulator(False)

    def take(item: Any) -> None:
        found.set(item)
        done.set(True)

    if not (is_search and iterator.push(take, Variables(), lambda: done.value)):
        return None
    trace.hints.add(Hint.ROLLED_SHORT_LOOP)
    if not default:
        choose(done.value, lambda: None, _stop)
    return (found.value,)


def _stop() -> NoReturn:
    raise StopIteration


def _next_if_any(cursor: Cursor, *default: Any) -> Any:
    """Stage `next` as a branch on whether an item is left."""
    source = cursor.rest()
    assert source.extent is not None
    cursor.skip()

    def ended() -> Any:
        cursor.at_end()
        return default[0] if default else _stop()

    return choose(from_index(source.extent) > 0, lambda: source.item(0), ended)


@handles(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    if isinstance(iterator, Generator | Producer) and (found := _search(iterator, *default)):
        return found[0]
    if user_method(iterator, "__next__"):
        iterator = iterate(iterator)
    if python_type(iterator) is np.flatiter:
        raise TranslationError(
            "`next` cannot advance `.flat` in compiled code", "use `iter(a.ravel())`"
        )
    require_rewindable(iterator)
    extent = iterator.rest().extent if isinstance(iterator, Cursor) else None
    if not isinstance(extent, int | None) and unknowns_in(extent):
        return _next_if_any(iterator, *default)
    return next(iterator, *default)


@_makes(itertools.product)
def _product(*iterables: Any, repeat: Any = 1) -> Any:
    iterables = tuple(tuple(iterate(x)) if isinstance(x, Iterator) else x for x in iterables)
    repeat = concretely(repeat, "`repeat`")
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    iterables *= repeat
    if iterables and all(isinstance(each, _ROLLABLE) for each in iterables):
        return _nested_loops(tuple(map(_as_of_now, iterables)))
    pools = [tuple(iterate(each)) for each in iterables]
    return _counted(itertools.product(*pools), lambda *lengths: math.prod(lengths), pools)


def _counted(iterator: Any, count: Callable[..., int], parts: Sequence[Any]) -> Any:
    """Adopt an iterator, whose length is `count` of its parts', so that a runaway is foreseen."""
    watchdog = current_trace().watchdog
    lengths = [*map(watchdog.length_of, parts)]
    return watchdog.note_length(adopt(iterator), None if None in lengths else count(*lengths))


@handles(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Any:
    pool, size = tuple(iterate(iterable)), concretely(r, "`permutations`")
    return _counted(itertools.permutations(pool, size), lambda n: math.perm(n, size), [pool])


def _as_of_now(items: Any) -> Any:
    """Snapshot a vector, since the combinatoric iterators read all their items at once."""
    return items.copy() if isinstance(items, Array) and items.ndim == 1 else items


def _nested_loops(levels: tuple[Any, ...]) -> Generator:
    clauses = [("for", lambda *bound, each=each: each, lambda item: (item,)) for each in levels]
    return Generator(levels[0], clauses, lambda *bound: bound)


@_makes(itertools.combinations)
def _combinations(iterable: Any, r: Any) -> Any:
    size = concretely(r, "the length of a combination")
    source = indexed(_as_of_now(iterable)) if isinstance(iterable, _ROLLABLE) else None
    if source is None or source.extent is None or not isinstance(size, int) or size < 1:
        pool = tuple(iterate(iterable))
        return _counted(itertools.combinations(pool, size), lambda n: math.comb(n, size), [pool])
    end = from_index(source.extent)
    clause = ("for", lambda *bound: make_range(bound[-1] + 1, end), lambda item: (item,))
    return Generator(
        make_range(end),
        [clause] * size,
        lambda *bound: tuple(source.item(to_index(position)) for position in bound),
    )


@_makes(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for size in sizes:
        require_at_least(to_index(size), 0, ValueError, "negative dimensions are not allowed")
    return _product(*map(make_range, sizes))


@_makes(itertools.pairwise)
def _pairwise(iterable: Any, /) -> Any:
    source = None if isinstance(iterable, Iterator) else indexed(iterable)
    if source is None or source.extent is None:
        return adopt(itertools.pairwise(iterate(iterable)))
    site, count = user_location(), maximum(source.extent, 1) - 1
    if site in current_trace().strategy.following:
        return _carried_pairs(source, count)
    original = [[*items] for items in source.lists]
    vector = iterable if isinstance(iterable, Array) and iterable.ndim == 1 else None
    version = None if vector is None else vector.storage.get()[0]

    def require_unwritten() -> None:
        if vector is not None and vector.storage.get()[0] is not version:
            raise Retry(Request.FOLLOW_CHANGING_LIST, site)

    def pair(position: Index) -> tuple[Any, Any]:
        # Python keeps the first item of a pair from the step before, whereas this reads it again.
        for items, old in zip(source.lists, original, strict=True):
            if not same_items(items, old):
                raise ChangedListError(items)
        return source.item(position), source.item(position + 1)

    return Cursor(Indexed(count, pair, source.lists, (require_unwritten,)))


def _carried_pairs(source: Indexed, count: Index) -> Generator:
    """The pairs of a vector that is written meanwhile, each item of which is read only once."""
    previous = Accumulator(UNDEFINED)

    def pair(position: Any) -> tuple[Any, Any]:
        first = choose(position == 0, lambda: source.item(0), lambda: previous.value)
        previous.set(source.item(to_index(position) + 1))
        return first, previous.value

    return mapped(make_range(from_index(count)), pair)


@_makes(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    step = functools.partial(binary, "add") if func is None else convert_call(func)
    so_far = Accumulator(_NOTHING_YET)

    def running(item: Any) -> Any:
        so_far.set(
            dispatch(lambda old: item if old is _NOTHING_YET else step(old, item), so_far.value)
        )
        return so_far.value

    return mapped(iterable if initial is None else _chain((initial,), iterable), running)


@_makes(itertools.chain)
def _chain(*iterables: Any) -> Generator:
    return _flattened(iterables)


def _flattened(iterables: Any) -> Generator:
    clause = ("for", lambda inner: inner, lambda item: (item,))
    return Generator(iterables, [clause, clause], lambda inner, item: item)


@_makes(itertools.islice)
def _islice(iterable: Any, /, *bounds: Any) -> Any:
    stop = bounds[0] if len(bounds) == 1 and python_type(bounds[0]) is int else None
    is_long = isinstance(stop, Scalar) or (stop or 0) > _LONGEST_UNROLLED_SLICE
    trace = current_trace()
    may_take_over = stop is not None and isinstance(iterable, Generator | Producer)
    if may_take_over:
        trace.hints.add(Hint.ADVANCED_GENERATOR)
    if (not is_long or trace.strategy.unroll) and not (may_take_over and trace.strategy.searches):
        return _over_one_iterable(itertools.islice, iterable, *bounds)
    require_at_least(to_index(stop), 0, ValueError, "the stop of islice() must not be negative")
    trace.hints.add(Hint.ROLLED_SHORT_LOOP)
    return mapped(_zip(make_range(stop), iterable), lambda pair: pair[1])


@_makes(itertools.takewhile)
def _take_while(predicate: Any, iterable: Any, /) -> Prefix:
    return Prefix(iterable, convert_call(predicate))


@_makes(itertools.repeat)
def _repeat(object: Any, times: Any = None) -> Any:
    return Cursor(Indexed(None if times is None else to_index(times), lambda position: object))


@handles(itertools.tee)
def _tee(iterable: Any, count: Any = 2, /) -> Any:
    return tuple(map(adopt, itertools.tee(iterate(iterable), concretely(count, "`tee`"))))


@handles(itertools.groupby)
def _group_by(iterable: Any, key: Any = None) -> Any:
    groups = itertools.groupby(iterate(iterable), None if key is None else convert_call(key))
    return adopt((name, adopt(group)) for name, group in groups)


def _over_one_iterable(function: Any, iterable: Any, /, *args: Any, **kwargs: Any) -> Any:
    return adopt(function(iterate(iterable), *concretely(args, f"`{function.__name__}`"), **kwargs))


def _over_iterables(function: Any, /, *iterables: Any, **kwargs: Any) -> Any:
    return adopt(function(*map(iterate, iterables), **kwargs))


def _with_predicate(function: Any, predicate: Any, iterable: Any, /) -> Any:
    test = convert_call(bool if predicate is None else predicate)
    return adopt(function(lambda item: python_test(test(item)), iterate(iterable)))


for _wrapper, _names in (
    (
        _over_one_iterable,
        "batched combinations_with_replacement cycle",
    ),
    (_over_iterables, "compress zip_longest"),
    (_with_predicate, "dropwhile filterfalse"),
):
    for _function in filter(None, (getattr(itertools, name, None) for name in _names.split())):
        handles(_function)(functools.partial(_wrapper, _function))


@rule
def _iterator_methods(callee: Any) -> Handler | None:
    if not isinstance(callee, BuiltinMethodType | MethodWrapperType):
        return None
    if callee.__self__ is itertools.chain:
        return _flattened
    if isinstance(callee.__self__, GeneratorType):
        require_rewindable(callee.__self__)
        return callee
    return None
