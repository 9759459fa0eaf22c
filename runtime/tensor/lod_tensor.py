"""`LoDTensor`: a batch of sequences of different lengths (a ragged array)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base import exchange, transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.places import CPUPlace, CUDAPlace, on, require_place
from tostatic.runtime.functions.checks import require
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.values import Staged

from .creation import to_dlpack
from .tensor import Tensor

Levels = Sequence[Sequence[int]]


class LoDTensor:
    """Sequences of different lengths: the rows of `values`, cut at the offsets in `lod`.

    `lod` has a list of offsets for each level, outermost first. Those of the last level count
    rows, and those of any other count the sequences of the next. `values` is not copied.
    """

    __module__ = "tostatic.static"  # the stable path, which pickles record
    __slots__ = ("__weakref__", "_offsets", "_values")

    def __init__(self, values: Any = None, lod: Levels = ()) -> None:
        is_array = isinstance(values, np.ndarray | Tensor | Staged)
        if values is None:
            values = np.zeros(0, np.float32)
        elif not is_array and exchange.is_foreign(values):
            values = exchange.imported(values).copy()
        elif not (is_array or transfers.is_on_device(values)):
            values = _from_python(values)
        if values.dtype.kind not in "biufc":
            raise TypeError(f"a LoDTensor holds numbers or bools, not {values.dtype}")
        self._values: Any = values
        self._offsets: tuple[Any, ...] = ()
        """The offsets, on the device of the values. They are read-only, so one check suffices."""
        if any(isinstance(data_of(level), Staged) for level in lod):
            raise TranslationError(
                "the offsets of a LoDTensor cannot be computed in compiled code",
                "make the LoDTensor before the call, or use `with_values` of another",
            )
        self._set_levels(lod)
        require_matching(_noted(self), "the LoDTensor")

    @staticmethod
    def _of(values: Any, offsets: Sequence[Any]) -> LoDTensor:
        made = object.__new__(LoDTensor)
        made._values, made._offsets = values, tuple(offsets)
        return _noted(made)

    @property
    def values(self) -> Any:
        """All rows, one sequence after another: the array or Tensor that it was made from."""
        return self._values

    @property
    def dtype(self) -> Any:
        """The dtype of `values`."""
        return self._values.dtype

    def shape(self) -> list[Any]:
        """The shape of `values`, as a list."""
        return list(self._values.shape)

    def with_values(self, values: Any) -> LoDTensor:
        """A LoDTensor with the same offsets and these rows, of which there must be as many."""
        made = LoDTensor(values)
        made._offsets = made._placed(self._offsets)
        require_matching(made, "the LoDTensor")
        return made

    def set(self, array: Any, place: CPUPlace | CUDAPlace | None = None) -> None:
        """Copy `array` into `values`, in place if the shape, dtype and place are unchanged."""
        _refuse_while_tracing()
        source, target = data_of(_at(LoDTensor(array)._values, place)), data_of(self._values)
        kinds = [(x.shape, x.dtype, transfers.is_on_device(x)) for x in (source, target)]
        if kinds[0] == kinds[1]:
            self._values[...] = source
        else:
            self._values = source.copy()
            self._offsets = self._placed(self._offsets)

    def lod(self) -> list[list[int]]:
        """The offsets of each level."""
        return [level.tolist() for level in self._offsets]

    def set_lod(self, lod: Levels) -> None:
        """Replace the offsets. A run checks them against the rows."""
        _refuse_while_tracing()
        self._set_levels(lod)

    def _set_levels(self, lod: Levels) -> None:
        """Checks the offsets of each level, and stores them as read-only arrays."""
        levels = _levels(lod, "offsets")
        for number, level in enumerate(levels):
            if not level.size or level[0] != 0 or (level[1:] < level[:-1]).any():
                raise ValueError(
                    f"offsets start at 0 and never fall, unlike those of level {number}, "
                    f"{np.array2string(level, threshold=12, separator=', ')}: "
                    "if these are lengths, use `create_lod_tensor`"
                )
            level.flags.writeable = False
        for number, (outer, inner) in enumerate(zip(levels, levels[1:], strict=False)):
            if outer[-1] != len(inner) - 1:
                raise ValueError(
                    f"level {number} covers {outer[-1]} sequences, but level {number + 1} has "
                    f"{len(inner) - 1}: make the lengths of a level add up to the next one's count"
                )
        self._offsets = self._placed(levels)

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The lengths of the sequences of each level."""
        return [(level[1:] - level[:-1]).tolist() for level in self._offsets]

    def set_recursive_sequence_lengths(self, lengths: Levels) -> None:
        """Replace the offsets by those of sequences with these lengths."""
        self.set_lod(_offsets_for(lengths))

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Whether the last level covers exactly the rows that there are."""
        return not self._offsets or self._values.shape[:1] == (int(self._offsets[-1][-1]),)

    def _placed(self, levels: Sequence[Any]) -> tuple[Any, ...]:
        on_device = transfers.is_on_device(data_of(self._values))
        return tuple(x if isinstance(x, Staged) else transfers.moved(x, on_device) for x in levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(transfers.to_host(data_of(self._values)), dtype, copy=copy)

    def _as_tensor(self) -> Tensor:
        return self._values if isinstance(self._values, Tensor) else Tensor._wrap(self._values)

    def _to_dlpack(self) -> Any:
        """Paddle's name for `to_dlpack`. DLPack carries the values, but not the offsets."""
        return to_dlpack(self)

    def __dlpack__(self, **options: Any) -> Any:
        return exchange.marked(self._as_tensor().__dlpack__(**options))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._as_tensor().__dlpack_device__()

    def __repr__(self) -> str:
        is_staged = any(isinstance(level, Staged) for level in self._offsets)
        return f"LoDTensor({self._values!r}, lod={[*self._offsets] if is_staged else self.lod()})"


