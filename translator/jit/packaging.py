"""Traces a function into a model: a Program with its weights, its arguments and its result."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tostatic.runtime.base import exchange, transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Nest, Slot
from tostatic.runtime.gradients.custom_rules import drop_rules
from tostatic.runtime.interpreter.failures import raise_failure
from tostatic.runtime.ir.program import Block, Variable
from tostatic.runtime.passes.dead_code import remove_dead_code
from tostatic.runtime.saving.loaded import LoadedFunction
from tostatic.runtime.saving.model import Model, drop_unused_weights
from tostatic.runtime.saving.nest_encoding import encode_nest
from tostatic.runtime.saving.portable import NoSavedForm, leaves, map_items, portable
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.callables import definition_of, positional_names
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.export import initial_values
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.tracing.results import ExportPacker
from tostatic.translator.tracing.strategy import Strategy
from tostatic.translator.tracing.trace import Trace

from .bound_function import BoundStaticFunction
from .effects import always_raises
from .static_function import StaticFunction


def package(target: Any, input_spec: Sequence[Any] | None = None) -> Model:
    """The model of a function, a method or a Layer, compiled or not, or of a loaded function."""
    if isinstance(target, LoadedFunction):
        if input_spec is not None:
            _require_same_inputs(target, input_spec)
        return target._model
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"expected a function, a method or a Layer, not {target!r:.80}")
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(
            f"input_spec is a list with one InputSpec for each argument, not {input_spec!r:.80}"
        )
    entry = _entry_point(target)
    name = getattr(target, "__name__", type(target).__name__)
    plain = entry.__wrapped__ if isinstance(entry, StaticFunction | BoundStaticFunction) else entry
    specs = _recorded_specs(entry, plain) if input_spec is None else input_spec
    try:
        specs = _with_defaults(inspect.signature(plain, follow_wrapped=False), specs)
    except TypeError as error:
        raise TypeError(
            f"give `input_spec` one item for each argument of {name}: {error}"
        ) from None
    except ValueError:
        pass  # It has no signature, so the trace is what tells.
    names = positional_names(plain)
    names += [f"argument_{k}" for k in range(len(names), len(specs))]
    # A Layer is written for Tensors, which have methods that arrays lack.
    arguments = _Arguments(tensors=hasattr(getattr(plain, "__self__", plain), "named_parameters"))
    described = {name: arguments.add(spec, name) for name, spec in zip(names, specs, strict=False)}
    try:
        encode_nest([nest for nest, _ in described.values()], store=lambda array: None)
    except NoSavedForm as reason:
        raise TypeError(
            f"`input_spec` holds {reason}, which is no array or constant: "
            "bind that argument with `functools.partial` or a lambda"
        ) from None

    def finish(trace: Trace, result: Any) -> tuple[Model, Strategy]:
        trace.packer().pending_writes()
        program = trace.builder.program
        nest, program.global_block().results = _portable_result(result, trace)
        declared = {variable.name for variable in program.global_block().parameters}
        for key, spec in arguments.specs.items():
            if key not in declared:  # an attribute that the function never read
                trace.inputs.declared(spec, key)
        trace.inputs.finish()
        parameters = {variable.name: variable for variable in program.global_block().parameters}
        inputs = [parameters[name] for name in arguments.specs]
        nested = {name: nest for name, (nest, _) in described.items()}
        return Model(name, program, initial_values(trace), inputs, nested, nest), trace.strategy

    callee = plain if entry is target else target
    values = [value for _, value in described.values()]
    call = Call(callee, values, {}, arguments.naming(values))
    try:
        model, strategy = trace_call(call, finish)
    except Refused as refused:
        raise refused.error from None
    _raise_certain_failure(model.program.global_block(), plain)
    model.arguments = _with_layouts(model.arguments, _layout_bound(call, strategy, model.inputs))
    drop_rules(model.program)
    remove_dead_code(model.program)
    drop_unused_weights(model)
    _rename_weights(model)
    return model


def _portable_result(result: Any, trace: Trace) -> tuple[Nest, list[Variable]]:
    """The result's portable nest, and the Variable at each of its positions."""
    packer = ExportPacker(trace)
    try:
        nest = portable(packer.pack(result), packer.variables)
        encode_nest(nest, store=lambda array: None)
    except NoSavedForm as reason:
        raise TranslationError(
            f"the result holds {reason}, which cannot leave Python",
            "return arrays, numbers and text, in tuples, lists, dicts or dataclasses",
        ) from None
    return nest, packer.variables


