"""Times the statements of a partly compiled function that run as Python, through `sys.settrace`."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeAlias

from tostatic.kernels.profiling import Step
from tostatic.kernels.wording import source_line
from tostatic.runtime.base.errors import is_user_frame
from tostatic.translator.jit.cache import function_caches
from tostatic.translator.jit.partial.running import Frame

from .recorder import Recorder, Span

TraceFunction: TypeAlias = Callable[[FrameType, str, Any], Any]

CALL = Step("Python", "guards, results and other overhead", title="the whole call")
_HOOK = Frame.run.__code__


class LineTracer:
    """A trace function for the functions that partial compilation has a plan for.

    The time of any other function, such as a library's, goes to the statement that calls it.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[int, tuple[CodeType, dict[int, Step]]] = {}
        """The steps of each code object, by its `id`, since equal ones may be in other files."""

    def __call__(self, frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
        code = frame.f_code
        if code is _HOOK:
            frame.f_trace_lines = False
            return self._in_hook
        if id(code) not in self._known:
            self._known[id(code)] = code, _statements_by_line(code) if is_user_frame(frame) else {}
        steps = self._known[id(code)][1]
        return self._in_function(steps) if steps else None

    def _in_function(self, steps: dict[int, Step]) -> TraceFunction:
        """The trace function of one frame, until it returns or yields."""
        recorder = self._recorder
        span: Span | None = None
        running: Step | None = None

        def trace(frame: FrameType, event: str, argument: Any) -> TraceFunction:
            nonlocal span, running
            step = None if event == "return" else steps.get(frame.f_lineno, running)
            if step is not running:
                if span is not None:
                    recorder.end(span)
                span, running = step and recorder.begin(step), step
            return trace

        return trace

    def _in_hook(self, frame: FrameType, event: str, jump: Any) -> TraceFunction:
        """Renames the span of a statement, if the hook before it says that a region has run it."""
        if event == "return" and jump is not None:
            span = self._recorder.open_spans[-1]
            if region := frame.f_locals.get("region"):
                first, last = region.statements[0].lines[0], region.statements[-1].lines[-1]
                lines = f"lines {first} to {last}" if last > first else f"line {first}"
                detail, title = f"of {lines}: guards and results", f"region of {lines}"
                span.step = Step("region", detail, span.step.lines, title=title)
            else:
                span.step, span.calls = CALL, 0
        return self._in_hook


def _statements_by_line(code: CodeType) -> dict[int, Step]:
    """The step for each line of a function or of its skeleton. It is empty if there is no plan."""
    compilers = (cache.partial for cache in function_caches() if cache.partial)
    for plan in (plan for compiler in compilers for plan in compiler.plans()):
        if code is plan.skeleton.code or code is plan.body.code:
            steps: dict[int, Step] = {}
            for statement in (site.statement for site in plan.sites):
                if not statement.is_docstring:
                    place = code.co_filename, statement.lines[0]
                    step = Step("Python", "", (place,), title=source_line(*place))
                    steps |= dict.fromkeys(statement.lines, step)
            return steps
    return {}
