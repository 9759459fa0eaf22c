"""Layers that hold a collection of others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .layer import Layer, require_name


class LayerList(Layer):
    """A list whose Layers count as sublayers, named by their positions or by `add_sublayer`."""

    _has_names = False

    def __init__(self, sublayers: Iterable[Any] | None = ()) -> None:
        self._layers: list[Any] = []
        """Each Layer, or for one with a name, the name of the attribute that holds it."""
        self.extend(() if sublayers is None else sublayers)

    def _held(self) -> list[Any]:
        """The Layers in order, with each name replaced by the Layer that it refers to."""
        if not self._has_names:
            return self._layers
        return [getattr(self, x) if isinstance(x, str) else x for x in self._layers]

    def _names(self) -> list[str]:
        return [x if isinstance(x, str) else str(k) for k, x in enumerate(self._layers)]

    def _members(self) -> list[tuple[str, Any]]:
        held = dict(zip(self._names(), self._held(), strict=True))
        others = [x for x in super()._members() if x[0] != "_layers" and x[0] not in held]
        return [*held.items(), *others]

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Append `sublayer` under a name, or replace the Layer of that name. Returns `sublayer`."""
        _require_callable(self, sublayer)
        if name in self._names():
            self[name] = sublayer
        else:
            self._set_member(name, sublayer)
            self._layers.append(name)
            self._has_names = True
        return sublayer

    def append(self, sublayer: Any) -> None:
        """Add a Layer at the end."""
        _require_callable(self, sublayer)
        if hasattr(self, str(len(self._layers))):
            raise ValueError(f"the name '{len(self._layers)}' is taken: use `add_sublayer`")
        self._layers.append(sublayer)

    def extend(self, sublayers: Iterable[Any]) -> None:
        """Add several Layers at the end."""
        for sublayer in sublayers:
            self.append(sublayer)

    def insert(self, index: int, sublayer: Any) -> None:
        """Add a Layer before position `index`. Those after it that have no name are renumbered."""
        _require_callable(self, sublayer)
        layers = [*self._layers[:index], sublayer, *self._layers[index:]]
        names = {x for x in layers if isinstance(x, str)}
        if taken := [k for k, x in enumerate(layers) if str(k) in names and not isinstance(x, str)]:
            raise ValueError(f"the name '{taken[0]}' is taken by another Layer")
        self._layers = layers

    def _position(self, key: Any) -> Any:
        """The position of the Layer with this name. An int or a slice is returned unchanged."""
        if not isinstance(key, str):
            return key
        if key not in self._names():
            raise KeyError(key)
        return self._names().index(key)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._held())

    def __getitem__(self, key: int | slice | str) -> Any:
        return self._held()[self._position(key)]

    def __setitem__(self, key: int | str, sublayer: Any) -> None:
        position = self._position(key)
        if isinstance(position, int) and isinstance(self._layers[position], str):
            setattr(self, self._layers[position], sublayer)
        else:
            self._layers[position] = sublayer


class Sequential(LayerList):
    """Calls its Layers in order, each on the result of the one before.

    A Layer may be given as a pair `(name, layer)`, or all of them as one dict.
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        is_dict = len(layers) == 1 and isinstance(layers[0], dict)
        for entry in layers[0].items() if is_dict else layers:
            if not (isinstance(entry, (tuple, list)) and entry and isinstance(entry[0], str)):
                self.append(entry)
            elif len(entry) != 2 or entry[0] in self._names():
                raise ValueError(f"{entry[0]!r} has to name exactly one Layer")
            else:
                self.add_sublayer(entry[0], entry[1])

    def __getitem__(self, key: int | slice | str) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)
        kept = self._layers[key]
        return Sequential(*[(x, getattr(self, x)) if isinstance(x, str) else x for x in kept])

    def forward(self, x: Any) -> Any:
        for layer in self._held():
            x = layer(x)
        return x


class LayerDict(Layer):
    """A dict whose Layers count as sublayers, named by their keys."""

    def __init__(self, sublayers: Any = None) -> None:
        self._layers: dict[str, Any] = {}
        self.update(() if sublayers is None else sublayers)

    def _members(self) -> list[tuple[str, Any]]:
        return [*self._layers.items(), *[x for x in super()._members() if x[0] != "_layers"]]

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """`self[name] = sublayer`. Returns `sublayer`."""
        self[name] = sublayer
        return sublayer

    def update(self, sublayers: Any) -> None:
        """Add the Layers of a dict, a LayerDict or a list of pairs."""
        for name, sublayer in sublayers.items() if hasattr(sublayers, "items") else sublayers:
            self[name] = sublayer

    def keys(self) -> Iterable[str]:
        """The names of the Layers, in order."""
        return self._layers.keys()

    def values(self) -> Iterable[Any]:
        """The Layers, in order."""
        return self._layers.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The `(name, layer)` pairs, in order."""
        return self._layers.items()

    def pop(self, key: str) -> Any:
        """Remove the Layer of this name, and return it."""
        return self._layers.pop(key)

    def clear(self) -> None:
        """Remove all the Layers."""
        self._layers.clear()

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __contains__(self, key: str) -> bool:
        return key in self._layers

    def __getitem__(self, key: str) -> Any:
        return self._layers[key]

    def __setitem__(self, key: str, sublayer: Any) -> None:
        require_name(key)
        _require_callable(self, sublayer)
        self._layers[key] = sublayer

    def __delitem__(self, key: str) -> None:
        del self._layers[key]


def _require_callable(container: Layer, sublayer: Any) -> None:
    if not callable(sublayer):
        raise TypeError(f"{type(container).__name__} holds Layers, not a {type(sublayer).__name__}")
