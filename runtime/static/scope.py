"""`Scope`: the values of persistable variables between runs."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from tostatic.runtime.tensor.lod_tensor import Holder


class Scope(MutableMapping[str, Any]):
    """Arrays by variable name. A startup Program fills it, and other Programs read and write it."""

    __module__ = "tostatic.static"  # the stable path, which pickles record

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def find_var(self, name: str) -> Any:
        """A holder with `get_tensor()` and `get_selected_rows()`, or None for an unknown name."""
        return Holder(self[name]) if name in self else None

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


_GLOBAL_SCOPE = Scope()


def global_scope() -> Scope:
    """The Scope that an Executor uses unless it is given another."""
    return _GLOBAL_SCOPE
