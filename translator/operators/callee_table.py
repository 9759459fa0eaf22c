"""The callee table, which maps library functions to the handlers that trace their calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from tostatic.runtime.base.errors import TranslationError
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.trace import UnavoidableError, current_trace
from tostatic.translator.tracing.user_code import name_of

from .protocols import python_type

Handler = Callable[..., Any]
F = TypeVar("F", bound=Handler)

_BY_IDENTITY: dict[int, tuple[Any, Handler]] = {}
_RULES: list[Callable[[Any], Handler | None]] = []


def on_each_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to be traced once for each option of its `Variant` arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        def run(*values: Any) -> Any:
            return function(
                *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
            )

        return dispatch(run, *args, *kwargs.values())

    return call


def handles(*callees: Any, variants: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the handler of `callees`.

    Unless `variants`, it is called once for each option of a `Variant` argument.
    """

    def register(handler: F) -> F:
        for callee in callees:
            _BY_IDENTITY[id(callee)] = (callee, handler if variants else on_each_option(handler))
        return handler

    return register


def rule(function: Callable[[Any], Handler | None]) -> Callable[[Any], Handler | None]:
    """Register a function that maps a family of callees to their handlers, and others to None."""
    _RULES.append(function)
    return function


def find(callee: Any) -> Handler | None:
    """Return the callee's own handler, or that of the first rule that takes it, or None."""
    if id(callee) in _BY_IDENTITY:
        return _BY_IDENTITY[id(callee)][1]
    return next(filter(None, (each(callee) for each in _RULES)), None)


def unknown(callee: Any) -> Handler:
    """Return a handler that refuses a callee which the table does not know."""
    fix = "call it outside and pass the result in, or wrap it in `tostatic.py_func`"
    return _refusing(callee, "cannot be compiled: what it does, and depends on, is not known", fix)


@rule
def _compiled_by_another(callee: Any) -> Handler | None:
    """Refuse Numba's and JAX's functions at the user's line, and not inside their wrappers."""
    package = str(type(callee).__module__).partition(".")[0]
    if package == "numba":
        fix = "remove its decorator, such as `@njit`, which a helper does not need"
        return _refusing(callee, "is compiled by Numba, so a Program cannot call it", fix)
    if package in ("jax", "jaxlib"):
        fix = "write it with NumPy's functions, and without `jax.jit`"
        return _refusing(callee, "is compiled by JAX, so a Program cannot call it", fix)
    return None


def _refusing(callee: Any, complaint: str, fix: str) -> Handler:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        if not callable(callee):
            raise TypeError(f"{python_type(callee).__name__!r} object is not callable")
        # Under a branch or in a loop, more constants may show that the call is never made.
        kind = TranslationError if current_trace().depth else UnavoidableError
        raise kind(f"`{name_of(callee)}` {complaint}", fix)

    return refuse
