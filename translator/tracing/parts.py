"""Takes apart the composite values that cross a branch or loop, and puts them together again."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tostatic.runtime.base.nests import Applied, Nest, Opaque, Template, Wrapped, constant
from tostatic.runtime.base.trees import leaves
from tostatic.runtime.staging.values import Array, Deferred, Scalar
from tostatic.runtime.tensor.tensor import Tensor

from . import facades
from .markers import Variant
from .objects import Recipe


@dataclass(frozen=True)
class ObjectRecipe:
    """The structure of a container or plain object, with its keys."""

    recipe: Recipe
    keys: tuple[Any, ...] | None
    """The keys of a dict or set; None for anything else."""
    key_kinds: tuple[str, ...] = ()
    """The dtype kind of each number in the keys, since 1, 1.0 and True are equal."""


@dataclass(frozen=True)
class DeferredRecipe:
    """The structure of a `Deferred`, a value that the host makes from its parts."""

    template: Template


@dataclass(frozen=True)
class PartialRecipe:
    """The structure of a `functools.partial`."""

    function: Any
    count: int
    keywords: tuple[str, ...]


def take_apart(value: Any) -> tuple[Hashable, Sequence[Any]]:
    """Split a value into a recipe and its parts. A deque's items are one part, a list."""
    if isinstance(value, tuple):
        return type(value), value
    if isinstance(value, Tensor):
        return Tensor, (value._data,)
    if facades.has_parts(value):
        facade = facades.lifted(value)
        return facade.recipe, facade.parts
    if type(value) is functools.partial:
        call = PartialRecipe(value.func, len(value.args), tuple(value.keywords))
        return call, (*value.args, *value.keywords.values())
    if isinstance(value, Deferred):
        parts = [Array.new(x) if x.shape else Scalar(x) for x in value.variables]
        return DeferredRecipe(value.template), parts
    recipe = Recipe.of(value)
    found, count = recipe.parts(value), len(recipe.attributes)
    if isinstance(value, dict | set):
        values = found[count].values() if isinstance(value, dict) else ()
        keys = tuple(found[count])
        return ObjectRecipe(recipe, keys, _number_kinds(keys)), (*found[:count], *values)
    if len(found) > count:
        return ObjectRecipe(recipe, None), (*found[:count], Items(found[count]))
    return ObjectRecipe(recipe, None), found


def _number_kinds(keys: tuple[Any, ...]) -> tuple[str, ...]:
    numbers = (key for key in leaves(keys) if isinstance(key, int | float | np.number | np.bool_))
    return tuple(np.dtype(type(number)).kind for number in numbers)


class Items(list[Any]):
    """The items of a deque, or of an instance of a subclass of list."""


def put_together(recipe: Hashable, parts: list[Any]) -> Any:
    """The inverse of `take_apart`."""
    if recipe is Tensor:
        if isinstance(parts[0], Variant):
            return Variant(parts[0].tag, {k: Tensor._wrap(x) for k, x in parts[0].options.items()})
        return _as_tensor(parts[0])
    if isinstance(recipe, type):
        return tuple.__new__(recipe, parts)
    if isinstance(recipe, facades.FacadeRecipe):
        return recipe.build(parts)
    if isinstance(recipe, DeferredRecipe):
        return Deferred(recipe.template, [part.read() for part in parts])
    if isinstance(recipe, PartialRecipe):
        keywords = dict(zip(recipe.keywords, parts[recipe.count :], strict=True))
        return functools.partial(recipe.function, *parts[: recipe.count], **keywords)
    assert isinstance(recipe, ObjectRecipe)
    if recipe.keys is None:
        if parts and len(parts) > len(recipe.recipe.attributes) and type(parts[-1]) is Variant:
            parts[-1]._refuse()
        return recipe.recipe.build(parts)
    count = len(recipe.recipe.attributes)
    is_dict = issubclass(recipe.recipe.kind, dict)
    items = dict(zip(recipe.keys, parts[count:], strict=True)) if is_dict else recipe.keys
    return recipe.recipe.build([*parts[:count], items])


def nest_of(recipe: Hashable, parts: list[Nest]) -> Nest:
    """The nest of what `put_together` makes, given the nest of each part."""
    if recipe is Tensor:
        return Wrapped(_as_tensor, parts[0])
    if isinstance(recipe, type):
        return tuple.__new__(recipe, parts)
    if isinstance(recipe, facades.FacadeRecipe):
        return recipe.nest(parts)
    if isinstance(recipe, DeferredRecipe):
        return Applied(recipe.template, tuple(parts))
    if isinstance(recipe, PartialRecipe):
        return Opaque(functools.partial(put_together, recipe), (parts,), "a function")
    assert isinstance(recipe, ObjectRecipe)
    if recipe.keys is None:
        return recipe.recipe.nest(parts)
    count, keys = len(recipe.recipe.attributes), [*map(constant, recipe.keys)]
    is_dict = issubclass(recipe.recipe.kind, dict)
    items = dict(zip(keys, parts[count:], strict=True)) if is_dict else keys
    return recipe.recipe.nest([*parts[:count], items])


def _as_tensor(data: Any) -> Tensor:
    """After a run, the rows of a Tensor that is on the tape are Tensors already."""
    return data if isinstance(data, Tensor) else Tensor._wrap(data)
