"""Iteration: item by item in Python, or by position so that a loop can be rolled."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tostatic.kernels.index import Index, maximum
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.library.splitting import Pieces
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar, from_index
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch, unless_none
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.places import same_items
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import current_trace

from . import characters, lists, picks
from .protocols import adopt, require_understood, untensored, user_method
from .ranges import StagedRange, unknowns_in

_SHORTEST_ROLLED_LIST = 17
_FIX = "use a `for` loop, a comprehension or `list`, which take any number of items"


@dataclass(frozen=True)
class Indexed:
    """An iterable whose items can be fetched by a run-time position."""

    extent: Index | None
    """The number of items: None if endless, and possibly negative for 0."""
    item: Callable[[Index], Any]
    lists: tuple[list[Any], ...] = ()
    """The lists that it reads, whose lengths must not change while it is in use."""
    checks: tuple[Callable[[], None], ...] = ()
    """Functions that raise if anything else that `item` relies on has changed."""

    def watch(self) -> Callable[[], None]:
        """Return a function that runs `checks`, and checks that the lists keep their lengths."""
        lengths = [rows.length(items) for items in self.lists]

        def require_unchanged() -> None:
            for check in self.checks:
                check()
            for items, length in zip(self.lists, lengths, strict=True):
                if rows.length(items) != length:
                    raise ChangedListError(items)

        return require_unchanged

    def after(self, skipped: Index) -> Indexed:
        extent = None if self.extent is None else self.extent - skipped
        return replace(self, extent=extent, item=lambda position: self.item(position + skipped))

    def positions(self, purpose: str) -> Iterator[int]:
        if self.extent is None:
            return itertools.count()
        count = from_index(maximum(self.extent, 0))
        return iter(range(count if isinstance(count, int) else count.concrete(purpose, _FIX)))


class Cursor:
    """An iterator, such as a `zip` of arrays, that a `for` loop can still roll over."""

    def __init__(self, source: Indexed, at_end: Callable[[], None] = lambda: None) -> None:
        self.source = source
        self.at_end = at_end
        """Stages the check that Python makes when a loop asks for an item after the last."""
        self._taken = 0
        self._positions: Iterator[int] | None = None
        self._require_unchanged = source.watch()
        current_trace().new(self)

    def rest(self) -> Indexed:
        self._require_unchanged()
        return self.source.after(self._taken)

    def skip(self) -> None:
        """Pass over the next item, if there is one."""
        self.source, self._taken, self._positions = self.rest().after(1), 0, None

    def exhaust(self) -> None:
        self.source, self._positions = Indexed(0, self.source.item), iter(())

    def hand_over(self) -> None:
        """Forbid further use, since a consumer advances it by an amount that may depend on data."""
        current_trace().frozen[id(self)] = self

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        self._require_unchanged()
        self._positions = self._positions or self.source.positions("iterating item by item")
        item = self.source.item(next(self._positions))
        self._taken += 1
        return item


class ChangedListError(TranslationError):
    """Raised when a list changes, depending on the data, during a loop over it."""

    def __init__(self, items: list[Any]) -> None:
        super().__init__(
            "this list is changed, depending on the data, while a loop runs over it",
            "use a `while` loop with an index",
        )
        self.items = items


def require_rewindable(iterator: Any) -> None:
    """Refuse to advance an iterator from outside a staged branch or loop: that cannot be undone."""
    trace = current_trace()
    require_understood(iterator, "iterated over")
    if id(iterator) in trace.frozen:
        raise TranslationError(
            "this iterator is used again after a loop or another iterator took it over",
            "index a list or an array instead",
        )
    if trace.birth(iterator) < trace.path_start:
        raise TranslationError(
            "an iterator is advanced inside a branch or loop that depends on the data",
            "index a list or an array instead, or make the iterator inside the branch",
        )


def indexed(value: Any, lists_too: bool = False) -> Indexed | None:
    """Return `value` as an `Indexed` if a loop over it can be rolled, else None."""
    if isinstance(value, range):
        extent = max(0, -((value.start - value.stop) // value.step))
        if max(abs(value.start), abs(value.stop)) >= 2**63:
            return None
        return Indexed(extent, lambda position: from_index(value.start + position * value.step))
    if isinstance(value, StagedRange):
        return Indexed(value.extent(), lambda k: from_index(value.first + k * value.stride))
    if isinstance(value, Pieces):
        return Indexed(value.length, value.item)
    if isinstance(value, Array | Tensor):
        if not value.ndim:
            raise TypeError("iteration over a 0-d array")
        return Indexed(untensored(value).sizes[0], lambda position: value[from_index(position)])
    if isinstance(value, Facade):
        count, growing = value.extent(), tuple(x for x in value.parts if type(x) is list)
        return Indexed(count, lambda position: value.item_at(from_index(position)), growing)
    if isinstance(value, Cursor):
        require_rewindable(value)
        return value.rest()
    if rows.has_rows(value):
        return _indexed_list(value)
    trace = current_trace()
    if lists_too and not trace.builder.probing and picks.are_alike(value):
        return indexed_like_items(value)
    if (
        not (lists_too and is_long_sequence(value))
        or trace.strategy.unroll
        or trace.builder.probing
    ):
        return None
    trace.hints.add(Hint.ROLLED_SHORT_LOOP)
    if type(value) is str:
        return Indexed(len(value), functools.partial(characters.at, value))
    return _indexed_list(value)


def is_long_sequence(value: Any) -> bool:
    """Whether `value` is a list, tuple or str long enough for a loop over it to be rolled."""
    return type(value) in (list, tuple, str) and len(value) >= _SHORTEST_ROLLED_LIST


def indexed_like_items(items: Any) -> Indexed:
    """A list or tuple for which `picks.are_alike` holds, as an `Indexed`."""

    def item(position: Index) -> Any:
        if isinstance(position, int):
            return lists.get_item(items, position)
        return picks.unroll(position) if rows.has_rows(items) else picks.pick(items, position)

    return Indexed(len(items), item, () if isinstance(items, tuple) else (items,))


def _indexed_list(items: Any) -> Indexed | None:
    original, is_plain = [*items], not rows.has_rows(items)
    packed = lists.as_rows(items, scalars_only=is_plain)
    if packed is None:
        return None

    def item(position: Index) -> Any:
        is_live = not same_items(items, original) or current_trace().deferred.is_table(items)
        if is_live or (is_plain and isinstance(position, int)):
            return lists.get_item(items, position)
        return packed.item(from_index(position))

    return Indexed(packed.count, item, () if isinstance(items, tuple) else (items,))


def own_iterator(value: Any) -> Any:
    """Call a user container's `__iter__`, since a loop may be able to roll over the result."""
    method = None if user_method(value, "__next__") else user_method(value, "__iter__")
    return method() if method else value


