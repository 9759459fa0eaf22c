"""Conversion of a block to an ONNX model, with `If` and `Loop` for its control flow."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import BOOL, INT64, Block, Operation, Variable, variables_in
from tostatic.runtime.ops import convolution, pooling, structure
from tostatic.runtime.ops.elementwise import Elementwise
from tostatic.runtime.ops.table import Primitive

from . import elementwise_converters, movement_converters, reduction_converters, window_converters
from .graph import NotConvertible, Value, declare, element_type
from .native_forms import with_native_forms
from .tensors import Compact, Tensors


def _elementwise(tensors: Tensors, op: Operation) -> Compact:
    values, axes = zip(*map(tensors.compact, op.inputs), strict=True)
    name, dtype = op.type, op.outputs[0].dtype
    if name == "subtract" and dtype == np.float32 and axes[1] < axes[0]:
        # ONNX Runtime folds batch norm into a convolution if it is an `Add`, but not a `Sub`.
        name, values = "add", (values[0], -values[1])
    elif name == "divide" and axes[1] == {1} and window_converters.follows_convolution(op):
        # The same goes for a `Mul` and a `Div`. This rounds twice, as folding would anyway.
        name, values = "multiply", (values[0], values[1].apply("Reciprocal"))
    value = elementwise_converters.apply(name, values, dtype)
    return Compact(value, frozenset().union(*axes))


CONVERTERS: dict[Primitive, Callable[[Tensors, Operation], Value | Compact]] = {
    structure.constant: lambda tensors, op: tensors.graph.constant(op.attributes["value"]),
    structure.empty: lambda tensors, op: Compact(
        tensors.graph.constant(0, op.outputs[0].dtype), frozenset()
    ),
    structure.index: lambda tensors, op: tensors.positions(
        op.attributes["expression"], op.attributes["shape"]
    ),
    structure.bounded: lambda tensors, op: tensors.compact(op.inputs[0]),
    structure.view: movement_converters.view,
    structure.write: movement_converters.write,
    structure.gather: movement_converters.gather,
    structure.scatter: movement_converters.scatter,
    structure.append: movement_converters.append,
    structure.reduce: reduction_converters.reduce,
    structure.arg_reduce: reduction_converters.arg_reduce,
    structure.scan: reduction_converters.scan,
    structure.matmul: reduction_converters.matmul,
    structure.sort: reduction_converters.sort,
    structure.nonzero: reduction_converters.nonzero,
    convolution.convolution: window_converters.convolution,
    pooling.max_pool: window_converters.max_pool,
    pooling.average_pool: window_converters.average_pool,
}
"""The converter of each pure, single-result primitive that is not elementwise."""


def _compute(tensors: Tensors, op: Operation) -> None:
    """Converts one op that has no blocks, and binds its result. May raise `NotConvertible`."""
    converter = (
        _elementwise if isinstance(op.primitive, Elementwise) else CONVERTERS.get(op.primitive)
    )
    if op.primitive is structure.host:
        raise NotConvertible("it runs in Python")
    if op.primitive is structure.call:
        raise NotConvertible("it is recursive, and an ONNX graph cannot call itself")
    if converter is None:
        raise NotConvertible("ONNX has no such operator")
    if op.outputs[0].home is not None:
        raise NotConvertible(
            f"it writes to `{op.outputs[0].home}`, and an ONNX model changes no input"
        )
    element_type(op.outputs[0].dtype)
    tensors.bind(op.outputs[0], converter(tensors, op))


def is_convertible(op: Operation, loops: bool = True, float64: bool = True) -> bool:
    """Whether an op, taken alone, is pure and can be converted to ONNX.

    The flags say whether its nodes may include a `Loop` and a float64 tensor.
    """
    if op.blocks or op.has_effect:
        return False
    tensors = Tensors({})
    try:
        for variable in op.uses() | variables_in([size for x in op.inputs for size in x.shape]):
            producer = variable.producer
            if producer is not None and producer.primitive is structure.constant:
                _compute(tensors, producer)
            else:
                tensors.bind(variable, tensors.graph.value(variable.dtype))
        _compute(tensors, op)
    except NotConvertible:
        return False
    is_wide = np.dtype(np.float64) in tensors.graph.dtypes
    return (loops or not tensors.graph.repeats) and (float64 or not is_wide)


class _Converter:
    """Converts ops in order, turning branches and loops into subgraphs."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.tensors = Tensors(scope)
        self.graph = self.tensors.graph
        self._decider: Value | None = None
        """The condition or loop counter that decides whether the current block runs."""

    def ops(self, ops: Sequence[Operation], results: Sequence[Variable]) -> None:
        """Converts a block's ops. One with no ONNX form raises TranslationError at its line."""
        for op, form in with_native_forms(ops, results):
            file, line, _ = op.location or ("", 0, "")
            self.graph.label = f"{op.type} at {os.path.basename(file)}:{line}" if file else op.type
            try:
                if form is not None:
                    self.tensors.bind(op.outputs[0], form.convert(self.tensors))
                elif op.primitive is structure.cond:
                    self._cond(op)
                elif op.primitive is structure.while_loop:
                    self._loop(op)
                elif op.primitive is structure.check:
                    self._check(op)
                else:
                    _compute(self.tensors, op)
            except NotConvertible as reason:
                raise _refusal(op, reason) from None

    def _check(self, op: Operation) -> None:
        """Convert a check to a Gather that is out of range when it fails.

        ONNX cannot raise, but a runtime then reports an error that names the node.
        """
        failed = (~self.tensors.full(op.inputs[0])).cast(INT64)
        if self._decider is not None:
            # A runtime folds constants as it loads, even in a branch that never runs.
            failed = failed + self._decider.cast(INT64) * 0
        self.graph.label = self.graph.label.replace("check", op.attributes["error"].name, 1)
        self.graph.integers([0]).apply("Gather", failed)

    def _subgraph(self, block: Block, inputs: Sequence[Any], decider: Value) -> Any:
        """Converts a branch or a loop's body. `decider` is the condition or the loop's counter."""
        outer, self._decider = self._decider, decider
        with self.graph.subgraph() as nodes:
            self.ops(block.ops, block.results)
            outputs = [
                declare(self.tensors.full(x).apply("Identity"), [None] * x.ndim)
                for x in block.results
            ]
            if len(outputs) == bool(inputs):
                # A block that only checks still needs a result, besides a loop's condition.
                outputs.append(declare(decider.cast(BOOL).apply("Identity"), []))
        self._decider = outer
        return helper.make_graph(nodes, self.graph.value(BOOL, "block").name, inputs, outputs)

    def _defined(self, variables: Sequence[Variable]) -> list[Value]:
        """Declares and binds a new tensor for each Variable."""
        values = [self.graph.value(variable.dtype) for variable in variables]
        for variable, value in zip(variables, values, strict=True):
            self.tensors.bind(variable, value)
        return values

    def _cond(self, op: Operation) -> None:
        condition, label = self.tensors.full(op.inputs[0]), self.graph.label
        first, second = (self._subgraph(block, [], condition) for block in op.blocks)
        outputs = self._defined(op.outputs) or [self.graph.value(BOOL)]
        self.graph.label = label
        self.graph.append("If", [condition], outputs, then_branch=first, else_branch=second)

    def _loop(self, op: Operation) -> None:
        (body,), count, label = op.blocks, op.attributes["count"], self.graph.label
        inputs = [None if count is None else self.tensors.scalar(count)]
        inputs += map(self.tensors.full, op.inputs)
        counter, *carried = self._defined(body.parameters)
        parameters = [declare(counter, []), declare(self.graph.value(BOOL), [])]
        parameters += [
            declare(x, [None] * y.ndim) for x, y in zip(carried, op.outputs, strict=True)
        ]
        graph = self._subgraph(body, parameters, counter)
        outputs = self._defined(op.outputs) or [self.graph.value(BOOL)]
        self.graph.label = label
        self.graph.append("Loop", inputs, outputs, body=graph)


