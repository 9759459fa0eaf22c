"""Builds an ONNX graph from expressions."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import BOOL, INT64

OPSET = 18
"""The first opset with bitwise ops. The newest, which `onnx` would pick, loads in no runtime."""
_MOST_BYTES = 2**31 - 2**24
"""Protobuf's limit on one message, less some room for the nodes."""
_LARGEST_SHARED_CONSTANT = 64


class NotConvertible(Exception):
    """Raised for an op that ONNX Runtime cannot be made to compute as NumPy does."""


def _binary(op_type: str, reflected: bool = False, dtype: DType | None = None) -> Any:
    def method(self: Value, other: Any) -> Value:
        operands = (self, self.like(other))
        return self.graph.node(op_type, *operands[:: -1 if reflected else 1], dtype=dtype)

    return method


def _bitwise(op_type: str) -> Any:
    def method(self: Value, other: Any) -> Value:
        return self.apply(op_type if self.dtype == BOOL else f"Bitwise{op_type}", other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Operators append nodes, and a number takes the tensor's dtype."""

    graph: Graph
    name: str
    dtype: DType
    known: Any = None
    """The contents of a small constant."""

    def like(self, other: Any) -> Value:
        """`other` as a Value: a number becomes a constant of this tensor's dtype."""
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def apply(self, op_type: str, *others: Any, **attributes: Any) -> Value:
        """Appends a node whose first input is this tensor."""
        return self.graph.node(op_type, self, *map(self.like, others), **attributes)

    def cast(self, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.known is not None and np.can_cast(self.dtype, dtype):
            return self.graph.constant(self.known, dtype)
        return self.apply("Cast", dtype=dtype, to=element_type(dtype))

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __lt__, __le__ = _binary("Less", dtype=BOOL), _binary("LessOrEqual", dtype=BOOL)
    __gt__, __ge__ = _binary("Greater", dtype=BOOL), _binary("GreaterOrEqual", dtype=BOOL)
    equals = _binary("Equal", dtype=BOOL)
    __and__, __or__, __xor__ = _bitwise("And"), _bitwise("Or"), _bitwise("Xor")

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __abs__(self) -> Value:
        return self.apply("Abs")

    def __invert__(self) -> Value:
        return self.apply("Not" if self.dtype == BOOL else "BitwiseNot")


def where(condition: Value, chosen: Any, other: Any) -> Value:
    typed = chosen if isinstance(chosen, Value) else other
    operands = map(typed.like, (chosen, other))
    return condition.graph.node("Where", condition, *operands, dtype=typed.dtype)


def element_type(dtype: DType) -> int:
    """ONNX's code for a dtype."""
    if dtype.kind == "c":
        raise NotConvertible("ONNX Runtime has no complex numbers")
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def declare(value: Value, shape: Sequence[int | str | None] | None) -> Any:
    """The declaration of a graph's input or output. A `shape` of None leaves the rank open."""
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


class Graph:
    """An ONNX graph being built. Nodes go in the innermost subgraph, constants in the outermost."""

    def __init__(self) -> None:
        self.label = ""
        """Prefix for the names of new nodes, by which a runtime's errors point at the source."""
        self.opset = OPSET
        """Raised only for an operator that needs it, so that older runtimes load other models."""
        self.repeats = False
        """Whether converting some op has needed a `Loop`."""
        self.dtypes: set[DType] = set()
        """The dtypes of all tensors, intermediate ones included."""
        self._nodes: list[list[Any]] = [[]]
        self._remembered: list[dict[Hashable, Any]] = [{}]
        self._constants: dict[str, Any] = {}
        self._names: set[str] = set()
        self._numbers = itertools.count()

    def value(self, dtype: DType, name: str = "", known: Any = None) -> Value:
        """Declare a tensor that no node defines yet, named `name` if that is free."""
        element_type(dtype)
        self.dtypes.add(np.dtype(dtype))
        unique = name
        while not unique or unique in self._names:
            unique = f"{name or 'value'}_{next(self._numbers)}"
        self._names.add(unique)
        return Value(self, unique, dtype, known)

    def append(
        self, op_type: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **options: Any
    ) -> None:
        names = [["" if x is None else x.name for x in side] for side in (inputs, outputs)]
        label = f"{self.label} #{next(self._numbers)}".strip()
        self._nodes[-1].append(helper.make_node(op_type, *names, label, **options))

    def node(
        self, op_type: str, *inputs: Value, dtype: DType | None = None, **attributes: Any
    ) -> Value:
        """Append a node with one result, of `dtype` or else of its first input's dtype."""
        output = self.value(inputs[0].dtype if dtype is None else dtype)
        self.append(op_type, inputs, [output], **attributes)
        return output

    def constant(self, contents: Any, dtype: DType | None = None, name: str = "") -> Value:
        """A constant tensor. Small ones with no name are shared."""
        array = np.asarray(contents, dtype)
        is_small = array.size <= _LARGEST_SHARED_CONSTANT
        key = (array.dtype, array.shape, array.tobytes()) if is_small and not name else object()
        if key not in self._remembered[0]:
            value = self.value(array.dtype, name, array if is_small else None)
            self._constants[value.name] = array
            self._remembered[0][key] = value
        found: Value = self._remembered[0][key]
        return found

    def integers(self, items: Sequence[int]) -> Value:
        return self.constant(items, INT64)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Memoise `make()` under `key` for as long as the current subgraph is open."""
        for remembered in reversed(self._remembered):
            if key in remembered:
                return remembered[key]
        return self._remembered[-1].setdefault(key, make())

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[Any]]:
        """Open a subgraph, and yield the list that collects its nodes."""
        self._nodes.append([])
        self._remembered.append({})
        try:
            yield self._nodes[-1]
        finally:
            self._nodes.pop()
            self._remembered.pop()

    def repeat(
        self, count: Value, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """Emit a `Loop` of `step(counter, *carried)`.

        Results beyond the carried ones are stacked.
        """
        self.repeats = True
        parameters = [self.value(INT64), self.value(BOOL), *(self.value(x.dtype) for x in initial)]
        counter, proceed, *carried = parameters
        with self.subgraph() as nodes:
            results = [x.apply("Identity") for x in (proceed, *step(counter, *carried))]
        inputs = [declare(counter, []), declare(proceed, []), *(declare(x, None) for x in carried)]
        declared = [declare(x, None) for x in results]
        body = helper.make_graph(nodes, self.value(BOOL, "step").name, inputs, declared)
        outputs = [self.value(x.dtype) for x in results[1:]]
        self.append("Loop", [count, self.constant(True), *initial], outputs, body=body)
        return outputs

    def model(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The finished ONNX model, with the constants that its nodes use as initializers."""
        graph = helper.make_graph(self._nodes[0], name, inputs, outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            graph,
            ir_version=helper.find_min_ir_version_for(opsets),
            opset_imports=opsets,
            producer_name="tostatic",
        )
        used = set(_inputs_of(graph))
        constants = {name: array for name, array in self._constants.items() if name in used}
        size = sum(array.nbytes for array in constants.values())
        if size > _MOST_BYTES:
            raise ValueError(f"one ONNX file holds 2 GB, but the weights take {size / 1e9:.1f} GB")
        for key, array in constants.items():
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, key))
        return model


def _inputs_of(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _inputs_of(attribute.g)