def iterate(value: Any) -> Iterator[Any]:
    """Evaluate `iter(value)`, to take its items one by one while tracing."""
    if isinstance(value, Variant):
        value = unless_none(value)
    if method := user_method(value, "__iter__"):
        result = method()
        return _advance(result) if user_method(result, "__next__") else iterate(result)
    if method := user_method(value, "__getitem__") if not hasattr(value, "__iter__") else None:
        return adopt(_by_subscript(method))  # type: ignore[no-any-return]
    if isinstance(value, Facade) and (source := indexed(value)):
        return Cursor(source)
    if isinstance(value, Iterator):
        require_rewindable(value)
        return value
    if isinstance(value, StagedRange | Deferred):
        value = value.concrete("iterating item by item")
    if isinstance(value, Array) and value.ndim and isinstance(count := value.shape[0], Scalar):
        count.concrete("taking the items of this array one by one", _FIX)
    require_understood(value, "iterated over")
    if isinstance(value, list):
        return adopt(_live_items(value))  # type: ignore[no-any-return]
    if rows.has_rows(value):
        return iterate(adopt([*value]))
    if type(value) is set:
        value = current_trace().deferred.members_in_order(value)
    if isinstance(value, Scalar):
        raise TypeError(f"'{value.python_type.__name__}' object is not iterable")
    return adopt(iter(value))  # type: ignore[no-any-return]


