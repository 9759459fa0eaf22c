"""Describes an eager call without its arrays, as the cache key of its backward Program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.functions.sparse_matrices import Compressed

_LONGEST_CONSTANT_LIST = 8


class Call:
    """An eager call, split into its `inputs` and a hashable `description`.

    In `description`, an int is the input at that position, and anything else is (type, contents).
    """

    __slots__ = ("_takes_numbers", "description", "inputs", "positions")

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.inputs: list[Any] = []
        self.positions: dict[int, int] = {}
        if function in (operator.matmul, operator.mul) and _is_sparse_matrix(args[1]):
            matrix = args[1].tocsr()
            function = _times_csr
            args = args[0], matrix.data, matrix.indices, matrix.indptr, *matrix.shape
        # For other functions, a number may be an axis or a size, which the trace has to know.
        self._takes_numbers = is_ufunc_or_operator(function)
        keywords = [(name, self._describe(x)) for name, x in kwargs.items()] if kwargs else ()
        self.description = (function, tuple(map(self._describe, args)), tuple(keywords))

    def _input(self, value: Any) -> int:
        position = self.positions.setdefault(id(value), len(self.inputs))
        if position == len(self.inputs):
            self.inputs.append(value)
        return position

    def _describe(self, value: Any) -> Any:
        """An argument's part of `description`. Arrays, and some numbers, become inputs."""
        kind = type(value)
        if kind is np.ndarray:
            return self._input(value)
        if kind is float or isinstance(value, np.generic) or (kind is int and abs(value) < 2**63):
            return self._input(value) if self._takes_numbers else (kind, value)
        if kind is list and self._takes_numbers and len(value) > _LONGEST_CONSTANT_LIST:
            if all(type(item) is int for item in value):
                return self._input(np.array(value))
        if isinstance(value, (list, tuple)):
            return (list if kind is list else tuple, tuple(map(self._describe, value)))
        if kind is slice:
            return (slice, tuple(map(self._describe, (value.start, value.stop, value.step))))
        if hasattr(kind, "strides"):
            return self._input(value)
        return (kind, value) if isinstance(value, Hashable) else (_Unhashable, kind)


class _Unhashable:
    """The tag, in a description, of an operand that is neither an array nor a constant."""


def is_ufunc_or_operator(function: Callable[..., Any]) -> bool:
    return type(function) is np.ufunc or getattr(function, "__module__", None) == "_operator"


def _is_sparse_matrix(value: Any) -> bool:
    return hasattr(type(value), "tocsr") and value.ndim == 2


def _times_csr(dense: Any, data: Any, indices: Any, indptr: Any, rows: int, columns: int) -> Any:
    """Stages the product of a dense operand and the sparse matrix with these parts."""
    matrix = Compressed(data, indices, indptr, rows, columns, by_rows=True)
    return matrix.transposed().product(dense.T).T


def rebuilt(description: Any, inputs: Sequence[Any]) -> tuple[Callable[..., Any], Any, Any]:
    """The function, arguments and keywords of the call, on other inputs."""

    def rebuild(part: Any) -> Any:
        if type(part) is int:
            return inputs[part]
        kind, contents = part
        if kind is _Unhashable:
            raise TypeError(
                f"no gradient passes through a call that combines a Tensor with a "
                f"{contents.__name__}: convert that to a NumPy array first"
            )
        if kind is slice:
            return slice(*map(rebuild, contents))
        return kind(map(rebuild, contents)) if kind in (list, tuple) else contents

    function, args, keywords = description
    return function, tuple(map(rebuild, args)), {name: rebuild(part) for name, part in keywords}
