"""Walks over trees: the nested tuples, lists and dicts in which arguments and results come."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeGuard


def is_python_tuple(value: Any) -> TypeGuard[tuple[Any, ...]]:
    """Whether `value` is a tuple that `tuple.__new__` can rebuild from its items.

    A tuple type that is written in C, such as `time.struct_time` or `torch.Size`, has a constructor
    of its own and may have hidden fields. Its instances are leaves.
    """
    kind = type(value)
    if kind is tuple or not issubclass(kind, tuple):
        return kind is tuple
    constructor = getattr(kind.__new__, "__self__", tuple)
    return constructor is tuple and not hasattr(kind, "n_sequence_fields")


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of `tree` with `change` applied to each leaf.

    Python's tuples, slices, and plain lists and dicts are rebuilt. A tuple's attributes are kept
    unchanged. A subclass of list or dict is a leaf, since it may have a constructor of its own.
    """
    if is_python_tuple(tree):
        copy = tuple.__new__(type(tree), [map_leaves(change, item) for item in tree])
        if hasattr(tree, "__dict__"):
            vars(copy).update(vars(tree))
        return copy
    if type(tree) is list:
        return [map_leaves(change, item) for item in tree]
    if type(tree) is dict:
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if type(tree) is slice:
        return slice(*map_leaves(change, (tree.start, tree.stop, tree.step)))
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    """The leaves that `map_leaves` visits, in order."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def flatten(tree: Any, containers: tuple[type, ...] = (list, tuple)) -> Iterator[Any]:
    """Lazily yields the leaves under instances of `containers`, subclasses included.

    The children of a dict are its values, and those of a slice are its start, stop and step.
    """
    if not isinstance(tree, containers):
        yield tree
        return
    children: Any = tree
    if isinstance(tree, dict):
        children = tree.values()
    elif isinstance(tree, slice):
        children = (tree.start, tree.stop, tree.step)
    for child in children:
        if isinstance(child, containers):
            yield from flatten(child, containers)
        else:
            yield child
