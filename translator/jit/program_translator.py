"""`to_static` and the `ProgramTranslator`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, ParamSpec, TypeVar, cast, overload

from tostatic.runtime.ir.program import Variable
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.static.programs import Program, public_program
from tostatic.translator.export import call_inline

from .bound_function import BoundStaticFunction
from .cache import PROGRAM_CACHE, ProgramCache
from .inspection import code_of
from .static_function import StaticFunction, Switch

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@overload
def to_static(
    fn: Callable[P, R],
    *,
    input_spec: Sequence[Any] | None = None,
    backend: str | None = None,
    full_graph: bool = True,
    fast_math: bool = False,
) -> StaticFunction[P, R]: ...


@overload
def to_static(
    fn: None = None,
    *,
    input_spec: Sequence[Any] | None = None,
    backend: str | None = None,
    full_graph: bool = True,
    fast_math: bool = False,
) -> Callable[[Callable[P, R]], StaticFunction[P, R]]: ...


def to_static(
    fn: Any = None,
    *,
    input_spec: Sequence[Any] | None = None,
    backend: str | None = None,
    full_graph: bool = True,
    fast_math: bool = False,
) -> Any:
    """Compile `fn`, control flow included, the first time it is called with each kind of input.

    input_spec
        An `InputSpec` for each positional argument, `self` aside. Calls are checked against it,
        and a size of None never causes a second compilation.
    backend
        "cpu", "cuda" or "reference". By default "cuda" for CuPy arrays, and otherwise "cpu".
    full_graph
        If False, a function that cannot be compiled whole runs as Python with its hot parts
        compiled, in place of raising `TranslationError`. So do the functions that it calls. It
        gives one warning, and its `explain()` marks each line as compiled or as Python.
    fast_math
        If True, compiled code may fuse a product into a sum, reorder the sums of a loop, and
        multiply by a reciprocal. Results then differ from NumPy's by rounding. NaN and infinities
        are kept. It covers the functions that `fn` calls, and its gradients.
    """
    decorate = functools.partial(
        to_static,
        input_spec=input_spec,
        backend=backend,
        full_graph=full_graph,
        fast_math=fast_math,
    )
    if fn is None:
        return decorate
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(fn.__func__))
    return StaticFunction(fn, input_spec, backend, full_graph, fast_math)


@dataclass(frozen=True)
class _ByIdentity:
    """A callable as a cache key. Equal objects may differ, as those that hold 1 and 1.0 do."""

    key: Hashable
    fn: Any = field(compare=False)


@functools.lru_cache(maxsize=128)
def _compiled_once(callee: _ByIdentity) -> Any:
    return StaticFunction(callee.fn)


def _compiled(fn: Any) -> Any:
    if isinstance(fn, StaticFunction | BoundStaticFunction):
        return fn
    # Each read of a method makes a new object.
    key = (id(fn.__self__), id(fn.__func__)) if isinstance(fn, MethodType) else id(fn)
    return _compiled_once(_ByIdentity(key, fn))


def _first_also_named(keyword: str) -> Callable[[F], F]:
    """Lets a method take its first argument by the keyword that Paddle has for it."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def respelled(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not args and keyword in kwargs:
                args = (kwargs.pop(keyword),)
            return method(self, *args, **kwargs)

        return cast(F, respelled)

    return decorate


class ProgramTranslator:
    """Paddle's interface to the compiler, a singleton. Each `fn` may be plain or decorated.

    Paddle's keyword `dygraph_func` is accepted for `fn`."""

    _instance: ProgramTranslator | None = None

    def __new__(cls) -> ProgramTranslator:
        if ProgramTranslator._instance is None:
            ProgramTranslator._instance = super().__new__(cls)
        return ProgramTranslator._instance

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        """The same object that `ProgramTranslator()` gives."""
        return cls()

    @_first_also_named("enable_static")
    def enable(self, flag: bool) -> None:
        """Turn compilation on or off for all functions. Paddle's keyword `enable_static` works."""
        if not isinstance(flag, bool):
            raise TypeError(f"enable takes True or False, not {flag!r}")
        Switch.enabled = flag

    @_first_also_named("dygraph_func")
    def get_output(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        """The result of `fn`, computed by its Program."""
        result: R = _compiled(fn)(*args, **kwargs)
        return result

    @_first_also_named("dygraph_func")
    def get_func(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """The converted function: under `program_guard`, it appends ops and returns variables."""
        plain = _compiled(fn).__wrapped__

        @functools.wraps(plain, updated=())
        def converted(*args: Any, **kwargs: Any) -> Any:
            return call_inline(plain, args, kwargs) if active_context() else plain(*args, **kwargs)

        return converted

    @_first_also_named("dygraph_func")
    def get_program(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> tuple[Program, Program, list[Variable], list[Variable]]:
        """The main and startup Programs, and the variables to feed and to fetch."""
        main, startup, inputs, outputs = _compiled(fn)._export(args, kwargs)
        return public_program(main), public_program(startup), inputs, outputs

    @_first_also_named("dygraph_func")
    def get_code(self, fn: Callable[..., Any]) -> str:
        """The converted source."""
        return code_of(fn)

    def get_program_cache(self) -> ProgramCache:
        """The cached Programs of all compiled functions."""
        return PROGRAM_CACHE
