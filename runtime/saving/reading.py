"""Turns a JSON graph and its tensors back into a model. Nothing in them is taken on trust."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tostatic.kernels import index as indices
from tostatic.kernels.index import Index
from tostatic.runtime.base.errors import Location
from tostatic.runtime.ir.named_functions import named_function
from tostatic.runtime.ir.program import (
    AXES,
    INT64,
    MAXIMUM_SIZE,
    Block,
    Function,
    Operation,
    Program,
    Type,
    Variable,
)
from tostatic.runtime.ir.verifier import MalformedProgramError
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.table import TABLE
from tostatic.runtime.sparse import ops as table_ops  # noqa: F401 - defines the named host ops
from tostatic.runtime.sparse.selected_rows import SelectedRows

from . import effects, validation, vocabulary
from .checking import check_model
from .model import Model
from .nest_encoding import NestDecoder
from .validation import dtype_named, expect, of_type, record, tagged

_UPGRADE = " (if a later release saved it, upgrade tostatic)"
_BINARY: dict[str, Callable[[Index, Index], Index]] = {
    "floor_divide": indices.floor_divide,
    "minimum": indices.minimum,
    "maximum": indices.maximum,
}


def decode(graph: str, tensors: Mapping[str, Any]) -> Model:
    """Decode and verify a model. A malformed one raises ValueError."""
    reader = _Reader(tensors)
    try:
        model = reader.model(json.loads(graph))
        check_model(model)
    except RecursionError:
        raise ValueError("its graph is nested too deeply") from None
    except (MalformedProgramError, ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{reader.place}{error!s:.300}") from None
    return model


class _Reader:
    """Decodes one graph, and checks each part as it is read."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self.place = ""
        """The part of the graph that is being read, for error messages."""
        self._tensors = tensors
        self._variables: dict[str, Variable] = {}
        self._functions: list[Function] = []
        self._ops = 0
        self._terms_left = 0

    def model(self, data: Any) -> Model:
        name, inputs, arguments, result, weights, body, functions = record(
            data,
            name=str,
            inputs=list,
            arguments=list,
            result=object,
            weights=dict,
            program=dict,
            functions=(list, []),
        )
        fields = [record(each, name=str, written=int, program=dict) for each in functions]
        self._functions = [Function(label, written=written) for label, written, _ in fields]
        program = self._program(body)
        block = program.global_block()
        for function, (label, written, body) in zip(self._functions, fields, strict=True):
            function.program = self._program(body)
            count = len(function.program.global_block().parameters)
            expect(label.isprintable() and 0 <= written <= count, "a function is malformed")
        self.place = ""
        for key in weights:
            self._variable(key).persistable = True
        given = [*map(self._variable, inputs)]
        decoder = NestDecoder(given, self._array)
        return Model(
            name,
            program,
            {key: self._weight(value) for key, value in weights.items()},
            given,
            {of_type(key, str): decoder.decode(nest) for key, nest in arguments},
            NestDecoder(block.results, self._array).decode(result),
        )

    def _program(self, data: Any) -> Program:
        program = Program()
        block, read = program.global_block(), self._block(data, 0)
        block.parameters, block.ops, block.results = read.parameters, read.ops, read.results
        return program

    def _array(self, data: Any) -> Any:
        """The stored tensor that `data` refers to. A complex one is stored as pairs of floats."""
        tag, key = tagged(data)
        expect(tag in ("tensor", "complex_tensor"), f"{tag!r:.60} is not a kind of array")
        expect(of_type(key, str) in self._tensors, f"the tensor {key!r:.60} is missing")
        array = self._tensors[key]
        dtype_named(array.dtype.name)
        if array.dtype == np.bool_:
            expect(array.reshape(-1).view(np.uint8).max(initial=0) <= 1, "a bool is not 0 or 1")
        if tag == "tensor":
            return array
        is_pairs = array.shape[-1:] == (2,) and array.dtype in (np.float32, np.float64)
        expect(is_pairs, f"the tensor {key!r:.60} does not hold pairs of floats")
        return array.view(f"c{2 * array.itemsize}")[..., 0]

    def _weight(self, data: Any) -> Any:
        tag, content = tagged(data)
        if tag != "table":
            return self._array(data)
        parts = of_type(content, dict).items()
        return SelectedRows.from_arrays({key: self._array(part) for key, part in parts})

    def _variable(self, name: Any) -> Variable:
        expect(of_type(name, str) in self._variables, f"{name!r:.60} is used but not defined")
        return self._variables[name]

    def _index(self, data: Any, rank: int = 0) -> Index:
        """An integer expression, which may mention the first `rank` axes."""
        self._terms_left = validation.MOST_TERMS
        return self._expression(data, rank, 0)

    def _expression(self, data: Any, rank: int, depth: int) -> Index:
        self._terms_left -= 1
        is_small = self._terms_left >= 0 and depth <= validation.DEEPEST_EXPRESSION
        expect(is_small, "an integer expression is too large")
        if type(data) is int:
            expect(-(2**63) <= data < 2**63, "an integer has more than 64 bits")
            return data
        if type(data) is str:
            variable = self._variable(data)
            expect(variable.type == (INT64, ()), f"{data!r:.60} is no int64 scalar")
            return variable
        tag, content = tagged(data)
        if tag == "axis":
            axis = of_type(content, int)
            expect(0 <= axis < rank, f"there is no axis {axis} here")
            return AXES[axis]
        if tag in _BINARY:
            left, right = (self._expression(x, rank, depth + 1) for x in of_type(content, list))
            return _BINARY[tag](left, right)
        expect(tag == "sum", f"{tag!r:.60} is not a kind of integer expression")
        total: Index = 0
        for term in of_type(content, list):
            factors = [self._expression(x, rank, depth + 1) for x in of_type(term, list)]
            # Multiplying sums out could take exponential time, and none is written that way.
            count = indices.product(len(indices.terms(factor)) or 1 for factor in factors)
            expect(isinstance(count, int) and count <= 16, "a term multiplies long sums")
            total = total + indices.product(factors)
        return total

    def _shape(self, data: Any) -> tuple[Index, ...]:
        expect(len(of_type(data, list)) <= validation.MOST_AXES, "an array has too many axes")
        shape = tuple(map(self._index, data))
        known = [size for size in shape if isinstance(size, int)]
        expect(min(known, default=0) >= 0, "a size is negative")
        count: Any = indices.product(size or 1 for size in known)
        expect(count <= MAXIMUM_SIZE, "an array is too large")
        return shape

    def _define(self, data: list[Any]) -> list[Variable]:
        """Creates the Variables of a block's parameters or an op's outputs."""
        optional = dict.fromkeys(("lower", "upper", "home", "table"), (object, None))
        fields = [
            record(each, name=str, dtype=str, shape=list, **optional, lod=(list, []))
            for each in data
        ]
        # Siblings mention one another, so all exist before any is filled in.
        variables = []
        for name, dtype, shape, *_ in fields:
            expect(name and name not in self._variables, f"{name!r:.60} is defined twice")
            self._variables[name] = Variable(name, Type(dtype_named(dtype), (0,) * len(shape)))
            variables.append(self._variables[name])
        for variable, (_, _, _, lower, upper, home, table, lod) in zip(
            variables, fields, strict=True
        ):
            variable.lower = None if lower is None else self._index(lower)
            variable.upper = None if upper is None else self._index(upper)
            variable.home = None if home is None else self._variable(home)
            variable.lod = tuple(map(self._variable, lod))
            if table is not None:
                dtype, shape = record(table, dtype=str, shape=list)
                variable.table = Type(dtype_named(dtype), self._shape(shape))
        for variable, (_, _, shape, *_) in zip(variables, fields, strict=True):
            variable.shape = self._shape(shape)
        return variables

    def _block(self, data: Any, depth: int) -> Block:
        limit = validation.DEEPEST_BLOCK
        expect(depth <= limit, f"blocks are nested more than {limit} deep")
        parameters, ops, results = record(data, parameters=list, ops=list, results=list)
        self._ops += len(ops)
        expect(self._ops <= validation.MOST_OPS, f"it has more than {validation.MOST_OPS:,} ops")
        block = Block(self._define(parameters), [self._op(op, depth) for op in ops])
        block.results = [*map(self._variable, results)]
        return block

    def _op(self, data: Any, depth: int) -> Operation:
        name, inputs, outputs, attributes, blocks, source = record(
            data,
            op=str,
            inputs=list,
            outputs=list,
            attributes=(dict, {}),
            blocks=(list, []),
            source=(list, None),
        )
        expect(
            name in vocabulary.OPS, f"{name!r:.60} is not an op that this release knows{_UPGRADE}"
        )
        location = None if source is None else _location(source)
        place = f"in the op `{name}`" + (f" of {source[0]:.60}:{source[1]}, " if source else ", ")
        self.place = place
        op = Operation(TABLE[name], [*map(self._variable, inputs)], [], location=location)
        op.blocks = [self._block(block, depth + 1) for block in blocks]
        self.place = place
        op.outputs = self._define(outputs)
        for output in op.outputs:
            output.producer = op
        encodings = vocabulary.OPS[name]
        record(attributes, **dict.fromkeys(encodings, object))
        rank = len(of_type(attributes.get("shape", []), list))
        for key, encoding in encodings.items():
            op.attributes[key] = self._attribute(encoding, attributes[key], op, rank)
        return op

    def _attribute(self, encoding: str, data: Any, op: Operation, rank: int) -> Any:
        """Decodes an attribute by its encoding in `vocabulary.OPS`. `rank` is the op's own."""
        if data is None and encoding.startswith("optional "):
            return None
        match encoding.removeprefix("optional "):
            case "size":
                return self._index(data)
            case "position":
                return self._index(data, rank)
            case "shape":
                return self._shape(data)
            case "map":
                return tuple(self._index(each, rank) for each in of_type(data, list))
            case "dtype":
                return dtype_named(data)
            case "op":
                expect(of_type(data, str) in ELEMENTWISE, f"{data!r:.60} is no elementwise op")
                return ELEMENTWISE[data]
            case "array":
                return self._array(data)
            case "axes":
                return tuple(of_type(axis, int) for axis in of_type(data, list))
            case "axis":
                return of_type(data, int)
            case "flag":
                return of_type(data, bool)
            case "callee":
                expect(0 <= of_type(data, int) < len(self._functions), "a function is missing")
                return self._functions[data]
            case "failure":
                base, name, arguments = record(data, base=str, name=str, arguments=list)
                nests = tuple(map(NestDecoder(op.inputs[1:], self._array).decode, arguments))
                return effects.saved_failure(base, name, nests, op.location)
        return self._function(data, op)

    def _function(self, data: Any, op: Operation) -> Any:
        """The function of a host op: a named op on tables, or an allowed library call."""
        tag, content = tagged(data)
        if tag == "named":
            name, settings = record(content, name=str, settings=dict)
            expect(
                name in vocabulary.NAMED_OPS,
                f"{name!r:.60} is not a host op that it may run{_UPGRADE}",
            )
            return named_function(name, settings)
        expect(tag == "library", f"{tag!r:.60} is not a kind of function")
        name, args, kwargs, orders, written, as_complex = record(
            content,
            name=str,
            args=list,
            kwargs=dict,
            orders=list,
            written=list,
            as_complex=(bool, False),
        )
        decoder = NestDecoder(op.inputs, self._array)
        positional = tuple(map(decoder.decode, args))
        return effects.saved_call(
            name,
            (positional, {key: decoder.decode(nest) for key, nest in kwargs.items()}),
            [tuple(of_type(axis, int) for axis in order) for order in orders],
            [[of_type(place, int) for place in places] for places in written],
            as_complex,
            op,
        )


def _location(data: list[Any]) -> Location:
    file, line, function = data
    is_text = (of_type(file, str) + of_type(function, str)).isprintable()
    expect(is_text and 0 <= of_type(line, int) < 2**31, "a source location is malformed")
    return Location(file, line, function)
