"""Repeats a run that met a limit of rolled loops, with a Program whose loops are unrolled."""

from __future__ import annotations

from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.conversion import STAYED_EMPTY
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.tracing.raised import is_our_limit
from tostatic.translator.tracing.strategy import Strategy

from .cache import FunctionCache
from .compiled_call import Backends, CompiledCall
from .effects import checks_limits_first


def reason_to_specialize(error: BaseException) -> str | None:
    """The reason that a run failed, if constant sizes and unrolled loops would avoid it."""
    if isinstance(error, TranslationError) and error.cause == STAYED_EMPTY:
        return "a list stayed empty"
    return "a Python int in a loop passed 64 bits" if is_our_limit(error) else None


def run_unrolled(call: Call, cache: FunctionCache, backends: Backends, limit: BaseException) -> Any:
    """Rerun a failed call with loops unrolled, where ints are unbounded and lengths known."""
    args, kwargs = tuple(call.args), dict(call.kwargs)
    fitting = (x for x in cache.programs() if type(x.check(args, kwargs)) is tuple)
    rolled = next(fitting, None)
    if rolled is None or not rolled.may_unroll_instead:
        raise limit
    if rolled.has_effects and not (is_our_limit(limit) and checks_limits_first(rolled.program)):
        raise limit
    if built := next((x for x in fitting if not x.may_unroll_instead), None):
        cache.put_first(built)
        return built.run(*built.check(args, kwargs))
    try:
        with cache.lock:
            strategy = Strategy(unroll=True, specialize=True)
            entry = trace_call(call, CompiledCall, cache.history, strategy)
            entry.compile(*backends)
        result = entry.run(*entry.check(args, kwargs))
    except (Refused, OverflowError, TranslationError):
        rolled.may_unroll_instead = False
        raise limit from None
    cache.misses += 1
    cache.recompiles.append(f"Program {cache.misses}: {reason_to_specialize(limit)}")
    cache.put_first(entry)
    return result