def _refusal(op: Operation, reason: NotConvertible) -> TranslationError:
    """The error for an op that has no ONNX form, with the fix that suits it."""
    called = op.attributes.get("function") or op.attributes.get("callee")
    name = op.type if called is None else called.name
    dtypes = ", ".join(dict.fromkeys(str(variable.dtype) for variable in op.inputs))
    operands = f" on {dtypes}" if dtypes and called is None else ""
    if op.primitive is structure.call:
        fix = "write it as a loop, or use `jit.save`, which keeps recursion"
    elif any(output.home is not None for output in op.outputs):
        fix = "write to a copy, and return it"
    else:
        fix = (
            "write it another way, or use `jit.save` and an engine, which leaves it to our kernels"
        )
    return TranslationError(f"`{name}`{operands} has no ONNX form: {reason}", fix, op.location)


def convert(
    name: str,
    ops: Sequence[Operation],
    inputs: Mapping[str, Variable],
    outputs: Mapping[str, Variable],
    scope: Mapping[str, Any],
) -> Any:
    """Convert `ops` to an ONNX model with the given inputs and outputs.

    A size that is not an input is read from an input's shape. Any other Variable that no op defines
    is looked up in `scope`, and becomes a constant.
    """
    converter = _Converter(scope)
    tensors, graph = converter.tensors, converter.graph
    try:
        given = {x: graph.value(x.dtype, key) for key, x in inputs.items()}
        results = {key: graph.value(x.dtype, key) for key, x in outputs.items()}
    except NotConvertible as reason:
        producers = [x.producer for x in outputs.values() if x.dtype.kind == "c" and x.producer]
        location = next((op.location for op in (*producers, *ops)), None)
        fix = "pass and return the real and imaginary parts separately"
        raise TranslationError(f"`{name}` has no ONNX form: {reason}", fix, location) from None
    found = set(given)
    for variable, value in given.items():
        tensors.bind(variable, value)
        for axis, size in enumerate(variable.shape):
            if isinstance(size, Variable) and size not in found:
                found.add(size)
                sizes = value.apply("Shape", dtype=INT64)
                tensors.bind(size, sizes.apply("Gather", axis))
    converter.ops(ops, [*outputs.values()])
    graph.label = "result"
    for key, variable in outputs.items():
        graph.append("Identity", [tensors.full(variable)], [results[key]])
    return graph.model(
        name,
        [declare(value, _dimensions(variable)) for variable, value in given.items()],
        [declare(results[key], _dimensions(variable)) for key, variable in outputs.items()],
    )


def _dimensions(variable: Variable) -> list[int | str | None]:
    return [size if isinstance(size, int) else str(size) for size in variable.shape]