def _live_items(items: list[Any]) -> Iterator[Any]:
    if rows.has_rows(items):
        original = [*items]
        for item in rows.expanded(original, "taking this list item by item"):
            yield item
            if not same_items(items, original):
                raise ChangedListError(items)
        return
    length = len(items)
    for item in list.__iter__(items):
        yield item
        if items and (len(items) != length or isinstance(items[-1], Rows)) and rows.has_rows(items):
            raise ChangedListError(items)


def _advance(iterator: Any) -> Iterator[Any]:
    def items() -> Iterator[Any]:
        while method := user_method(iterator, "__next__"):
            try:
                with _expecting(StopIteration):
                    item = method()
            except StopIteration:
                return
            yield item

    return adopt(items())  # type: ignore[no-any-return]


def _by_subscript(get: Callable[[int], Any]) -> Iterator[Any]:
    for position in itertools.count():
        try:
            with _expecting(IndexError):
                item = get(position)
        except IndexError:
            return
        yield item


def _expecting(kind: type[BaseException]) -> Any:
    from .exceptions import catching

    return catching(lambda: kind)


def unpack(value: Any, count: int, star: int | None) -> Any:
    """Unpack into exactly `count` items, of which the one at `star` is a list of the rest."""
    if isinstance(value, Variant):
        return dispatch(lambda option: tuple(unpack(option, count, star)), value)
    has_positions = isinstance(value, Array | Tensor | Facade) or rows.has_rows(value)
    source = indexed(value) if has_positions else None
    if source is not None and not isinstance(source.extent, int | None):
        is_sized_by_data = isinstance(value, Array) and unknowns_in(source.extent)
        if star is None or type(value) is list or is_sized_by_data:
            return _unpack_by_position(value, source, source.extent, count, star)
    iterator = iterate(value)
    items = [*iterator] if star is not None else [*itertools.islice(iterator, count + 1)]
    needed = count - (star is not None)
    if len(items) < needed:
        least = "" if star is None else "at least "
        raise ValueError(
            f"not enough values to unpack (expected {least}{needed}, got {len(items)})"
        )
    if star is None:
        if len(items) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        return items
    end = len(items) - (needed - star)
    return [*items[:star], adopt(items[star:end]), *items[end:]]


def _unpack_by_position(
    value: Any, source: Indexed, length: Index, count: int, star: int | None
) -> list[Any]:
    trace, needed = current_trace(), count - (star is not None)
    size = trace.builder.index(length)
    test = elementwise.equal if star is None else elementwise.greater_equal
    message = f"expected {needed} values to unpack, got {{}}"
    if star is not None:
        message = f"not enough values to unpack (expected at least {needed}, got {{}})"
    fits = trace.emit(test, size, trace.builder.index(needed))
    trace.check(fits, Failure.with_message(ValueError, message), size)
    if star is None:
        return [source.item(position) for position in range(count)]
    last = range(star - needed, 0)
    if type(value) is list:
        rest = lists.get_slice(value, slice(star, last.start or None))
    else:
        from .comprehensions import collect

        rest = collect("list", value[star : last.start or None])
    return [*map(source.item, range(star)), rest, *(source.item(length + k) for k in last)]


def _without_none(value: Variant) -> Any:
    return unless_none(value) if any(x is None for x in value.options.values()) else value


def starred(value: Any) -> Iterator[Any]:
    """Return the items of `*value`, in a call, a tuple or a set."""
    if isinstance(value, Variant):
        # The copies merge into one tuple if they have the same length.
        value = dispatch(lambda option: (*iterate(option),), _without_none(value))
    return iterate(value)


def mapping(value: Any) -> Any:
    """Return a plain mapping for `**value`."""
    if isinstance(value, Variant):
        # The copies merge into one dict if they have the same keys.
        value = dispatch(lambda option: adopt({**mapping(option)}), _without_none(value))
    if isinstance(value, Variant):
        value._refuse()
    if get := user_method(value, "__getitem__"):
        keys = user_method(value, "keys") or value.keys
        return {key: get(key) for key in iterate(keys())}
    require_understood(value, "unpacked")
    return value
