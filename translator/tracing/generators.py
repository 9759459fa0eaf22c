"""The user's generators that a trace has made, and the end of those that it leaves suspended.

Python closes a generator when the last reference to it goes, which runs its `finally` blocks and
the exits of its `with` statements. A trace keeps every object alive, so it cannot tell when that
would be, and stages no such clean-up. It refuses the function if the caller could miss one.
"""

from __future__ import annotations

import contextlib
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from tostatic.runtime.base.errors import Location, TraceSignal, TranslationError
from tostatic.runtime.ir.program import Block, Operation
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.journal import Place
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array
from tostatic.translator.syntax import is_converted

from .places import Attribute, Contents, PythonPlace
from .reachability import outliving

if TYPE_CHECKING:
    from .trace import Trace

_NEEDLESS_HOST_OPS = (structure.WRITE_OBJECTS, "_GeneratorContextManager.__exit__")
"""The names of host ops whose work is also done when the call ends. So is a file's `close`."""


class Generators:
    """The generators of converted code that one trace has made, oldest first."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._made: list[tuple[GeneratorType[Any, Any, Any], int]] = []
        """Each generator, with the logical time at which it was made."""

    def note(self, value: Any) -> None:
        if type(value) is GeneratorType and is_converted(value.gi_code):
            self._made.append((value, self._trace.birth(value)))

    def discard(self, since: int = 0) -> None:
        """End the generators made after a logical time, whose part of the trace is abandoned.

        A signal skips the user's handlers and clean-ups, which the garbage collector would run.
        """
        while self._made and self._made[-1][1] > since:
            if (generator := self._made.pop()[0]).gi_suspended:
                with contextlib.suppress(TraceSignal, Exception):
                    generator.throw(TraceSignal())

    def close(self, result: Any) -> None:
        """Close the suspended generators once the function has returned, and undo what that did."""
        from .paths import Variables, trace_path

        trace = self._trace
        if not any(generator.gi_suspended for generator, _ in self._made):
            return
        visible = {id(x.storage if isinstance(x, Array) else x) for x in outliving(result, trace)}

        def close_each() -> None:
            for generator, _ in self._made[::-1]:
                self._close(generator, visible)

        trace_path(trace, close_each, Variables())

    def _close(self, generator: GeneratorType[Any, Any, Any], visible: set[int]) -> None:
        """Close one generator, and refuse it if the caller could tell that it was not closed.

        `visible` has the `id` of each object and storage that leaves the function.
        """
        trace, block, frame = self._trace, self._trace.builder.block, generator.gi_frame
        if frame is None or not generator.gi_suspended:
            return
        location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        mark, first_op, recording = trace.journal.mark(), len(block.ops), mode.recording
        try:
            generator.close()
        except TranslationError:
            raise
        except Exception:  # noqa: BLE001 - Python ignores it too, as no caller could catch it
            pass
        originals = trace.journal.originals(mark).items()
        if (
            any(map(_is_visible_op, Block(ops=block.ops[first_op:]).walk()))
            or (trace.tape.sources and mode.recording != recording)
            or any(_is_visible_change(place, old, visible) for place, old in originals)
        ):
            raise TranslationError(
                f"the generator `{location.function}` is left unfinished here, and closing it "
                "has an effect whose time cannot be told while tracing",
                "call its `close()` when you have taken the items that you need",
                location,
            )


def _is_visible_op(op: Operation) -> bool:
    """Whether an op is a host op whose effect would be lost if it never ran."""
    if op.primitive is not structure.host:
        return False
    function = op.attributes["function"]
    return not (
        function.is_pure or function.name in _NEEDLESS_HOST_OPS or function.callee == "close"
    )


def _is_visible_change(place: Place, old: Any, visible: set[int]) -> bool:
    """Whether a place that held `old` has changed, and is the caller's or leaves the function."""
    if isinstance(place, PythonPlace) and not place.same(old, place.get()):
        owner = place.owner if isinstance(place, Attribute) else None
        owner = place.container if isinstance(place, Contents) else owner
        return not place.born or id(owner) in visible
    return isinstance(place, Storage) and (not place.born or id(place) in visible)
