"""The summaries of one trace, and the recordings that are open."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from tostatic.runtime.base.errors import user_location
from tostatic.runtime.ir.program import Operation
from tostatic.translator.tracing.handlers import Cleanup
from tostatic.translator.tracing.places import Overlay

from .descriptions import Describer, Description, Indescribable, hides_identity
from .recording import Recording, Summary, settings_of

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace

_MOST_SUMMARIES = 6
"""The most summaries that are kept for one description of the arguments."""
_MOST_MISSES = 256
"""A function is no longer described once this many calls in a row have had to be traced."""


class Summaries:
    """Traces or repeats each call, and tells the open recordings what the trace does."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.repeated = 0
        """The number of calls that were not traced."""
        self._table: dict[Description, list[Summary]] = {}
        self._open: list[Recording] = []
        self._misses = collections.Counter[CodeType]()
        self._is_capturing = False

    def call(self, converted: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of `converted(*args, **kwargs)`, from a summary if one fits."""
        code = converted.__code__
        if self._misses[code] >= _MOST_MISSES or not self._is_possible():
            return converted(*args, **kwargs)
        self._misses[code] += 1

        def describe() -> tuple[Description, Describer]:
            describer = Describer(self.trace)
            given = describer.describe((args, kwargs)), describer.describe_closure(converted)
            return (id(code), id(converted.__globals__), settings_of(self.trace), given), describer

        try:
            key, describer = describe()
        except (Indescribable, RecursionError):
            key = None
        if key is None:  # outside the handler, or its error would be the context of the callee's
            return converted(*args, **kwargs)
        summaries = self._table.setdefault(key, [])
        line = self.trace.builder.location or user_location()
        for summary in (each for each in summaries if each.line in (None, line)):
            if summary.fits(describer) and self._is_possible():
                self._misses[code], self.repeated = 0, self.repeated + 1
                return summary.repeat(describer)
            describer = describe()[1]
        recording = Recording(describer, line)
        self._open.append(recording)
        try:
            result = converted(*args, **kwargs)
            with contextlib.suppress(Indescribable, RecursionError):
                if recording in self._open and self._is_possible():
                    summaries.insert(0, recording.summary(result))
                    del summaries[_MOST_SUMMARIES:]
            return result
        finally:
            self._open = [each for each in self._open if each is not recording]

    def _is_possible(self) -> bool:
        """Whether a call's ops would depend on nothing but its reads.

        They depend on more inside a `try`, whose `except` clause would be traced within the call.
        They also do where a list's attributes are held as arrays, and inside a `custom_vjp` rule,
        which is left out of calls within itself. And whether an array is on a GPU follows from all
        the ops that made it.
        """
        trace = self.trace
        if trace.builder.probing or trace.strategy.columns or trace.tape.open_rules:
            return False
        if trace.inputs.devices.in_use:
            return False
        return all(isinstance(handler, Cleanup) for handler in trace.unwinder.handlers)

    def abandon(self, born: int = 0) -> None:
        """Give up the open recordings, or those of calls that are younger than the time `born`."""
        if self._open and not self._is_capturing:
            self._open = [each for each in self._open if each.start < born]

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """A context for taking in a value of the caller's, as any call that reads it would."""
        outer, self._is_capturing = self._is_capturing, True
        try:
            yield
        finally:
            self._is_capturing = outer

    def note_read(self, owner: Any, name: str, place: Overlay, appends: bool, value: Any) -> None:
        self._tell(lambda each: each.note_read(place, owner, name, appends, value))

    def note_call(self, converted: FunctionType) -> None:
        self._tell(lambda each: each.note_call(converted))

    def note_guard(self, expression: str) -> None:
        if not self._is_capturing:
            self._tell(lambda each: each.note_guard(expression))

    def note_identity_test(self, left: Any, right: Any) -> None:
        """Note that `left is right` is traced, which equal descriptions may not settle."""
        if type(left) is type(right) and hides_identity(left):
            self.abandon()

    def note_reuse(self, earlier: Operation, wanted: Operation) -> None:
        self._tell(lambda each: each.note_reuse(earlier, wanted))

    def _tell(self, note: Callable[[Recording], None]) -> None:
        for recording in self._open:
            try:
                note(recording)
            except (Indescribable, RecursionError):
                self._open = [each for each in self._open if each is not recording]
