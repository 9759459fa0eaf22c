"""`np.einsum`, as views, sums and contractions of two operands at a time."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index, product
from tostatic.runtime.functions import checks, conversion, layout, ufuncs
from tostatic.runtime.functions.registry import implements
from tostatic.runtime.ir.program import AXES

from .operands import miniature, operand, order_of, reshaped

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FIRST_ELLIPSIS_LABEL = 0x100
_ASSUMED_SIZE = 100
"""Size assumed for a run-time dimension when choosing the order of contractions."""


class _Term(NamedTuple):
    """An einsum operand with one label for each axis."""

    array: Any
    labels: str


def _spelled(sublist: Any) -> str:
    labels = [conversion.constant(label, "an einsum subscript") for label in sublist]
    if any(label is not ... and not 0 <= label < len(_LETTERS) for label in labels):
        raise ValueError("subscript is not within the valid range [0, 52)")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def _subscripts_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if not arguments:
        raise ValueError("No input operands")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    subscripts = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_spelled(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Expand valid subscripts to one label for each axis of each operand and of the result."""

    def ellipsis(count: int) -> str:
        return "".join(chr(_FIRST_ELLIPSIS_LABEL + k) for k in reversed(range(count)))

    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if left.count(label) == 1)
    inputs = [term.replace("...", ellipsis(n)) for term, n in zip(terms, counts, strict=True)]
    return inputs, output.replace("...", ellipsis(max(counts)))


def _without_repeats(array: Any, labels: str) -> _Term:
    """Take the diagonal along each label that occurs more than once."""
    sizes: dict[str, Index] = {}
    for label, size in zip(labels, array.sizes, strict=True):
        complaint = f"dimensions in operand for collapsing index {label!r} don't match"
        checks.require_equal(sizes.setdefault(label, size), size, ValueError, complaint)
    distinct = "".join(sizes)
    map = tuple(AXES[distinct.index(label)] for label in labels)
    return _Term(layout.reindexed(array, tuple(sizes.values()), map), distinct)


def _arranged(term: _Term, labels: str) -> Any:
    """A view with one axis for each of `labels`, of size 1 where the term lacks it."""
    sizes = dict(zip(term.labels, term.array.sizes, strict=True))
    map = tuple(AXES[labels.index(label)] for label in term.labels)
    return layout.reindexed(term.array, tuple(sizes.get(label, 1) for label in labels), map)


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    if not axes:
        return term
    total = operand(np.sum(term.array, axes, term.array.dtype))
    return _Term(total, "".join(label for label in term.labels if label in kept))


def _contracted(left: _Term, right: _Term, kept: set[str], sizes: Mapping[str, Index]) -> _Term:
    """Multiply two terms, and sum over the labels that are not `kept`."""
    left, right = _summed(left, kept | set(right.labels)), _summed(right, kept | set(left.labels))
    batch = "".join(x for x in left.labels if x in right.labels and x in kept)
    inner = "".join(x for x in left.labels if x not in kept)
    rows = "".join(x for x in left.labels if x not in right.labels)
    columns = "".join(x for x in right.labels if x not in left.labels)

    # A batch of products with vectors reuses nothing, so it does better fused with its neighbours.
    if not inner or not ((rows and columns) or (not batch and (rows or columns))):
        larger, smaller = sorted((left.labels, right.labels), key=len, reverse=True)
        labels = "".join(dict.fromkeys(larger + smaller))
        products = operand(_arranged(left, labels) * _arranged(right, labels))
        return _summed(_Term(products, labels), kept)

    def matrices(term: _Term, *groups: str) -> Any:
        shape = [product(sizes[label] for label in group) for group in (*batch, *groups)]
        return reshaped(_arranged(term, batch + "".join(groups)), shape)

    labels = batch + rows + columns
    flat = matrices(left, rows, inner) @ matrices(right, inner, columns)
    return _Term(reshaped(flat, [sizes[label] for label in labels]), labels)


def _evaluated(terms: list[_Term], output: str, sizes: Mapping[str, Index]) -> Any:
    """Contract the terms greedily, each time the pair that leaves the smallest intermediate."""
    estimates = {x: size if isinstance(size, int) else _ASSUMED_SIZE for x, size in sizes.items()}

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in pair))

    def cost(pair: tuple[int, int]) -> int:
        labels = needed_after(pair).intersection(terms[pair[0]].labels + terms[pair[1]].labels)
        return math.prod(estimates[label] for label in labels)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        merged = _contracted(terms[pair[0]], terms[pair[1]], needed_after(pair), sizes)
        terms = [merged, *(term for k, term in enumerate(terms) if k not in pair)]
    return _arranged(_summed(terms[0], output), output)


@implements(np.einsum)
def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    subscripts, values = _subscripts_and_operands(arguments)
    arrays = [operand(value) for value in values]
    if dtype is None and out is not None:
        dtype = np.result_type(out.dtype, *(array.dtype for array in arrays))
    # NumPy checks the subscripts and the casts, and shows the result's dtype and layout. The
    # miniatures have size 2 throughout, or one with a run-time size could fail a valid diagonal.
    models = [np.ones_like(m, shape=(2,) * m.ndim) for m in map(miniature, arrays)]
    model = np.einsum(subscripts, *models, dtype=dtype, order=order, casting=casting)
    inputs, output = _labels(subscripts, [array.ndim for array in arrays])
    terms = list(map(_without_repeats, arrays, inputs))
    if len(terms) == 1 and out is None and len(terms[0].labels) == len(output):
        return _arranged(terms[0], output) if output else terms[0].array[()]

    sizes: dict[str, Index] = {}
    for term in terms:
        for label, size in zip(term.labels, term.array.sizes, strict=True):
            (sizes[label],) = layout.broadcast_shapes((sizes.get(label, size),), (size,))
    working = np.float32 if model.dtype == np.float16 else model.dtype
    for k, (array, labels) in enumerate(terms):
        array = operand(operand(array, model.dtype), working)
        terms[k] = _Term(layout.broadcast_to(array, tuple(sizes[x] for x in labels)), labels)
    value = operand(_evaluated(terms, output, sizes), model.dtype)
    if not output:
        return ufuncs.deliver(value[()], out, casting)
    # With `optimize`, NumPy's layout follows from its own order of contractions.
    arrangement = layout.Layout.of(order_of(model), value.sizes, certain=optimize is False)
    return ufuncs.deliver(arrangement.new(arrangement.read(value)), out, casting)
