"""Device placement: which traced values would be CuPy's in the plain function, and which NumPy's.

One Program serves both kinds: this decides only where it runs, and what the caller gets back.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.cupy_names import numpy_twin
from tostatic.runtime.interpreter import device_ops
from tostatic.runtime.ir.program import Block, Function, Operation, Variable, functions_of
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar

from . import device_randomness, memory

if TYPE_CHECKING:
    from .trace import Trace

_INDEX_OBJECTS = ("mgrid", "ogrid", "r_", "c_")
_UPLOADERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")


def is_cupy_function(function: Any) -> bool:
    owner = getattr(function, "__self__", function)  # a ufunc's method has no module of its own
    modules = (getattr(function, "__module__", None), type(owner).__module__)
    return any(str(module).partition(".")[0] in ("cupy", "cupyx") for module in modules)


def is_cupy_index_object(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and any(value is getattr(cupy, name) for name in _INDEX_OBJECTS)


class Devices:
    """The device placement of one trace's values.

    A call is on the device if it is given a CuPy array, or calls one of CuPy's functions. Then so
    is every array, unless it comes from host arrays alone, and every scalar out of one.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._calls_cupy = False
        self._has_cupy_input = False
        self._places: dict[Variable, bool] = {}
        """Whether an input, or the result of a transfer or a creation, is on the device."""
        self._uploaded: set[Storage] = set()

    @property
    def in_use(self) -> bool:
        return self._calls_cupy or self._has_cupy_input

    def note_input(self, variable: Variable, real: Any) -> None:
        self._places[variable] = memory.is_device_array(real)
        self._has_cupy_input |= self._places[variable]

    def allow_function(self, function: Function | None) -> bool:
        """Whether a function of the Program would do, in which every array is on the device."""
        ops = function.program.global_block().walk() if function else ()
        if any(op.primitive is structure.host and device_ops.follows_device(op) for op in ops):
            return False
        return all(self._places.values())

    def assume_cupy_inputs(self) -> None:
        """Finishes the trace as if its arrays were CuPy's, to describe a call with no GPU."""
        self._calls_cupy = True
        self._places.update((entry.variable, True) for entry in self._trace.inputs.arrays)

    def holds(self, value: Any) -> bool:
        """Whether the plain function would have a CuPy array here."""
        is_numpy = isinstance(value, Array) or (isinstance(value, Scalar) and not value.weak)
        if not is_numpy or not self.in_use:
            return False
        variable = value.storage.get()[0] if isinstance(value, Array) else value.read()
        is_array = isinstance(value, Array)
        return self._is_on_device(variable, is_array) and self._may_meet_cupy(variable)

    def _may_meet_cupy(self, variable: Variable) -> bool:
        """Whether a value may derive from a CuPy array, as `np.zeros(3) + 1` does not.

        A value carried by a loop that is still being traced is assumed to.
        """
        inputs = set(self._trace.builder.program.global_block().parameters)
        places, pending, seen = self._places, [variable], {variable}
        carried: _Carried = {}
        while pending:
            each = pending.pop()
            is_open = each.producer is None and each not in inputs and each not in carried
            if places.get(each, is_open):
                return True
            sources = set() if each in places else set(_sources(each, carried)) - seen
            seen |= sources
            pending += sources
        return False

    def type_of(self, value: Any, otherwise: type) -> type:
        kind: type = sys.modules["cupy"].ndarray if self.holds(value) else otherwise
        return kind

    def _is_on_device(self, variable: Variable, is_array: bool = False) -> bool:
        """Whether a value is an array or comes from one, and not from host arrays alone."""
        places, is_array = self._places, is_array or variable.ndim > 0
        has_host_arrays = not all(places.values())
        from_array = from_host = False
        pending, seen = [variable], {variable}
        carried: _Carried = {}
        while pending:
            each = pending.pop()
            from_array = from_array or each.ndim > 0
            if places.get(each) or (from_array and not has_host_arrays):
                return True
            from_host = from_host or each in places
            for source in () if each in places else _sources(each, carried):
                # A number that scales an array says nothing of where that array is.
                if source not in seen and (source.ndim or not each.ndim or source in places):
                    seen.add(source)
                    pending.append(source)
        return (is_array or from_array) and not from_host

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Stages a call of one of CuPy's functions."""
        cupy = sys.modules["cupy"]
        if function is cupy.get_array_module:
            return cupy if any(map(self.holds, args)) else np
        if function is cupy.asnumpy:
            return self._as_numpy(*args, **kwargs)
        self._calls_cupy = True
        first = args[0] if args else None
        uploads = any(function is getattr(cupy, name) for name in _UPLOADERS)
        if str(getattr(function, "__module__", None)).startswith("cupy.random"):
            result = device_randomness.draw(function, args, kwargs)
        else:
            result = functions.call(function, tuple(args), kwargs)
        if uploads and isinstance(first, Array) and not self.holds(first):
            self._uploaded.add(first.storage)
            return self._transferred(result, "K", on_device=True)
        return result if any(isinstance(each, Array) for each in args) else self._created(result)

    def subscript(self, index_object: Any, key: Any) -> Any:
        from tostatic.runtime.functions.library import INDEX_OBJECTS

        self._calls_cupy = True
        return self._created(INDEX_OBJECTS[id(numpy_twin(index_object))](key))

    def placed_like(self, result: np.generic, operands: Sequence[Any]) -> Any:
        """Keep on the device a result that was folded to a constant, such as that of `n - n`."""
        if not any(map(self.holds, operands)):
            return result
        return Scalar(self._transferred(result, "C", on_device=True).read())

    def _created(self, result: Any) -> Any:
        for each in result if isinstance(result, list | tuple) else [result]:
            if isinstance(each, Array):
                self._places.setdefault(each.storage.get()[0], True)
        return result

    def attribute(self, owner: Array | Scalar, name: str) -> Any:
        """Read one of the `DEVICE_ATTRIBUTES` of a value that is on the device."""
        if name == "get":
            return _Getter(lambda *args, **kwargs: self._as_numpy(owner, *args, **kwargs))
        raise TranslationError(
            f"`{name}` of a CuPy array is not available in compiled code",
            "use it outside the compiled function",
        )

    def _as_numpy(
        self, a: Any, stream: Any = None, order: str = "C", out: Any = None, blocking: bool = True
    ) -> Any:
        if stream is not None or out is not None or not blocking:
            raise TranslationError(
                "a copy to the host takes no `stream`, `out` or `blocking` in compiled code",
                "return the CuPy array, and copy it outside the compiled function",
            )
        if not self.holds(a):
            return functions.call(np.asarray, (a,), {"order": order})
        return self._transferred(a, order, on_device=False)

    def _transferred(self, value: Any, order: str, on_device: bool) -> Array:
        copy: Array = functions.call(np.array, (value,), {"order": order})
        # Equal contents share a Variable, and this one needs a place of its own.
        variable = self._trace.emit(elementwise.copy, copy.storage.read())
        self._places[variable] = on_device
        return Array(Storage(variable), copy.window)

    def finish(self) -> tuple[bool, ...] | None:
        """Whether each result of the Program stays on the device; None for a call on the host."""
        if not self.in_use:
            return None
        self._refuse_mixed_inputs()
        block = self._trace.builder.program.global_block()
        for op in block.walk():
            if op.primitive is structure.host and device_ops.follows_device(op):
                flags = tuple(map(self._is_on_device, op.inputs))
                function = op.attributes["function"]
                run = device_ops.handler(op, flags)
                op.attributes["function"] = replace(function, run=run, shortcut=None)
        return tuple(map(self._is_on_device, block.results))

    def _refuse_mixed_inputs(self) -> None:
        paths: dict[bool, str] = {}
        for entry in self._trace.inputs.arrays:
            if entry.array.storage not in self._uploaded:
                paths.setdefault(memory.is_device_array(entry.real), entry.source.path)
        if len(paths) > 1:
            raise TranslationError(
                f"`{paths[True]}` is on a GPU, but `{paths[False]}` is on the host",
                "move one of them, with `cupy.asarray` or `cupy.asnumpy`",
                self._trace.definition,
            )


