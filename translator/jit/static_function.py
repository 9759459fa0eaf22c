"""The compiled function that `to_static` returns."""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from tostatic.kernels import progress
from tostatic.kernels.verifier import verifying
from tostatic.runtime.backends.selection import require_known
from tostatic.runtime.base.errors import TranslationError, hide_own_frames, is_user_frame
from tostatic.runtime.base.garbage_collection import fewer_collections
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.static.programs import Program, public_program
from tostatic.translator.callables import (
    definition_of,
    positional_names,
    python_function,
    shown_function,
)
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.export import Exported, call_inline, export
from tostatic.translator.operators.calls import Transparent

from . import pickling
from .arguments import as_argument
from .bound_function import BoundStaticFunction
from .cache import CacheInfo, FunctionCache
from .compiled_call import Backends, CompiledCall, Refusal, RefusedCall
from .forwarded_method import ForwardedMethod
from .inspection import WrongArguments, code_of, require_bindable, trace_described
from .partial import report
from .partial.building import compile_or_give_up
from .partial.restarts import Restart
from .partial.running import PartialCompiler
from .recompiles import describe_change
from .rehearsal import with_constants_if_needed
from .unrolled_runs import reason_to_specialize, run_unrolled

if TYPE_CHECKING:
    from .profiling import Profile

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_PROGRAMS_BEFORE_WARNING = 8
_WAY_OUT = (
    "`to_static(full_graph=False)` runs this line as Python, and compiles what it can around it"
)
_WAY_OUT_OF_A_RUN = (
    "`to_static(full_graph=False)` runs such a call as Python, unless it has already had an effect"
)
_log = logging.getLogger("tostatic")


class Switch:
    """The global switch: while it is off, compiled functions run eagerly."""

    enabled = os.environ.get("TOSTATIC_DISABLE", "") in ("", "0")


