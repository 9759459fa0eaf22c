"""`try` and `with` around code that may raise at run time.

A check that fails at run time leaves the Program at once. So what would have caught the exception,
or run on its way out, is refused rather than skipped.
"""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable, Iterator
from typing import Any

from tostatic.runtime.errors import TraceSignal, TranslationError
from tostatic.translator.tracing.trace import current_trace

from .protocols import class_attribute, python_type, user_method

_TRANSPARENT = (contextlib.nullcontext, contextlib.suppress, contextlib._GeneratorContextManager)


@contextlib.contextmanager
def catching(kinds: Callable[[], Any]) -> Iterator[None]:
    handlers = current_trace().handlers
    handlers.append(kinds)
    try:
        yield
    finally:
        # A suspended generator may leave its `try` after one that was entered later.
        handlers.remove(kinds)


class Finally:
    def __init__(self) -> None:
        self._trace = current_trace()
        self._raising_ops = self._trace.raising_ops

    def body(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def cleanup(self) -> Iterator[None]:
        trace = self._trace
        may_be_skipped = trace.raising_ops > self._raising_ops
        before = trace.builder.effects, trace.python_writes
        yield
        if may_be_skipped and (trace.builder.effects, trace.python_writes) != before:
            raise TranslationError(
                "this clean-up has effects, and the code that it protects may raise at run time",
                "move the `try` or `with` outside the compiled function",
            )


class Context:
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._stack = contextlib.ExitStack()

    def _method(self, name: str) -> Callable[..., Any]:
        if isinstance(self._manager, _TRANSPARENT):
            return getattr(self._manager, name)  # type: ignore[no-any-return]
        if method := user_method(self._manager, name):
            return method
        kind = python_type(self._manager)
        if not hasattr(kind, name):
            raise TypeError(
                f"{kind.__name__!r} object does not support the context manager protocol"
            )
        raise TranslationError(
            f"`with` on a {kind.__qualname__} cannot be compiled",
            "move the `with` outside the compiled function",
        )

    def _suppressed(self) -> Any:
        if isinstance(self._manager, contextlib.suppress):
            return self._manager._exceptions  # type: ignore[attr-defined]
        if isinstance(self._manager, _TRANSPARENT):
            return ()
        exit = class_attribute(type(self._manager), "__exit__")[1]
        return BaseException if _may_handle(getattr(exit, "__code__", None)) else ()

    def __enter__(self) -> Any:
        self._exit, kinds = self._method("__exit__"), self._suppressed()
        value = self._method("__enter__")()
        self._finally = Finally()
        self._stack.enter_context(catching(lambda: kinds))
        return value

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        from .conditions import python_test

        self._stack.close()
        if isinstance(self._manager, contextlib._GeneratorContextManager):
            # What follows its `yield` runs on an exception only inside a `try` of its own.
            suppressed = self._exit(kind, error, traceback)
        else:
            with self._finally.cleanup():
                suppressed = self._exit(kind, error, traceback)
        is_ours = isinstance(error, TraceSignal | TranslationError)
        return error is not None and not is_ours and python_test(suppressed)


def _may_handle(code: Any) -> bool:
    """Whether an `__exit__` looks at the exception, or returns anything but None or False."""
    if code is None:
        return True
    parameters = set(code.co_varnames[1 : code.co_argcount + bool(code.co_flags & 4)])
    instructions = list(dis.get_instructions(code))
    for previous, instruction in zip(instructions, instructions[1:], strict=False):
        names = (
            instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        )
        if "LOAD_FAST" in instruction.opname or instruction.opname == "LOAD_DEREF":
            if parameters.intersection(names):
                return True
        returned = {"RETURN_CONST": instruction, "RETURN_VALUE": previous}.get(instruction.opname)
        if returned and not (returned.opname.endswith("_CONST") and not returned.argval):
            return True
    return False
