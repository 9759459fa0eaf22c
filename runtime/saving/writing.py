"""Turns a model into its JSON graph and its tensors."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from tostatic.kernels.index import Compound, Index, Symbol, symbols_in, terms
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.library.host_calls import AsComplex
from tostatic.runtime.ir.program import AXES, Block, Function, Operation, Variable, functions_of

from . import effects, vocabulary
from .model import Model
from .nest_encoding import encode_nest
from .portable import NoSavedForm

_AXIS_NUMBERS = {axis: number for number, axis in enumerate(AXES)}


def encode(model: Model, with_weights: bool = True) -> tuple[str, dict[str, Any]]:
    """A model's JSON graph and tensors. An op that cannot be saved raises TranslationError."""
    writer = _Writer()
    writer.functions = functions_of(model.program)
    program = writer.block(model.program.global_block())
    weights = {
        writer.names[variable]: writer.weight(variable, model.weights[variable.name])
        for variable in model.program.global_block().parameters
        if variable.persistable and with_weights
    }
    graph = {
        "name": model.name,
        "inputs": [writer.names[variable] for variable in model.inputs],
        "arguments": [[name, writer.nest(nest)] for name, nest in model.arguments.items()],
        "result": writer.nest(model.result),
        "weights": weights,
        "program": program,
    }
    if writer.functions:
        graph["functions"] = [*map(writer.function, writer.functions)]
    return json.dumps(graph, separators=(",", ":"), allow_nan=False), writer.tensors


