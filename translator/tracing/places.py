"""The Python locations that traced code can write, as places for the journal."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from types import CellType, MemberDescriptorType
from typing import Any

from tostatic.runtime.staging.journal import Place

from .markers import UNBOUND, UNDEFINED, UNREAD, AppendOnlyList

MUTABLE_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)
VIEWS_OF_DICTS = {
    type(getattr(kind(), name)()): name
    for kind in (dict, collections.OrderedDict)
    for name in ("keys", "values", "items")
}


class PythonPlace(Place):
    """A place that holds a Python value, which branches and loops merge by its abstract value."""

    def resolve(self, content: Any) -> Any:
        """Turn the result of `get` into a traced value."""
        return content

    def traced(self) -> Any:
        """The traced value that the place holds now."""
        return self.resolve(self.get())

    def same(self, first: Any, second: Any) -> bool:
        """Whether two results of `get` show the place unchanged."""
        return first is second


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def set_cell(cell: CellType, value: Any) -> None:
    if value is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = value


class Cell(PythonPlace):
    """A closure cell, which is where a converted function keeps a local variable."""

    def __init__(self, cell: CellType, name: str, born: int = 0) -> None:
        self.key, self.born = id(cell), born
        self.cell, self.name = cell, name

    def get(self) -> Any:
        return cell_value(self.cell)

    def set(self, value: Any) -> None:
        set_cell(self.cell, value)


def same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two sequences hold the very same objects, in the same order."""
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def container_base(container: Any) -> Any:
    return next(base for base in MUTABLE_CONTAINERS if isinstance(container, base))


def contents_of(container: Any) -> Any:
    """A container's items as a plain list or dict, whatever a subclass overrides."""
    base = container_base(container)
    return (
        dict(base.items(container)) if isinstance(container, dict) else [*base.__iter__(container)]
    )


def fill(container: Any, contents: Any) -> None:
    base = container_base(container)
    # A dict that keeps its keys may be in the middle of an iteration.
    if not (isinstance(container, dict) and [*base.keys(container)] == [*contents]):
        base.clear(container)
    if isinstance(container, dict):
        for key, value in contents.items():
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, contents)


class Contents(PythonPlace):
    """All the items of a list, dict, set or deque."""

    def __init__(self, container: Any, born: int) -> None:
        self.key, self.born = (id(container), None), born
        self.container = container

    def get(self) -> Any:
        return contents_of(self.container)

    def set(self, value: Any) -> None:
        if value is not UNDEFINED:
            fill(self.container, value)

    def resolve(self, content: Any) -> Any:
        is_set = isinstance(self.container, set) and content is not UNDEFINED
        return set(content) if is_set else content

    def same(self, first: Any, second: Any) -> bool:
        if isinstance(first, dict):
            first, second = ([*each, *each.values()] for each in (first, second))
        return same_items(first, second)


def _slot(owner: Any, name: str) -> Any:
    found = getattr(type(owner), name, None)
    return found if isinstance(found, MemberDescriptorType) else None


def own_attribute(owner: Any, name: str) -> Any:
    """The attribute that an instance itself stores, or UNBOUND. Runs none of the user's code."""
    if slot := _slot(owner, name):
        try:
            return slot.__get__(owner)
        except AttributeError:
            return UNBOUND
    return getattr(owner, "__dict__", {}).get(name, UNBOUND) if has_dict(owner) else UNBOUND


def stored_under(owner: Any, name: str) -> Any:
    """The value that an instance, a class or a module's dict itself stores, or UNBOUND."""
    if isinstance(owner, type) or type(owner) is dict:
        return (vars(owner) if isinstance(owner, type) else owner).get(name, UNBOUND)
    return own_attribute(owner, name)


def has_dict(owner: Any) -> bool:
    # A thread-local object has a `__dict__` for each thread, and from Python 3.13 no slot for one.
    return bool(type(owner).__dictoffset__) or issubclass(type(owner), threading.local)


def is_its_own_dict(owner: Any) -> bool:
    """Whether an object has run `self.__dict__ = self`, which makes its items its attributes."""
    return isinstance(owner, dict) and has_dict(owner) and vars(owner) is owner


def own_attribute_names(owner: Any) -> list[str]:
    slots = [
        name
        for base in type(owner).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and own_attribute(owner, name) is not UNBOUND
    ]
    return [*slots, *(vars(owner) if has_dict(owner) else ())]


def set_own_attribute(owner: Any, name: str, value: Any) -> None:
    if value is UNBOUND and own_attribute(owner, name) is UNBOUND:
        return
    if isinstance(owner, type):
        type.__delattr__(owner, name) if value is UNBOUND else type.__setattr__(owner, name, value)
    elif slot := _slot(owner, name):
        slot.__delete__(owner) if value is UNBOUND else slot.__set__(owner, value)
    else:
        set_entry(vars(owner), name, value)


def set_entry(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is UNBOUND:
        namespace.pop(name, None)
    else:
        namespace[name] = value


class Attribute(PythonPlace):
    """An attribute of an object that the trace made."""

    def __init__(self, owner: Any, name: str, born: int) -> None:
        self.key, self.born = (id(owner), name), born
        self.owner, self.name = owner, name

    def get(self) -> Any:
        return own_attribute(self.owner, self.name)

    def set(self, value: Any) -> None:
        set_own_attribute(self.owner, self.name, value)


class Overlay(PythonPlace):
    """A global, or an attribute of the caller's object. Tracing never touches the real one."""

    def __init__(
        self, load: Callable[[bool], Any], on_read: Callable[[Overlay, bool, Any], None]
    ) -> None:
        self.key, self.born = id(self), 0
        self.original: Any = UNREAD
        self._load, self._on_read = load, on_read
        self._content: Any = UNREAD

    def get(self) -> Any:
        return self._content

    def set(self, value: Any) -> None:
        self._content = value

    def read(self, appends: bool = False) -> Any:
        """The traced value, captured on first use. With `appends`, it is only appended to."""
        value = self.resolve(self._content, appends)
        self._on_read(self, appends, value)
        return value

    def resolve(self, content: Any, appends: bool = False) -> Any:
        if content is not UNREAD:
            return content
        if self.original is UNREAD or (isinstance(self.original, AppendOnlyList) and not appends):
            self.original = self._load(appends)
        return self.original

    def same(self, first: Any, second: Any) -> bool:
        first, second = (self.original if each is UNREAD else each for each in (first, second))
        return first is second