def _layout_bound(call: Call, strategy: Strategy, inputs: list[Variable]) -> dict[int, int]:
    """The rank, by position, of each input for which the Program holds only in C order.

    A write through `x.ravel()`, for one, reaches `x` only if that is contiguous. Whatever can be
    traced with no knowledge of an input's layout does not depend on it.
    """

    def allows(names: frozenset[str]) -> bool:
        attempt = dataclasses.replace(strategy, any_layout=names)
        try:
            return not names or trace_call(call, _reaches_result, strategy=attempt)
        except Refused:
            return False

    arrays = {position: x for position, x in enumerate(inputs) if x.ndim}
    if allows(frozenset(x.name for x in arrays.values())):
        return {}
    free: frozenset[str] = frozenset()
    for variable in arrays.values():
        if allows(free | {variable.name}):
            free |= {variable.name}
    return {position: x.ndim for position, x in arrays.items() if x.name not in free}


def _reaches_result(trace: Trace, result: Any) -> bool:
    """Finish a trial trace. It is refused if a write may or may not have changed the result."""
    _portable_result(result, trace)
    trace.inputs.finish()
    return True


def _with_layouts(nest: Any, ranks: dict[int, int]) -> Any:
    """The nest, in which the slots at these positions ask for C order."""
    if isinstance(nest, Slot) and nest.position in ranks:
        return dataclasses.replace(nest, axes=tuple(range(ranks[nest.position])))
    if isinstance(nest, tuple | list | dict | SimpleNamespace):
        return map_items(lambda item: _with_layouts(item, ranks), nest)
    return nest


def _require_same_inputs(loaded: LoadedFunction, input_spec: Sequence[Any]) -> None:
    given = [leaf for _, leaf in leaves(input_spec) if isinstance(leaf, InputSpec)]
    inputs = loaded._model.inputs
    if len(given) != len(inputs) or any(
        spec.name not in (None, variable.name)
        or spec.dtype != variable.dtype
        or [*spec.shape] != [size if isinstance(size, int) else None for size in variable.shape]
        for spec, variable in zip(given, inputs, strict=True)
    ):
        raise TypeError(f"{loaded!r} keeps the inputs that it was saved with: omit `input_spec`")


def _with_defaults(signature: inspect.Signature, specs: Sequence[Any]) -> list[Any]:
    """The specs, extended with constant defaults, so that passing another value is an error."""
    bound, completed = signature.bind(*specs), [*specs]
    for parameter in [*signature.parameters.values()][len(bound.arguments) :]:
        is_constant = type(parameter.default) in (type(None), bool, int, float, str)
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or not is_constant:
            break
        completed.append(parameter.default)
    return completed


def _entry_point(target: Any) -> Any:
    """The callable that has the signature and the `input_spec`: for a Layer, its `forward`."""
    inner = target.__wrapped__ if isinstance(target, StaticFunction) else target
    if inner is target and not inspect.isroutine(target):
        return getattr(target, "forward", target)
    return target


def _recorded_specs(entry: Any, plain: Any) -> Sequence[Any]:
    """The decorator's input specs, or else those of the latest call's leading array arguments."""
    if not isinstance(entry, StaticFunction | BoundStaticFunction):
        return ()
    if entry._input_spec:
        return entry._input_spec
    latest = entry._cache.programs()[:1]
    known = {spec.name: spec for call in latest for spec in call.input_specs}
    names = positional_names(plain)
    count = next((k for k, name in enumerate(names) if name not in known), len(names))
    return [known[name] for name in names[:count]]


