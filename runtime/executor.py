"""Runs a Program that is fed and fetched by name."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .backends.selection import Runner, compile_program
from .ir.program import Program, Variable, variables_in
from .passes import optimize
from .places import CPUPlace, CUDAPlace, require_place
from .scope import Scope, global_scope
from .tensor import Tensor
from .tensor_functions import on


class _Compiled(NamedTuple):
    runner: Runner
    parameters: list[Variable]
    stored: list[str]
    """The persistable variables that it defines, which follow the fetched ones in its outputs."""


class Executor:
    """Compiles each Program once for each list of fetches."""

    def __init__(self, place: CPUPlace | CUDAPlace | None = None) -> None:
        require_place(place)
        self._place = place
        self._compiled: weakref.WeakKeyDictionary[Program, dict[Hashable, _Compiled]]
        self._compiled = weakref.WeakKeyDictionary()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Any] | None = None,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """The fetched variables, given as such or by name: arrays, or else Tensors.

        A Program that writes to an input writes to the array that is fed.
        """
        if not isinstance(program, Program):
            raise TypeError(f"`run` takes a Program, not {program!r}")
        scope = global_scope() if scope is None else scope
        fetches = fetch_list if isinstance(fetch_list, list | tuple | None) else [fetch_list]
        names = tuple(_name_of(each) for each in fetches or ())
        feed = {name: _unwrapped(value) for name, value in (feed or {}).items()}
        _require_inputs(program, feed)
        on_device = isinstance(self._place, CUDAPlace) or any(map(_is_on_device, feed.values()))
        with on(self._place):
            compiled = self._compile(program, names, "cuda" if on_device else "cpu")
            outputs = _run(compiled, feed, scope)
        scope.update(zip(compiled.stored, map(_as_array, outputs[len(names) :]), strict=True))
        fetched = map(_as_array, outputs[: len(names)])
        if return_numpy:
            return [value.get() if _is_on_device(value) else value for value in fetched]
        return [*map(Tensor._wrap, fetched)]

    def _compile(self, program: Program, names: tuple[str, ...], backend: str) -> _Compiled:
        source = program.global_block()
        key = (names, backend, len(source.ops), len(source.parameters))
        known = self._compiled.setdefault(program, {})
        if key not in known:
            pruned = program.clone()
            block = pruned.global_block()
            variables = block.vars
            stored = [x.name for op in block.ops for x in op.outputs if x.persistable]
            for name in names:
                if name not in variables:
                    raise ValueError(f"cannot fetch {name!r}: the Program has no such variable")
            latest = {x.home: x for x in variables.values() if x.home is not None}
            wanted = (variables[name] for name in (*names, *stored))
            block.results = [latest.get(x.home, x) for x in wanted]  # type: ignore[arg-type]
            pruned = optimize(pruned)
            _drop_unused_inputs(pruned)
            runner = compile_program(pruned, backend)
            known[key] = _Compiled(runner, pruned.global_block().parameters, stored)
        return known[key]


def _drop_unused_inputs(program: Program) -> None:
    """What the fetches do not need does not have to be fed."""
    block = program.global_block()
    used = set(block.results).union(*(op.uses() for op in block.ops))
    sizes = {x: variables_in(x.shape) for x in block.parameters}
    used |= {x for x in block.parameters if not sizes[x].isdisjoint(used)}
    used = used.union(*(sizes[x] for x in block.parameters if x in used))
    written = {output.home for op in block.walk() for output in op.outputs}
    block.parameters = [x for x in block.parameters if x in used]
    for parameter in block.parameters:
        parameter.home = parameter if parameter in written else None


def _name_of(fetch: Any) -> str:
    name = fetch if isinstance(fetch, str) else getattr(fetch, "name", None)
    if not isinstance(name, str):
        raise TypeError(f"a fetch is a variable or its name, not {fetch!r}")
    return name


def _unwrapped(value: Any) -> Any:
    return value._data if isinstance(value, Tensor) else value


def _is_on_device(value: Any) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def _as_array(value: Any) -> Any:
    return value if _is_on_device(value) else np.asarray(value)


def _require_inputs(program: Program, feed: Mapping[str, Any]) -> None:
    parameters = program.global_block().parameters
    sizes = variables_in([size for variable in parameters for size in variable.shape])
    inputs = [x.name for x in parameters if x not in sizes and not x.persistable]
    for name in feed:
        if name not in inputs:
            raise ValueError(f"cannot feed {name!r}: the Program's inputs are {inputs}")


def _value_for(variable: Variable, feed: Mapping[str, Any], scope: Scope) -> Any:
    name = variable.name
    if name not in (scope if variable.persistable else feed):
        fix = "run the startup Program first" if variable.persistable else "add it to `feed`"
        raise ValueError(f"{name!r} ({variable.type}) has no value: {fix}")
    value = scope[name] if variable.persistable else feed[name]
    if not hasattr(value, "dtype"):
        if not np.can_cast(np.asarray(value).dtype, variable.dtype, "same_kind"):
            raise TypeError(f"{name!r} is {variable.type}, but it is fed {np.asarray(value).dtype}")
        value = np.asarray(value, variable.dtype)
    if value.dtype != variable.dtype:
        raise TypeError(f"{name!r} is {variable.type}, but it is fed {value.dtype}: use `astype`")
    if len(value.shape) != variable.ndim or any(
        isinstance(wanted, int) and wanted != size
        for wanted, size in zip(variable.shape, value.shape, strict=True)
    ):
        raise ValueError(f"{name!r} is {variable.type}, but it is fed the shape {value.shape}")
    if variable.home is not None and not getattr(value.flags, "writeable", True):
        raise ValueError(f"the Program writes to {name!r}, but it is fed a read-only array")
    return value


def _run(compiled: _Compiled, feed: Mapping[str, Any], scope: Scope) -> tuple[Any, ...]:
    sizes = variables_in([size for variable in compiled.parameters for size in variable.shape])
    given = {x: _value_for(x, feed, scope) for x in compiled.parameters if x not in sizes}
    written = [variable for variable in given if variable.home is not None]
    values: dict[Any, Any] = {}
    for variable, value in given.items():
        values.update(zip(variable.shape, value.shape, strict=True))
        # The Program takes its inputs for separate arrays, so what it writes is a copy until the end.
        is_dense = value.flags.c_contiguous and getattr(value.flags, "aligned", True)
        values[variable] = value if is_dense and variable not in written else value.copy()
    try:
        return compiled.runner(*(values[variable] for variable in compiled.parameters))
    finally:
        for variable in written:
            given[variable][...] = values[variable]
