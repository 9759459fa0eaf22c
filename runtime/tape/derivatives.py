"""The backward step of one eager call: that call traced, differentiated and kept for reuse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.runtime import functions, gradients
from tostatic.runtime.backends.selection import Runner, compile_program
from tostatic.runtime.ir.program import Program, Type, Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.passes import optimize
from tostatic.runtime.staging.stage import Stage
from tostatic.runtime.staging.values import Array, Scalar, Staged
from tostatic.runtime.transfers import is_on_device, moved

_LONGEST_CONSTANT_LIST = 8


class _Operand(NamedTuple):
    """In the description of a call: the input at that position."""

    position: int


class _Nested(NamedTuple):
    kind: type
    items: tuple[Hashable, ...]


class _Input(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    kind: type


class Call:
    """A call with its arrays taken out. What is left is hashable, and decides the Program."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.inputs: list[Any] = []
        self._positions: dict[int, int] = {}
        # Elsewhere a number may be an axis or a size, which the trace has to know.
        self._takes_numbers = isinstance(function, np.ufunc) or _is_operator(function)
        keywords = tuple((name, self._describe(value)) for name, value in kwargs.items())
        self.description = (function, self._describe(args), keywords)

    def position(self, value: Any) -> int:
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.inputs)
            self.inputs.append(value)
        return self._positions[id(value)]

    def _describe(self, value: Any) -> Hashable:
        kind = type(value)
        if kind is list and self._takes_numbers and len(value) > _LONGEST_CONSTANT_LIST:
            if all(type(item) is int for item in value):
                return _Operand(self.position(np.array(value)))
        if isinstance(value, list | tuple):
            return _Nested(list if kind is list else tuple, tuple(map(self._describe, value)))
        if kind is slice:
            return _Nested(slice, tuple(map(self._describe, (value.start, value.stop, value.step))))
        is_number = kind is float or (kind is int and abs(value) < 2**63)
        if hasattr(kind, "ndim") or (is_number and self._takes_numbers):
            if self._takes_numbers or not isinstance(value, np.generic):
                return _Operand(self.position(value))
        return (kind, value)


def _is_operator(function: Any) -> bool:
    return getattr(function, "__module__", None) == "_operator"


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves_of(item)
    else:
        yield value


class Derivative(NamedTuple):
    """What is asked of a call. Results are numbered among its leaves, then its written inputs."""

    description: Hashable
    sources: tuple[int, ...]
    written: tuple[int, ...]

    def run(self, inputs: Sequence[Any], cotangents: dict[int, Any]) -> list[Any]:
        """A cotangent, or None, for each source."""
        on_device = any(map(is_on_device, cotangents.values()))
        runner, needed, found = _compiled(
            self,
            tuple(map(_describe_input, inputs)),
            tuple((result, each.shape) for result, each in cotangents.items()),
            on_device,
        )
        values = [*inputs, *cotangents.values()]
        outputs = iter(runner(*(as_program_input(values[position]) for position in needed)))
        return [as_cotangent(next(outputs), on_device) if each else None for each in found]


def as_program_input(value: Any) -> Any:
    if not hasattr(value, "ndim"):
        return np.asarray(value)[()]
    if not value.ndim:
        return moved(value, on_device=False)[()]
    is_dense = value.flags.c_contiguous and getattr(value.flags, "aligned", True)
    return value if is_dense else value.copy(order="C")


def as_cotangent(output: Any, on_device: bool) -> Any:
    return moved(output[...], on_device)


def _describe_input(value: Any) -> _Input:
    if type(value) in (int, float):
        return _Input(np.dtype(type(value)), (), type(value))
    return _Input(value.dtype, value.shape, np.generic if isinstance(value, np.generic) else Array)


@functools.lru_cache(maxsize=2048)
def _compiled(
    derivative: Derivative,
    inputs: tuple[_Input, ...],
    cotangents: tuple[tuple[int, tuple[int, ...]], ...],
    on_device: bool,
) -> tuple[Runner, list[int], list[bool]]:
    """Also gives which inputs it takes, and which sources it reaches."""
    program = Program()
    stage, block = Stage(program), program.global_block()

    def parameter(type: Type) -> Variable:
        block.parameters.append(stage.builder.variable(type, "x"))
        return block.parameters[-1]

    with stage.active():
        variables = [parameter(Type(each.dtype, each.shape)) for each in inputs]
        staged = [
            Array.new(variable) if each.kind is Array else Scalar(variable, each.kind != np.generic)
            for variable, each in zip(variables, inputs, strict=True)
        ]
        returned = _replay(derivative.description, staged)
        results = [*leaves_of(returned), *(staged[position] for position in derivative.written)]
        emit, seeds = gradients.Emitter(stage.builder), {}
        for position, shape in cotangents:
            # The copy tells apart two results that are one Variable.
            result = emit(elementwise.copy, results[position].read())
            seeds[result] = emit.fit(parameter(Type(result.dtype, shape)), result.shape)
        block.ops += emit.ops
        sources = [variables[position] for position in derivative.sources]
        found = gradients.gradients(stage.builder, seeds, sources)
    block.results = [found[source] for source in sources if source in found]

    # The call has succeeded once, so its checks need not run again.
    block.ops = [op for op in block.ops if op.type != "check"]
    program = optimize(program)
    block = program.global_block()
    used = set(block.results).union(*(op.uses() for op in block.ops))
    needed = [position for position, each in enumerate(block.parameters) if each in used]
    block.parameters = [block.parameters[position] for position in needed]
    runner = compile_program(program, "cuda" if on_device else "reference")
    return runner, needed, [source in found for source in sources]


def _replay(description: Any, staged: Sequence[Staged]) -> Any:
    def rebuild(part: Any) -> Any:
        if type(part) is _Operand:
            return staged[part.position]
        if type(part) is _Nested:
            items = map(rebuild, part.items)
            return slice(*items) if part.kind is slice else part.kind(items)
        return part[1]

    function, args, keywords = description
    return call_staged(function, rebuild(args), {name: rebuild(part) for name, part in keywords})


def call_staged(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if functions.is_array_function(function):
        return functions.call(function, args, kwargs)
    return function(*args, **kwargs)
