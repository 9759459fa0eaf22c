"""The mapping from Variables and index expressions to ONNX tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tostatic.kernels.index import Compound, Index, Shape, at_least, terms
from tostatic.runtime.base import transfers
from tostatic.runtime.ir.program import AXES, INT64, Variable

from .elementwise_converters import floor_quotient
from .graph import Graph, Value


class Compact(NamedTuple):
    """An array not yet broadcast: a scalar, or a tensor of full rank with size 1 outside `axes`."""

    value: Value
    axes: frozenset[int]

    @staticmethod
    def whole(value: Value, rank: int) -> Compact:
        return Compact(value, frozenset(range(rank)))

    def shape_within(self, shape: Shape) -> Shape:
        sizes = tuple(size if axis in self.axes else 1 for axis, size in enumerate(shape))
        return sizes if self.axes else ()


class Tensors:
    """Tracks the ONNX tensor of each Variable, and delays broadcasting until it is needed."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.graph = Graph()
        self._scope = scope
        self._bound: dict[Variable, Compact] = {}

    def bind(self, variable: Variable, value: Value | Compact) -> None:
        if isinstance(value, Value):
            value = Compact.whole(value, variable.ndim)
        self._bound[variable] = value

    def compact(self, variable: Variable) -> Compact:
        """Return a Variable's unbroadcast tensor, making a constant of a weight on first use."""
        if variable not in self._bound:
            if variable.name not in self._scope:
                raise ValueError(
                    f"`{variable}` is neither computed, nor an input, nor in the Scope"
                )
            weight = transfers.to_host(self._scope[variable.name])
            self.bind(variable, self.graph.constant(weight, variable.dtype, variable.name))
        return self._bound[variable]

    def full(self, variable: Variable) -> Value:
        """A Variable's tensor, broadcast to the Variable's whole shape."""
        make = functools.partial(self.expand, self.compact(variable), variable.shape)
        value: Value = self.graph.once(("full", variable), make)
        return value

    def expand(self, compact: Compact, shape: Shape) -> Value:
        if compact.shape_within(shape) == shape:
            return compact.value
        return compact.value.apply("Expand", self.vector(shape))

    def vector(self, indices: Sequence[Index]) -> Value:
        """Index expressions as one int64 vector, such as the shape for a Reshape."""
        known = [index for index in indices if isinstance(index, int)]
        if len(known) == len(indices):
            return self.graph.integers(known)

        def make() -> Value:
            if len(indices) == 1:
                return self.reshape(self.scalar(indices[0]), (), (1,))
            return self.graph.node("Concat", *(self.vector([x]) for x in indices), axis=0)

        value: Value = self.graph.once(("vector", *indices), make)
        return value

    def reshape(self, value: Value, old: Shape, new: Shape) -> Value:
        if old == new:
            return value
        if [size for size in old if size != 1] != [size for size in new if size != 1]:
            return value.apply("Reshape", self.vector(new), allowzero=1)
        for op_type, shape in (("Squeeze", old), ("Unsqueeze", new)):
            if units := [axis for axis, size in enumerate(shape) if size == 1]:
                value = value.apply(op_type, self.graph.integers(units))
        return value

    def scalar(self, index: Index) -> Value:
        return self.positions(index, ()).value

    def positions(self, index: Index, shape: Shape) -> Compact:
        """Evaluate `index` at every point of `shape`."""
        axes = frozenset() if isinstance(index, int) else index.symbols.intersection(AXES)
        key = ("index", index, shape if axes else ())
        value = self.graph.once(key, functools.partial(self._evaluate, index, shape))
        return Compact(value, frozenset(map(AXES.index, axes)))

    def _evaluate(self, index: Index, shape: Shape) -> Value:
        """Appends the nodes that compute an index expression, broadcast only as far as needed."""
        if isinstance(index, int):
            return self.graph.constant(index, INT64)
        if isinstance(index, Variable):
            return self.compact(index).value
        if index in AXES:
            axis = AXES.index(index)
            counting = self.graph.node("Range", *map(self.scalar, (0, shape[axis], 1)))
            others = [other for other in range(len(shape)) if other != axis]
            return counting.apply("Unsqueeze", self.graph.integers(others)) if others else counting
        if isinstance(index, Compound):
            left, right = (self.positions(x, shape).value for x in (index.left, index.right))
            if index.kind != "floor_divide":
                return left.apply("Min" if index.kind == "minimum" else "Max", right)
            is_plain = at_least(index.left, 0) and isinstance(index.right, int) and index.right > 0
            return left.apply("Div", right) if is_plain else floor_quotient(left, right)
        products = []
        for atoms, coefficient in terms(index).items():
            factors: list[Index] = (
                [*atoms, coefficient] if coefficient != 1 or not atoms else [*atoms]
            )
            values = [self.positions(factor, shape).value for factor in factors]
            products.append(functools.reduce(operator.mul, values))
        total: Value = functools.reduce(operator.add, products)
        return total
