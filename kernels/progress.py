"""Progress messages for a compilation that keeps the user waiting.

They are logged at INFO, and also written to standard error if a person is watching it. Each is a
whole line, so nothing is left to clear. Only messages depend on the clock here, never decisions.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from time import monotonic
from typing import TextIO

QUIET_SECONDS = 3.0
"""How long a compilation may last before it says anything, and the least gap between messages."""
_POLL_SECONDS = 0.25
_log = logging.getLogger("tostatic")


class _Reporter:
    """Reports the innermost activity of one compilation, whenever that has changed."""

    def __init__(self) -> None:
        self.activities: list[Callable[[], str]] = []
        self._stream = sys.stderr if _is_watched(sys.stderr) else None
        self._started = self._last_spoke = monotonic()
        self._last_text: str | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Polls from another thread, since this one may be waiting for the C compiler."""
        if self._stream is None and not _log.isEnabledFor(logging.INFO):
            yield
            return
        ended = threading.Event()

        def poll() -> None:
            while not ended.wait(_POLL_SECONDS):
                self.refresh()

        thread = threading.Thread(target=poll, name="tostatic progress", daemon=True)
        with contextlib.suppress(RuntimeError):  # no thread starts in an exit handler
            thread.start()
        try:
            yield
        finally:
            ended.set()
            if thread.is_alive():
                thread.join()
            if self._last_text is not None:
                self._say("finished", monotonic())

    def refresh(self) -> None:
        with self._lock:
            now = monotonic()
            for describe in self.activities[-1:] if now - self._last_spoke >= QUIET_SECONDS else ():
                if (text := describe()) != self._last_text:
                    self._say(text, now)

    def _say(self, text: str, now: float) -> None:
        self._last_text, self._last_spoke = text, now
        message = f"after {now - self._started:.0f} s: {text}"
        _log.info("%s", message)
        if self._stream is not None:
            print(f"tostatic, {message}", file=self._stream, flush=True)


class _State(threading.local):
    reporter: _Reporter | None = None
    watcher: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext


_state = _State()


def _is_watched(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal, or the output of a notebook's cell."""
    if type(stream).__module__.startswith("ipykernel."):
        return True
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # a stand-in for a file, or a closed one
        return False


@contextlib.contextmanager
def watched(watcher: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """A context in which each activity of this thread runs within `watcher()`, to be timed."""
    outer, _state.watcher = _state.watcher, watcher
    try:
        yield
    finally:
        _state.watcher = outer


@contextlib.contextmanager
def activity(describe: Callable[[], str]) -> Iterator[None]:
    """A context for one step of a compilation. The outermost one starts the clock.

    `describe` says what the step is doing now, and may be called from another thread.
    """
    outer = _state.reporter
    reporter = _state.reporter = outer or _Reporter()
    reporter.activities.append(describe)
    try:
        with _state.watcher(), contextlib.nullcontext() if outer else reporter.running():
            reporter.refresh()
            yield
    finally:
        reporter.activities.pop()
        _state.reporter = outer