class StaticFunction(Transparent, Generic[P, R]):
    def __init__(
        self,
        function: Callable[P, R],
        input_spec: Sequence[Any] | None = None,
        backend: str | None = None,
        full_graph: bool = True,
        fast_math: bool = False,
    ) -> None:
        if isinstance(function, list | tuple):
            raise TypeError("to_static takes its specs by keyword: write `input_spec=[...]`")
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                f"to_static takes a function, a method or a callable object, not {function!r}"
            )
        if input_spec is not None and not isinstance(input_spec, list | tuple):
            raise TypeError(
                f"input_spec is a list with one InputSpec for each argument, not {input_spec!r}"
            )
        require_known(backend)
        if not isinstance(fast_math, bool):
            raise TypeError(f"fast_math is True or False, not {fast_math!r}")
        if isinstance(function, StaticFunction):
            function = function.__wrapped__
        functools.update_wrapper(self, function, updated=())
        self._input_spec = tuple(input_spec or ())
        self._backend, self._full_graph, self._fast_math = backend, full_graph, fast_math
        self._cache = FunctionCache()
        self._host_backend: str | None = None
        self._has_warned = False
        self._binds = hasattr(type(function), "__get__")
        pickling.attach_carrier(self, function)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if active_context() is not None:
            result = call_inline(self.__wrapped__, args, kwargs)
            return result
        try:
            positional, keywords = self._respell(args, kwargs) if kwargs else (args, kwargs)
            known = self._cache.look_up(positional, keywords) if Switch.enabled else None
            if known is None:
                result = self._call_slowly(args, kwargs, Switch.enabled)
            elif type(known[0]) is not RefusedCall:
                entry, (inputs, objects) = known
                result = entry.run(inputs, objects)
            else:
                result = self._run_partly(known[0].refusal, args, kwargs)
        except BaseException as error:
            if type(error) is not Restart and reason_to_specialize(error) is None:
                self._prepare(error)
                raise
            limit = error
        else:
            return result
        try:
            if isinstance(limit, Restart):
                result = self._run_partly(limit.refusal, args, kwargs)
            else:
                call = Call(self.__wrapped__, *self._respell(args, kwargs), self._input_spec)
                result = run_unrolled(call, self._cache, self._backends, limit)
        except BaseException as error:
            self._prepare(error)
            raise
        return result

    def _prepare(self, error: BaseException) -> None:
        """Prepares an error for the user: adds the way around a refusal, and hides our frames."""
        if isinstance(error, TranslationError) and self._full_graph:
            error._way_out = error._way_out or _WAY_OUT_OF_A_RUN
        hide_own_frames(error)

    @property
    def _backends(self) -> Backends:
        return Backends(self._backend, self._host_backend, self._fast_math)

    def _partial_compiler(self) -> PartialCompiler:
        with self._cache.lock:
            if self._cache.partial is None:
                home = getattr(shown_function(self.__wrapped__), "__module__", "")
                self._cache.partial = PartialCompiler(home, self._backends)
        compiler: PartialCompiler = self._cache.partial
        return compiler

    def _run_partly(self, refusal: Refusal, args: Any, kwargs: Any) -> Any:
        """Runs a call that cannot be compiled whole as Python, with its hot regions compiled."""
        compiler = self._cache.partial or self._partial_compiler()
        compiler.start_from(refusal, python_function(self.__wrapped__))
        try:
            return compiler.call(self.__wrapped__, args, kwargs)
        finally:
            if not self._has_warned:
                self._warn_once(
                    f"is compiled in part: {report.summary(compiler)}, and the rest runs eagerly "
                    f"as Python. Its `explain()` marks each line. It is not compiled whole because "
                    f"{refusal.message}"
                )

    def _call_slowly(self, args: Any, kwargs: Any, compiles: bool) -> Any:
        args = tuple(map(as_argument, args))
        kwargs = {name: as_argument(value) for name, value in kwargs.items()}
        if compiles:
            positional, keywords = self._respell(args, kwargs)
            entry, found = self._cache.look_up(positional, keywords) or self._build(
                positional, keywords
            )
            if type(entry) is not RefusedCall:
                return entry.run(*found)
            return self._run_partly(entry.refusal, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    @functools.cached_property
    def _keyword_names(self) -> list[str | None]:
        """The positional parameters; None for one that cannot be given by keyword."""
        names = positional_names(self.__wrapped__)
        parameters = (
            inspect.signature(self.__wrapped__, follow_wrapped=False).parameters if names else {}
        )
        return [
            n if parameters[n].kind is not parameters[n].POSITIONAL_ONLY else None for n in names
        ]

    def _respell(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Make keyword arguments positional, so `f(x, y=1)` and `f(x, 1)` share a Program."""
        kwargs = dict(kwargs)
        for name in self._keyword_names[len(args) :]:
            if name not in kwargs:
                break
            args += (kwargs.pop(name),)
        return args, kwargs

    def _build(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        cache = self._cache
        with cache.lock:
            if built_meanwhile := cache.look_up(args, kwargs):
                return built_meanwhile
            backend = self._backend or self._host_backend
            call = Call(self.__wrapped__, args, kwargs, self._input_spec, backend)
            entry: CompiledCall | RefusedCall
            # One clock serves all the steps.
            with progress.activity(lambda: "compiling"), fewer_collections():
                if self._full_graph:
                    entry = self._compile(call)
                else:
                    entry = compile_or_give_up(call, cache, self._backends)
            if type(entry) is not RefusedCall:
                cache.misses += 1
                self._report_recompile(args, kwargs)
            found = entry.check(args, kwargs)
            if type(found) is not tuple:
                raise TranslationError(
                    "something changed while the function was traced: "
                    f"it is no longer true that {entry.guards[found]}",
                    "do not change it from another thread during the first call",
                    definition_of(self.__wrapped__),
                )
            cache.put_first(entry)
            return entry, found

    def _compile(self, call: Call) -> CompiledCall:
        try:
            entry = trace_call(call, CompiledCall, self._cache.history)
        except Refused as refused:
            error = refused.error if verifying() else refused.error.with_traceback(None)
            error._way_out = _WAY_OUT
            raise error from None
        entry = with_constants_if_needed(entry, call, self._cache.history)
        entry.compile(*self._backends)
        return entry

    def _report_recompile(self, args: Any, kwargs: Any) -> None:
        cache = self._cache
        if reason := describe_change(cache.entries, args, kwargs):
            cache.recompiles.append(f"Program {cache.misses}: {reason}")
            _log.info("compiled %r again: %s", self, reason)
            if cache.misses > _PROGRAMS_BEFORE_WARNING:
                self._warn_once(f"has been compiled {cache.misses} times: {reason}")

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{self!r} {message}", RuntimeWarning, stacklevel=_stack_level())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return BoundStaticFunction(self, instance) if instance is not None and self._binds else self

    def __repr__(self) -> str:
        return (
            f"<compiled function {getattr(self, '__qualname__', None) or repr(self.__wrapped__)}>"
        )

    def __reduce__(self) -> Any:
        options = self._input_spec, self._backend, self._full_graph, self._fast_math
        return pickling.reduce(self, options)

    def __getattr__(self, name: str) -> Any:
        """Forward to the plain object, so that a compiled Layer still has its `parameters`."""
        if name.startswith("_"):
            raise AttributeError(f"a compiled function has no attribute {name!r}")
        found = getattr(self.__wrapped__, name)
        is_own_method = inspect.ismethod(found) and found.__self__ is self.__wrapped__
        return ForwardedMethod(found, self) if is_own_method else found

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._forwards(name):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        if not self._forwards(name):
            super().__delattr__(name)
        else:
            delattr(self.__wrapped__, name)

    def _forwards(self, name: str) -> bool:
        if name.startswith("_") or (hasattr(type(self), name) and name != "profile"):
            return False
        return inspect.isfunction(self.__wrapped__) or not inspect.isroutine(self.__wrapped__)

    @property
    def code(self) -> str:
        """The converted source."""
        return code_of(self.__wrapped__)

    def _export(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Exported:
        given = len(args) - (positional_names(self.__wrapped__)[:1] in (["self"], ["cls"]))
        if not kwargs and given >= 0:
            args = (*args, *self._input_spec[given:])
        call = Call(self.__wrapped__, args, kwargs, self._input_spec)
        require_bindable(call)
        return export(call)

    def get_program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The main Program for these arguments. An `InputSpec` may stand for an array."""
        return public_program(self._export(args, kwargs).main_program)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels, host ops, guards and memory of this call, and why it was recompiled."""
        return self._explain(args, kwargs, is_last=not (args or kwargs))

    def _explain(self, args: Any, kwargs: Any, is_last: bool) -> str:
        from .explanation import Explanation, explain

        args, kwargs = self._respell(args, kwargs)
        name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
        built = (x for x in self._cache.entries if is_last or type(x.check(args, kwargs)) is tuple)
        try:
            call = next(built, None) or trace_described(
                self.__wrapped__, args, kwargs, self._input_spec
            )
        except WrongArguments as error:
            advice = f"{name} has not been compiled yet, so give `explain` the arguments of a call"
            raise WrongArguments(advice if is_last else str(error)) from None
        except TranslationError as error:
            if self._full_graph:
                error._way_out = _WAY_OUT
                raise
            call = RefusedCall(Refusal.of(error, python_function(self.__wrapped__)), None)
        if isinstance(call, CompiledCall):
            return explain(name, call, [*self._cache.recompiles], self._fast_math)
        compiler = self._partial_compiler()
        compiler.start_from(call.refusal, python_function(self.__wrapped__))
        return Explanation(report.explanation(name, compiler, call.refusal))

    @property
    def profile(self) -> Callable[P, Profile]:
        """`profile(*args, **kwargs)` runs the call once, and times each of its steps.

        If the plain object has an attribute of this name, this is that attribute.
        """
        return getattr(self.__wrapped__, "profile", self._profile)

    def _profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        from .profiling import profile_call

        name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
        try:
            call = functools.partial(self, *args, **kwargs)
            return profile_call(name, call, may_run_python=not self._full_graph)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def cache_info(self) -> CacheInfo:
        """The cache's statistics. `misses` counts the Programs built, those of regions included."""
        compiler = self._cache.partial
        return self._cache.info(compiler.caches() if compiler else ())

    def cache_clear(self) -> None:
        """Drop this function's Programs, so that the next call traces it again."""
        self._cache.clear()


def _stack_level() -> int:
    """The `stacklevel` of the user's line, for a warning that this function's caller gives."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and not is_user_frame(frame):
        frame, level = frame.f_back, level + 1
    return level
