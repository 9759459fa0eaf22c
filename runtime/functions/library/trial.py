"""Type and shape inference for pure functions, by running them on harmless example values."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index, at_least, minimum, product
from tostatic.runtime.base.trees import leaves, map_leaves
from tostatic.runtime.functions import layout
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.values import Array, Staged, from_index

_MOST_ITEMS = 2**16
"""The most items in an example array that keeps the argument's own shape."""
_LARGEST_SMALL_SIZE = 16
"""The largest constant size that a trial on smaller arrays leaves as it is."""
_MOST_TRIALS = 250
FILLINGS = ("identity", "sorted", "ones", "zeros", "counting", "nested", "scattered")
"""The kinds of example contents, in the order in which they are tried."""
_PIVOTS_FROM_ZERO = ("lu_solve", "getrs", "getri", "gbtrs", "laswp", "gesc2")
"""The routines that count pivots from 0. LAPACK does not check them, and writes out of bounds."""

Sizing = Mapping[Index, int]
"""The trial size that replaces each run-time or large size."""


class Outcome(NamedTuple):
    """The result of one successful trial run, and what it did to its arguments."""

    result: Any
    stand_ins: list[Any]
    """The example value for each of the trial's `staged` arguments, after the call."""
    changed: list[bool]
    sizing: Sizing


def fillings_for(name: str) -> Sequence[str]:
    """Return the kinds of example contents that are safe to give the function of this name."""
    return ("zeros",) if name.endswith(_PIVOTS_FROM_ZERO) else FILLINGS


def _filled(filling: str, shape: tuple[int, ...], kind: str, position: int) -> Any:
    """Make example contents.

    Scalars grow with `position`, since a pair of them is often a range.
    """
    count = math.prod(shape)
    if filling == "identity" and len(shape) >= 2:
        return np.broadcast_to(np.eye(shape[-2], shape[-1]), shape)
    if filling == "counting":
        return np.arange(count).reshape(shape) if shape else np.array(position + 2)
    if filling == "nested" and kind == "f":  # points to interpolate at lie among those before
        return np.linspace(-1, 1, count).reshape(shape) * 1e3 ** (2 - position) + 0.5
    if filling == "scattered":  # of full rank, however it is reshaped
        return np.random.default_rng(position).uniform(1, 9, shape)
    if filling in ("ones", "zeros") or kind not in "fc":
        return np.full(shape, filling in ("identity", "ones"))
    steps = np.arange(count).reshape(shape) if shape else np.array(position / (position + 1))
    return (steps + 1) / (count + 2)