DEVICE_ATTRIBUTES = frozenset({"get", "set", "device", "data", "toDlpack"})
"""The attributes of CuPy's arrays that NumPy's lack, or have with another meaning."""


class _Getter(functions.BoundMethod):
    """The bound `get` method of a traced CuPy array."""

    def __init__(self, get: Callable[..., Any]) -> None:
        self.name, self._get = "get", get

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._get(*args, **kwargs)

    def __repr__(self) -> str:
        return "<method get of a CuPy array>"


_Carried = dict[Variable, list[Variable]]
"""The values that each parameter of a loop or a function stands for."""


def _body_of(call: Operation) -> Block:
    function: Function = call.attributes["callee"]
    return function.program.global_block()


def _sources(variable: Variable, carried: _Carried) -> Iterator[Variable]:
    """The Variables that one is computed from. Adds the parameters that it meets to `carried`."""
    op = variable.producer
    if op is None:
        yield from carried.get(variable, ())
    elif op.primitive is structure.cond:
        yield from (block.results[op.outputs.index(variable)] for block in op.blocks)
    elif op.primitive is structure.while_loop:
        (body,), place = op.blocks, op.outputs.index(variable) + 1
        carried.update(zip(body.parameters[1:], ([x] for x in op.outputs), strict=True))
        yield from (op.inputs[place], body.results[place])
    elif op.primitive is structure.call and _body_of(op).results:
        programs = (x.program for x in functions_of(op.attributes["callee"].program))
        inner = (each for x in programs for each in x.global_block().walk())
        for call in (op, *(each for each in inner if each.primitive is structure.call)):
            for parameter, argument in zip(_body_of(call).parameters, call.inputs, strict=False):
                carried[parameter] = [*dict.fromkeys([*carried.get(parameter, ()), argument])]
        yield from (*op.updated, *_body_of(op).results)[op.outputs.index(variable) :][:1]
    else:
        yield from op.inputs