class _Arguments:
    """Gives each array among the arguments an input with a name of its own."""

    def __init__(self, tensors: bool) -> None:
        self._tensors = tensors
        self.specs: dict[str, InputSpec] = {}
        self._ragged: dict[int, InputSpec] = {}

    def naming(self, value: Any) -> Any:
        """The `input_spec` that gives the LoDTensors among these values their names."""
        if isinstance(value, tuple | list | dict):
            return map_items(self.naming, value)
        return self._ragged.get(id(value))

    def _input(self, example: Any, path: str) -> tuple[Slot, InputSpec]:
        name = example.name if isinstance(example, InputSpec) else None
        if name in self.specs:
            raise ValueError(f"two inputs are named {name!r}")
        name = name or re.sub(r"\W+", "_", path).strip("_")
        while name in self.specs or not name:
            name += "_"
        self.specs[name] = InputSpec(example.shape, example.dtype, name)
        return Slot(len(self.specs) - 1), self.specs[name]

    def add(self, spec: Any, path: str) -> tuple[Any, Any]:
        """Declare one argument's inputs, and return its nest and the value to trace with."""
        if isinstance(spec, LoDTensor) and spec._offsets:
            own = LoDTensor._of(spec.values, spec._offsets)
            slot, self._ragged[id(own)] = self._input(data_of(spec.values), path)
            return slot, own
        spec = spec if isinstance(spec, Tensor) else exchange.as_native(spec)
        if isinstance(spec, InputSpec | Tensor | np.ndarray) or transfers.is_on_device(spec):
            slot, declared = self._input(data_of(spec), path)
            is_tensor = self._tensors or isinstance(spec, Tensor)
            return slot, Tensor._wrap(declared) if is_tensor else declared
        if dataclasses.is_dataclass(spec) and not isinstance(spec, type):
            fields = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
            nest, values = self.add(fields, path)
            instance = object.__new__(type(spec))
            for name, value in values.items():
                object.__setattr__(instance, name, value)
            return SimpleNamespace(**nest), instance
        if not isinstance(spec, tuple | list | dict):
            return spec, spec
        keys = getattr(spec, "_fields", spec if isinstance(spec, dict) else range(len(spec)))
        items = spec.values() if isinstance(spec, dict) else spec
        pairs = [self.add(item, f"{path}_{key}") for key, item in zip(keys, items, strict=True)]
        found = iter(pairs)
        nest = map_items(lambda _: next(found)[0], spec)
        traced = [value for _, value in pairs]
        if isinstance(spec, tuple):
            return nest, tuple.__new__(type(spec), traced)
        return nest, type(nest)(
            zip(keys, traced, strict=True) if isinstance(spec, dict) else traced
        )


def _raise_certain_failure(block: Block, function: Any) -> None:
    """Raise now if the Program would raise on every call, since saving it would be useless."""
    for op in block.ops:
        if always_raises(op):
            if len(op.inputs) == 1:
                raise_failure(op.attributes["error"], op.location)
            raise TranslationError(
                f"with this `input_spec`, every call raises {op.attributes['error'].name}",
                "check the shapes and dtypes in `input_spec`",
                op.location or definition_of(function),
            )


def _rename_weights(model: Model) -> None:
    """Drop the counters from the weights' names, which would make every save differ."""
    taken = {name for block in model.program.blocks for name in block.defined}
    for variable in model.program.global_block().parameters:
        if variable.persistable:
            name = re.sub(r"_\d+$", "", variable.name)
            while name in taken:
                name += "_"
            taken.add(name)
            model.weights[name], variable.name = model.weights.pop(variable.name), name