class Trial:
    """Runs one call on example values in place of its staged arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        fillings: Sequence[str] = FILLINGS,
    ) -> None:
        self._function, self._fillings = function, fillings
        self._arguments = (tuple(args), dict(kwargs))
        found = {id(leaf): leaf for leaf in leaves(self._arguments) if isinstance(leaf, Staged)}
        self.staged = list(found.values())
        self.known = [current_context().evaluator.known(value.read()) for value in self.staged]
        sizes = list(dict.fromkeys(size for value in self.staged for size in value.sizes))
        self._static = [size for size in sizes if isinstance(size, int)]
        self._run_time = [size for size in sizes if not isinstance(size, int)]

    @property
    def is_exact(self) -> bool:
        """Whether all arguments are constants, so that the trial computes the real result."""
        return all(value is not None for value in self.known)

    def _stand_in(self, position: int, filling: str, sizing: Sizing) -> Any:
        value, contents = self.staged[position], self.known[position]
        shape: Any = tuple(sizing.get(size, size) for size in value.sizes)
        if contents is None or contents.shape != shape:
            contents = _filled(filling, shape, value.dtype.kind, position)
        if not isinstance(value, Array):
            return value.present(contents.astype(value.dtype))
        order = layout.memory_order(value)
        stored = np.array(contents.transpose(order), value.dtype, order="C")
        return stored.transpose(np.argsort(order).tolist())

    def _run_once(self, filling: str, sizing: Sizing) -> Outcome:
        stand_ins = [self._stand_in(k, filling, sizing) for k in range(len(self.staged))]
        by_identity = dict(zip(map(id, self.staged), stand_ins, strict=True))
        args, kwargs = map_leaves(lambda leaf: by_identity.get(id(leaf), leaf), self._arguments)
        before = [np.asarray(value).tobytes() for value in stand_ins]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = self._function(*args, **kwargs)
        after = (np.asarray(value).tobytes() for value in stand_ins)
        changed = [old != new for old, new in zip(before, after, strict=True)]
        return Outcome(result, stand_ins, changed, sizing)

    def _run(self, sizings: Sequence[Sizing]) -> Outcome | Exception:
        failures = []
        for sizing, filling in itertools.product(sizings, self._fillings):
            try:
                return self._run_once(filling, sizing)
            except Exception as error:  # noqa: BLE001 - whatever it is, the caller reports it
                failures.append(error)
        return failures[0]

    def _varied(self) -> list[Index]:
        """Return the sizes that trials replace: run-time ones, and large ones if needed."""
        counts = [product(value.sizes) for value in self.staged]
        small = not self._run_time and all(at_least(_MOST_ITEMS, count) for count in counts)
        if small or self.is_exact:
            return []
        return [*self._run_time, *(size for size in self._static if size > _LARGEST_SMALL_SIZE)]

    def _values(self) -> list[int]:
        """Return sizes to try: one above all the unreplaced sizes, those, and 2, 1 and 0."""
        staying = [size for size in self._static if size <= _LARGEST_SMALL_SIZE]
        return list(dict.fromkeys([max([2, *staying]) + 3, *staying, 2, 1, 0]))

    def first_outcome(self) -> Outcome | Exception:
        """Return the first run that succeeds, or the error of the most faithful one."""
        varied, usual = self._varied(), [size for size in self._values() if size]
        if varied:
            mixed = itertools.islice(itertools.product(usual, repeat=len(varied)), _MOST_TRIALS)
            uniform = ((size,) * len(varied) for size in usual)
            choices = dict.fromkeys(itertools.chain(uniform, mixed))
            outcome = self._run([dict(zip(varied, sizes, strict=True)) for sizes in choices])
            if isinstance(outcome, Outcome):
                return outcome
        # An option may need a larger array, as `kth` does for `np.partition`.
        options = [x for x in leaves(self._arguments) if type(x) is int and 0 < x < 4096]
        larger = [*usual[:1], *options, *(x + 1 for x in options), *self._static, 64]
        sizes = dict.fromkeys(larger if self._run_time else [0])
        outcome = self._run([dict.fromkeys(self._run_time, size) for size in sizes])
        if isinstance(outcome, Outcome) or not self._run_time:
            return outcome
        # The call may work for one size only, such as the length of a list among the options.
        try:
            actual: Sizing = {size: int(from_index(size)) for size in self._run_time}
        except NeedsValueError:
            return outcome
        return self._run([actual])

    @property
    def has_real_sizes(self) -> bool:
        return not self._run_time

    def result_sizes(self, first: Outcome) -> list[list[Index | None]]:
        """Infer the sizes of each leaf of the result, where they follow from argument shapes.

        A size is taken to be one of a few formulas if that holds on every trial, over all
        orderings of the sizes. The host op checks it on each call.
        """
        shapes = [np.shape(leaf) for leaf in leaves(first.result)]
        if not first.sizing:
            return [list(shape) for shape in shapes]
        varied, values = list(first.sizing), self._values()
        if varied != self._varied() or len(values) ** len(varied) > _MOST_TRIALS:
            return [[None] * len(shape) for shape in shapes]
        seen = [(first.sizing, shapes)]
        for sizes in itertools.product(values, repeat=len(varied)):
            outcome = self._run([dict(zip(varied, sizes, strict=True))])
            if isinstance(outcome, Outcome):
                found = [np.shape(leaf) for leaf in leaves(outcome.result)]
                if list(map(len, found)) == list(map(len, shapes)):
                    seen.append((outcome.sizing, found))

        def size_of(leaf: int, axis: int) -> Index | None:
            for formula, inputs in self._formulas(shapes[leaf][axis], len(seen) > 2):
                if all(
                    formula(*(sizing.get(x, x) for x in inputs)) == found[leaf][axis]
                    for sizing, found in seen
                ):
                    return formula(*inputs)
            return None

        return [[size_of(k, axis) for axis in range(len(x))] for k, x in enumerate(shapes)]

    def _formulas(
        self, observed: int, varies: bool
    ) -> Iterator[tuple[Callable[..., Index], Sequence[Index]]]:
        sizes: list[Index] = [*self._static, *self._run_time]
        if varies:
            yield functools.partial(int, observed), ()
        for formula in (lambda n: n, lambda n: n // 2 + 1):
            yield from ((formula, (size,)) for size in sizes)
        yield from ((minimum, pair) for pair in itertools.combinations(sizes, 2))
