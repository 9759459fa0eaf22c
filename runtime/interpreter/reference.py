"""Runs a Program op by op on NumPy: the oracle for every pass and every other back end."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import substitute
from tostatic.runtime.base.errors import called_from
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.ir.program import Block, Operation, Program, Variable, substitute_in
from tostatic.runtime.ops import structure

from .device_ops import on_host
from .failures import raise_failure


class StepLimitError(Exception):
    """An `Interpreter` ran more ops than its `step_limit` allows."""


_Step = tuple["Interpreter", Operation]
"""An op that has to run next, and the interpreter of its function."""


class _Integers(dict[Any, int]):
    """The interpreter's values as Python ints, for `substitute`."""

    def __init__(self, values: dict[Variable, Any]) -> None:
        self._values = values

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._values

    def get(self, symbol: Any, default: Any = None) -> Any:
        return int(self._values[symbol]) if symbol in self._values else default


class Interpreter:
    """Evaluates blocks on NumPy, and keeps the value of each Variable in `values`."""

    def __init__(self, values: dict[Variable, Any], step_limit: float = float("inf")) -> None:
        self.values = values
        self._integers = _Integers(values)
        self._steps_left = step_limit

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self._bind(block.parameters, arguments)
        for op in block.ops:
            self.run_op(op)
        return [self.values[variable] for variable in block.results]

    def run_op(self, op: Operation) -> None:
        """Runs one op, with its blocks and callees, on the Variables in `values`."""
        # The stack is explicit, so that a Program's recursion takes none of Python's.
        stack: list[Iterator[_Step]] = [iter([(self, op)])]
        while stack:
            for interpreter, op in stack[-1]:
                inputs = [interpreter.values[variable] for variable in op.inputs]
                self._steps_left -= self._cost(op, inputs)
                if self._steps_left < 0:
                    raise StepLimitError
                if op.blocks or op.primitive is structure.call:
                    stack.append(interpreter._control(op, inputs))
                    break
                interpreter._run_plain(op, inputs)
            else:
                stack.pop()

    def _cost(self, op: Operation, inputs: list[Any]) -> int:
        """The steps that an op takes from `step_limit`, before it runs."""
        return 1

    def _steps(self, block: Block, arguments: Sequence[Any]) -> Generator[_Step, None, list[Any]]:
        self._bind(block.parameters, arguments)
        for op in block.ops:
            yield self, op
        return [self.values[variable] for variable in block.results]

    def _control(self, op: Operation, inputs: list[Any]) -> Iterator[_Step]:
        """Yields the ops that a `cond`, a `while` or a `call` runs, and then binds its results."""
        if op.primitive is structure.cond:
            block = op.blocks[0 if inputs[0] else 1]
            results = _snapshots((yield from self._steps(block, ())), block.results, op.outputs)
        elif op.primitive is structure.while_loop:
            results = yield from self._loop(op, inputs)
        else:
            body, count = op.attributes["callee"].program.global_block(), len(op.updated)
            # Copy a snapshot that the callee writes, and a writable input that it only reads.
            arguments = [
                value.copy() if (position < count) == (variable.home is None) else value
                for position, (variable, value) in enumerate(zip(op.inputs, inputs, strict=True))
            ]
            results = yield from type(self)({})._steps(body, arguments)
            results = arguments[:count] + _snapshots(results, body.results, op.outputs[count:])
        self._bind(op.outputs, results)

    def _run_plain(self, op: Operation, inputs: list[Any]) -> None:
        if op.primitive is structure.check:
            if not inputs[0]:
                raise_failure(op.attributes["error"], op.location, *_for_host(inputs[1:]))
            return
        elif op.primitive is structure.host:
            function = called_from(op.location, op.attributes["function"].run)
            results = [*map(on_host, function(*_for_host(inputs)))]
        else:
            results = [self._evaluate(op, inputs)]
        self._bind(op.outputs, results)

    def _bind(self, variables: Sequence[Variable], values: Sequence[Any]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.values[variable] = np.asarray(value, variable.dtype)

    def _evaluate(self, op: Operation, inputs: list[Any]) -> Any:
        attributes = {key: substitute_in(x, self._integers) for key, x in op.attributes.items()}
        if op.primitive is structure.view and _is_read_only_and_strided(op.inputs[0], inputs[0]):
            # A copy of sliding windows would be far larger than the memory that they cover.
            if (window := structure.window_of(inputs[0], **attributes)) is not None:
                return window
        with np.errstate(all="ignore"):
            if op.outputs[0].home is not None:
                structure.IN_PLACE[op.type](*inputs, **attributes)
                return inputs[0]
            result = op.primitive.evaluate(*inputs, **attributes)
        # The caller's array may be written later, and a result is a snapshot.
        return np.array(result) if any(result is value for value in inputs) else result

    def _loop(self, op: Operation, inputs: list[Any]) -> Generator[_Step, None, list[Any]]:
        (body,) = op.blocks
        slots = body.parameters[1:]
        proceed, carried = inputs[0], _snapshots(inputs[1:], op.inputs[1:], slots)
        count: Any = op.attributes["count"]
        counters = itertools.count() if count is None else range(self._integer(count))
        for counter in counters:
            if not proceed:
                break
            proceed, *carried = yield from self._steps(body, [counter, *carried])
            carried = _snapshots(carried, body.results[1:], slots)
        return carried

    def _integer(self, index: Any) -> int:
        value = substitute(index, self._integers)
        assert isinstance(value, int)
        return value


def _is_read_only_and_strided(variable: Variable, value: Any) -> bool:
    return variable.home is None and not (value.flags.c_contiguous or value.flags.f_contiguous)


def _snapshots(
    values: Sequence[Any], sources: Sequence[Variable], targets: Sequence[Variable]
) -> list[Any]:
    """Copies the values that alias a writable input, since a later write would change them."""
    return [
        value.copy() if source.home is not None and target.home is None else value
        for value, source, target in zip(values, sources, targets, strict=True)
    ]


def _for_host(values: Sequence[Any]) -> list[Any]:
    return [np.array(value, order="C") if value.ndim else value[()] for value in values]


def run(program: Program, *inputs: Any) -> tuple[Any, ...]:
    """Interprets a Program. The outputs are NumPy scalars and new C-contiguous arrays."""
    block = program.global_block()
    if any(map(is_on_device, inputs)):
        return run_from_device(program, [x.ndim > 0 for x in block.results], *inputs)
    return tuple(_for_host(Interpreter({}).run_block(block, inputs)))


def run_from_device(program: Program, on_device: Sequence[bool], *inputs: Any) -> tuple[Any, ...]:
    """Interprets a Program on host copies of CuPy arrays, and uploads what it gives or writes.

    CuPy's own functions differ from NumPy's in corner cases, so they cannot serve as the oracle.
    """
    copies, upload = [*map(on_host, inputs)], sys.modules["cupy"].asarray
    try:
        outputs = run(program, *copies)
    finally:
        for parameter, array, copy in zip(
            program.global_block().parameters, inputs, copies, strict=True
        ):
            if parameter.home is not None and array is not copy:
                array[...] = upload(copy)
    return tuple(upload(x) if stays else x for x, stays in zip(outputs, on_device, strict=True))
