"""`try` and `with`, which register their handlers and clean-ups for run-time exceptions."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TraceSignal, TranslationError
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.gradient_mode import Recording
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.handlers import Barrier, Catch, Cleanup, Kinds
from tostatic.translator.tracing.markers import HostObject
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.trace import current_trace

from .calls import convert_call
from .members import load_attribute
from .protocols import python_type, user_method

SIGNALS = (TranslationError, TraceSignal)
"""Exceptions that abort the trace. The user's handlers and clean-ups must not see them."""

_TRANSPARENT = (
    contextlib.nullcontext,
    contextlib.suppress,
    contextlib._GeneratorContextManager,
    Recording,
)


def convert_try(
    body: Callable[[], Any],
    kinds: Kinds,
    handle: Callable[[BaseException], Any],
    otherwise: Callable[[], Any] = lambda: None,
    live: Collection[str] = (),
    dead: Collection[str] = (),
    keeps_error: bool = False,
) -> None:
    """Trace a `try` statement.

    `handle` re-raises an exception under the user's `except` clauses.
    """
    trace, variables = current_trace(), Variables((body, handle, otherwise), live)
    catch = Catch(kinds, handle, variables, dead, keeps_error, trace.tick())
    trace.unwinder.attempt(catch, body, otherwise)


def catching(kinds: Kinds) -> contextlib.AbstractContextManager[None]:
    """Mark a block whose exceptions of `kinds` are caught by Python itself while tracing."""
    return current_trace().unwinder.handling(Barrier(kinds))


@contextlib.contextmanager
def convert_finally(cleanup: Callable[[], Any]) -> Iterator[None]:
    """Run a `finally` clause after the block, and on each path that raises at run time."""
    trace = current_trace()
    try:
        with trace.unwinder.handling(Cleanup(lambda error: cleanup(), Variables((cleanup,)))):
            yield
    except SIGNALS:
        raise
    except BaseException:
        # A generator that was left suspended may be closed long after the trace.
        if active_context() is trace:
            cleanup()
        raise
    cleanup()


def suppressed(manager: Any) -> Any:
    """The exception types that a context manager is known to swallow."""
    return vars(manager)["_exceptions"] if isinstance(manager, contextlib.suppress) else ()


class Context:
    """Wraps the manager of a `with`, so that `__exit__` also runs for run-time exceptions."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._stack = contextlib.ExitStack()

    def _call(self, name: str, *args: Any) -> Any:
        return dispatch(lambda manager: _special_method(manager, name)(*args), self._manager)

    def __enter__(self) -> Any:
        manager, unwinder = self._manager, current_trace().unwinder
        dispatch(lambda each: bool(_special_method(each, "__exit__")), manager)
        value = self._call("__enter__")
        if isinstance(manager, contextlib.suppress):
            self._stack.enter_context(catching(lambda: suppressed(manager)))
        elif not isinstance(manager, _TRANSPARENT):
            self._stack.enter_context(unwinder.handling(Cleanup(self._leave, Variables())))
        return value

    def _leave(self, error: BaseException) -> None:
        from .conditions import truth

        if truth(self._call("__exit__", type(error), error, None)) is not False:
            raise TranslationError(
                f"this may raise {type(error).__name__} at run time, which a `with` would swallow",
                "catch it with `try` and `except`",
            )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        from .conditions import python_test

        self._stack.close()
        if isinstance(error, SIGNALS):
            if isinstance(self._manager, contextlib._GeneratorContextManager | Recording):
                self._manager.__exit__(kind, error, traceback)
            return False
        swallows = self._call("__exit__", kind, error, traceback)
        return error is not None and python_test(swallows)


def _special_method(manager: Any, name: str) -> Callable[..., Any]:
    if isinstance(manager, _TRANSPARENT) or getattr(type(manager), "stands_for", None) is np.nditer:
        return getattr(manager, name)  # type: ignore[no-any-return]
    if method := user_method(manager, name):
        return method
    kind = python_type(manager)
    if isinstance(manager, HostObject) and issubclass(kind, io.IOBase):
        close = convert_call(load_attribute(manager, "close"))
        return (lambda: manager) if name == "__enter__" else lambda *exception: close()
    if not hasattr(kind, name):
        raise TypeError(f"{kind.__name__!r} object does not support the context manager protocol")
    raise TranslationError(
        f"`with` on a {kind.__qualname__} cannot be compiled",
        "move the `with` outside the compiled function",
    )