class Holder:
    """Paddle's `Variable`: a container of one tensor or one sparse table."""

    def __init__(self, contents: Any) -> None:
        self._contents = contents

    def get_tensor(self) -> LoDTensor:
        """The contents as a LoDTensor on the same memory."""
        if hasattr(self._contents, "get_tensor"):
            raise TypeError("this is a sparse table: call `get_selected_rows()`")
        contents = self._contents
        return contents if isinstance(contents, LoDTensor) else LoDTensor(contents)

    def get_selected_rows(self) -> Any:
        if not hasattr(self._contents, "get_tensor"):
            raise TypeError("this is no sparse table: call `get_tensor()`")
        return self._contents


def data_of(values: Any) -> Any:
    """The array inside a Tensor; any other value unchanged."""
    return values._data if isinstance(values, Tensor) else values


def require_matching(tensor: LoDTensor, name: str) -> None:
    """Checks that the offsets cover the rows. They are set separately, so each use checks."""
    if not tensor._offsets:
        return
    template = (
        "the offsets of {} cover {} rows, but its values have {}: "
        "make the lengths of the last level add up to the number of rows"
    )
    values, covered = data_of(tensor._values), tensor._offsets[-1][-1]
    rows = values.shape[0] if values.ndim else -1
    if isinstance(rows, Staged) or isinstance(covered, Staged):
        require(covered == rows, ValueError, template, name, covered, rows)
    elif int(covered) != rows:
        raise ValueError(template.format(name, int(covered), rows if values.ndim else "no axis"))


def create_lod_tensor(
    data: Any, recursive_seq_lens: Levels, place: CPUPlace | CUDAPlace | None = None
) -> LoDTensor:
    """A copy of `data`, cut into sequences of these lengths: a list for each level.

    `data` is an array of rows, a LoDTensor, or a list with the items of each innermost sequence.
    As in Paddle, numbers in such lists become rows of one column.
    """
    if isinstance(data, LoDTensor):
        data = data.values
    elif isinstance(data, list | tuple) and all(type(x) is list or np.ndim(x) for x in data):
        lengths = [len(sequence) for sequence in data]
        if [lengths] != [level.tolist() for level in _levels(recursive_seq_lens, "lengths")[-1:]]:
            raise ValueError(
                f"the sequences have the lengths {lengths}, but `recursive_seq_lens` is "
                f"{recursive_seq_lens}: end it with the lengths of the sequences"
            )
        items = [item for sequence in data for item in sequence]
        data = _from_python(items) if items else np.zeros(0, np.int64)
        data = data[:, None] if data.ndim == 1 else data
    return LoDTensor(_at(LoDTensor(data).values.copy(), place), _offsets_for(recursive_seq_lens))


def _offsets_for(lengths: Levels) -> list[Any]:
    levels = _levels(lengths, "lengths")
    if any((level < 0).any() for level in levels):
        raise ValueError("the length of a sequence cannot be negative")
    return [np.concatenate([[0], np.cumsum(level)]) for level in levels]


def _noted(made: LoDTensor) -> LoDTensor:
    """Registers a new LoDTensor with the trace, which can return only objects that it knows of."""
    getattr(active_context(), "new", id)(made)
    return made


def _refuse_while_tracing() -> None:
    context = active_context()
    if context is not None and not context.is_by_hand:
        raise TranslationError(
            "a LoDTensor cannot be changed in compiled code", "make a new one with `with_values`"
        )


def _from_python(data: Any) -> Any:
    """An array from Python data, in which floats become float32 as in `to_tensor`."""
    array = np.array(data)
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    is_default = array.dtype == np.float64 and not hasattr(first, "dtype")
    return array.astype(np.float32) if is_default else array


def _at(values: Any, place: CPUPlace | CUDAPlace | None) -> Any:
    require_place(place)
    on_device = isinstance(place, CUDAPlace)
    if place is None or transfers.is_on_device(data_of(values)) == on_device:
        return values
    with on(place):
        return transfers.moved(data_of(values), on_device)


def _levels(levels: Any, what: str) -> list[Any]:
    """Offsets or lengths as an int64 vector for each level. `what` names them in an error."""
    arrays = [np.array(transfers.to_host(data_of(level))) for level in levels]
    if any(x.ndim != 1 or (x.size and x.dtype.kind not in "iu") for x in arrays):
        raise TypeError(
            f"{what} come as one list of ints for each level, such as "
            f"{[[0, 2, 5]] if what == 'offsets' else [[2, 3]]}, not {levels!r:.80}"
        )
    return [array.astype(np.int64) for array in arrays]