class _Writer:
    """Encodes one model, and collects the tensors that its graph refers to."""

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self.names: dict[Symbol, str] = {}
        self.functions: list[Function] = []
        self._taken: set[str] = set()
        self._in_scope: set[Symbol] = set()

    def store(self, array: Any, key: str | None = None) -> Any:
        """Adds an array to the file's tensors, and gives the JSON that refers to it."""
        key = f"constants/{len(self.tensors)}" if key is None else key
        array = np.asarray(transfers.to_host(array), order="C")
        if array.dtype.kind != "c":
            self.tensors[key] = array
            return {"tensor": key}
        self.tensors[key] = np.stack([array.real, array.imag], axis=-1)
        return {"complex_tensor": key}

    def nest(self, nest: Any) -> Any:
        return encode_nest(nest, self.store)

    def weight(self, variable: Variable, value: Any) -> Any:
        key = f"weights/{self.names[variable]}"
        if variable.table is None:
            return self.store(value, key)
        return {"table": {k: self.store(x, f"{key}/{k}") for k, x in value._to_arrays().items()}}

    def index(self, index: Index) -> Any:
        if isinstance(index, int):
            return index
        if isinstance(index, Symbol):
            return {"axis": _AXIS_NUMBERS[index]} if index in _AXIS_NUMBERS else self.names[index]
        if isinstance(index, Compound):
            return {index.kind: [self.index(index.left), self.index(index.right)]}
        products = terms(index).items()
        return {"sum": [[factor, *map(self.index, atoms)] for atoms, factor in products]}

    def define(self, variables: list[Variable]) -> list[Any]:
        """Gives new Variables names that are unique in the file, and encodes their definitions."""
        for variable in variables:
            name = variable.name
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self.names[variable] = name
        self._in_scope.update(variables)
        return [*map(self._definition, variables)]

    def _definition(self, variable: Variable) -> Any:
        data: dict[str, Any] = {"name": self.names[variable], "dtype": variable.dtype.name}
        data["shape"] = [*map(self.index, variable.shape)]
        for key, bound in (("lower", variable.lower), ("upper", variable.upper)):
            if bound is not None and symbols_in([bound]) <= self._in_scope:
                data[key] = self.index(bound)
        if variable.home is not None:
            data["home"] = self.names[variable.home]
        if variable.lod:
            data["lod"] = [self.names[level] for level in variable.lod]
        if variable.table is not None:
            dtype, shape = variable.table
            data["table"] = {"dtype": dtype.name, "shape": [*shape]}
        return data

    def block(self, block: Block) -> Any:
        parameters = self.define(block.parameters)
        ops = [*map(self._op, block.ops)]
        self._in_scope.difference_update(block.parameters, *(op.outputs for op in block.ops))
        results = [self.names[variable] for variable in block.results]
        return {"parameters": parameters, "ops": ops, "results": results}

    def function(self, function: Function) -> Any:
        body = self.block(function.program.global_block())
        return {"name": _printable(function.name), "written": function.written, "program": body}

    def _op(self, op: Operation) -> Any:
        data: dict[str, Any] = {"op": op.primitive.name}
        data["inputs"] = [self.names[variable] for variable in op.inputs]
        try:
            if op.primitive.name not in vocabulary.OPS:
                raise NoSavedForm(f"the op `{op.type}`")
            encodings = vocabulary.OPS[op.primitive.name]
            # `any_order` only permits a faster schedule, so a file can do without it.
            kept = {k: x for k, x in op.attributes.items() if k != "any_order"}
            attributes = {k: self._attribute(encodings[k], x, op) for k, x in kept.items()}
        except NoSavedForm as reason:
            raise _refusal(op, reason) from None
        if attributes:
            data["attributes"] = attributes
        if op.blocks:
            data["blocks"] = [*map(self.block, op.blocks)]
        data["outputs"] = self.define(op.outputs)
        if op.location is not None:
            # Only the file's name is kept, so that a model does not reveal its author's folders.
            file, line, function = op.location
            data["source"] = [_printable(os.path.basename(file)), line, _printable(function)]
        return data

    def _attribute(self, encoding: str, value: Any, op: Operation) -> Any:
        """Encodes an attribute by its encoding in `vocabulary.OPS`."""
        if value is None:
            return None
        match encoding.removeprefix("optional "):
            case "size" | "position":
                return self.index(value)
            case "shape" | "map":
                return [*map(self.index, value)]
            case "dtype" | "op":
                return value.name
            case "array":
                return self.store(value)
            case "axes":
                return [*map(int, value)]
            case "axis":
                return int(value)
            case "flag":
                return bool(value)
            case "callee":
                return self.functions.index(value)
            case "failure":
                failure = effects.describe_failure(op)
                arguments = [*map(self.nest, failure.arguments)]
                return {"base": failure.base, "name": failure.name, "arguments": arguments}
        if value.definition and value.name in vocabulary.NAMED_OPS:
            return {"named": {"name": value.name, "settings": value.settings}}
        name, args, kwargs = effects.describe_call(value, op.inputs)
        skipped = effects.owner_count(value)
        return {
            "library": {
                "name": name,
                "args": [*map(self.nest, args)],
                "kwargs": {key: self.nest(nest) for key, nest in kwargs.items()},
                "orders": [[*order] for order in value.orders or ()],
                "written": [[k - skipped for k in places] for places in value.written],
                **({"as_complex": True} if isinstance(value.callee, AsComplex) else {}),
            }
        }


def _printable(text: str) -> str:
    return "".join(x if x.isprintable() else "?" for x in text)


def _refusal(op: Operation, reason: NoSavedForm) -> TranslationError:
    """The error for an op that cannot be saved, with the fix that suits it."""
    name = getattr(op.attributes.get("function"), "name", "")
    fix = "move it out of the function that is saved, or write it with array operations"
    if any(
        word in name for word in ("rand", "Random", "dropout", "Generator", "default_rng", "PCG")
    ):
        fix = (
            "a generator is not saved: put a Layer in `eval()` mode, pass the random numbers as an "
            "argument, or draw them with the functions of `np.random`"
        )
    given = f" (given to `{name}`)" if name and f"`{name}`" not in str(reason) else ""
    return TranslationError(f"a saved Program cannot hold {reason}{given}", fix, op.location)
