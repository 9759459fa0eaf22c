"""A model's result as a flat list of named arrays, for callers that are not Python functions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Choice, Slot, Text
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.ops import elementwise

from .model import Model
from .portable import Ragged, leaves


def flattened(model: Model) -> Model:
    """A copy of the model whose result is a dict of array slots, by output name.

    None and constant text are left out.
    """
    model = model.with_program(model.program.clone())
    block, builder = model.program.global_block(), Builder(model.program)
    taken = {variable.name for variable in block.parameters}
    result: dict[str, Slot] = {}
    for name, leaf in _named_leaves(model.result):
        if not isinstance(leaf, Slot):
            block.results.append(_output_for(leaf, builder, model.name))
            leaf = Slot(len(block.results) - 1)
        while name in result or name in taken:
            name += "_"
        result[name] = Slot(leaf.position)
    return replace(model, result=result)


def _named_leaves(result: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a result that become outputs, each under a name made from its path."""
    for path, leaf in leaves(result):
        name = path if path[:1].isalpha() else f"output_{path}".rstrip("_")
        name = name.replace(".", "_")
        if isinstance(leaf, Ragged):
            yield name, leaf.values
            yield from ((f"{name}_offsets_{k}", slot) for k, slot in enumerate(leaf.offsets))
        elif isinstance(
            leaf, Slot | Choice | Text | int | float | complex | np.generic | np.ndarray
        ):
            yield name, leaf


def _output_for(leaf: Any, builder: Builder, function: str) -> Variable:
    """Appends the ops for a leaf that is not an output of the Program yet."""
    if not isinstance(leaf, Choice | Text):
        return builder.constant(leaf)
    if isinstance(leaf, Choice) and (chosen := _chosen(leaf, builder)) is not None:
        return chosen
    what = "text" if isinstance(leaf, Text) else "a value whose type depends on the data"
    raise TranslationError(
        f"`{function}` returns {what}, but here the outputs are a fixed list of arrays",
        "return arrays and numbers, of the same types on every path",
    )


def _chosen(choice: Choice, builder: Builder) -> Variable | None:
    """The selected option, if all have one dtype and shape, as a 0-d array and a scalar may."""
    results = builder.block.results
    if not all(isinstance(option, Slot) for option in choice.options.values()):
        return None
    tag = results[choice.tag.position]
    options: list[tuple[int, Variable]]
    options = [(k, results[slot.position]) for k, slot in choice.options.items()]
    (_, chosen), *others = options
    if tag.shape not in ((), chosen.shape) or any(x.type != chosen.type for _, x in others):
        return None
    for number, option in others:
        is_chosen = builder.emit(elementwise.equal, tag, builder.constant(tag.dtype.type(number)))
        chosen = builder.emit(elementwise.where, is_chosen, option, chosen)
    return chosen
