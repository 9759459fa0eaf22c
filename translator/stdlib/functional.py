"""The helpers of `functools` that keep state: caches, dispatch on type, and comparison keys."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.values import COMPARISONS, Array
from tostatic.translator.operators.arithmetic import binary
from tostatic.translator.operators.callee_table import Handler, handles, on_each_option, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.protocols import as_key, concretely, python_type
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.markers import UNBOUND
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import traced_class

_CACHED = type(functools.cache(lambda: None))
_DISPATCHER = functools.singledispatch(lambda value: None).__code__  # type: ignore[attr-defined]


@rule
def _stateful_wrappers(callee: Any) -> Handler | None:
    if isinstance(callee, _CACHED):
        return on_each_option(functools.partial(_call_cached, callee))
    if isinstance(callee, FunctionType) and callee.__code__ is _DISPATCHER:
        return on_each_option(functools.partial(_call_by_type, callee))
    return None


def _call_by_type(dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args:
        raise TypeError(f"{dispatcher.__name__} requires at least 1 positional argument")
    kind = python_type(args[0])
    path = f"{dispatcher.__name__} for {kind.__name__}"
    chosen = current_trace().captures.observe(_choose, (dispatcher, kind), path)
    return convert_call(chosen)(*args, **kwargs)


def _choose(dispatcher: Any, kind: type) -> Any:
    return dispatcher.dispatch(kind)


def _call_cached(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a cached function through its real cache if possible, sharing its entries."""
    trace, names = current_trace(), tuple(kwargs)
    try:
        values = [_constant_argument(each) for each in (*args, *kwargs.values())]
    except NeedsValueError:
        values = [UNBOUND]
    if not any(each is UNBOUND for each in values) and not trace.deferred.pending():
        path = f"{cached.__name__}({', '.join(f'{each!r:.20}' for each in values)})"
        answer = trace.captures.observe(_ask, (cached, names, *values), path)
        if answer is not UNBOUND:
            return answer
    return _trace_through(convert_call(trace.captures.unwrap(cached)), *args, **kwargs)


def _constant_argument(value: Any) -> Any:
    """Return an argument as a cache key, or UNBOUND if it exists only while tracing."""
    trace = current_trace()
    found = trace.captures.find(value)
    if found is not None and found.real is value and isinstance(value, Hashable):
        return value
    value = as_key(value)
    parts = value if isinstance(value, tuple) else (value,)
    is_made_here = (trace.birth(x) or isinstance(x, FunctionType) for x in parts)
    return UNBOUND if any(is_made_here) else value


def _ask(cached: Any, names: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(names)
    return cached(*values[:split], **dict(zip(names, values[split:], strict=True)))


def _trace_through(function: Handler, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a cached function's body, refusing effects and freezing its shared result."""
    trace = current_trace()
    before = trace.python_writes, trace.host_ops
    with trace.calls.through_cache():
        result = function(*args, **kwargs)
    if (trace.python_writes, trace.host_ops) != before:
        raise TranslationError(
            "a cached function has effects, which would be repeated on every call",
            "call it outside the compiled function, and pass the result in",
        )
    for part in result if isinstance(result, tuple) else (result,):
        for array in part.parts if isinstance(part, Facade) else (part,):
            if isinstance(array, Array):
                array.storage.shared_by_cache = True
        if is_plain_object(part):
            trace.frozen[id(part)] = part
    return result


handles(functools.cache)(lambda function, /: _memoize(function, None, False))


@handles(functools.lru_cache)
def _make_cache(maxsize: Any = 128, typed: Any = False) -> Handler:
    if callable(maxsize):
        return _memoize(maxsize, 128, typed)
    return lambda function: _memoize(function, maxsize, typed)


def _memoize(function: Any, maxsize: Any, typed: Any) -> Handler:
    """Model a cache made in compiled code. Entries from a branch or loop are valid only there."""
    trace = current_trace()
    home = trace.path_start
    # A real cache decides which calls share an entry, and when that is dropped.
    cache = functools.lru_cache(*concretely((maxsize, typed), "`lru_cache`"))
    entry_for: Any = cache(lambda *args, **kwargs: {})

    @functools.wraps(function, ("__name__", "__qualname__", "__doc__"), ())
    def cached(*args: Any, **kwargs: Any) -> Any:
        call = functools.partial(_trace_through, convert_call(function), *args, **kwargs)
        try:
            answers = entry_for(*as_key(args), **{k: as_key(x) for k, x in kwargs.items()})
        except NeedsValueError:
            return call()
        region = home if home in answers else trace.path_start
        if region not in answers:
            answers[region] = call()
        return answers[region]

    vars(cached)["cache_clear"] = lambda: entry_for.cache_clear()
    return cached


@traced_class
class _Compared:
    """The sort key that `functools.cmp_to_key` makes, with its comparison traced."""

    def __init__(self, compare: Any, item: Any) -> None:
        self._compare, self._item = compare, item
        current_trace().new(self)


def _comparison(name: str) -> Handler:
    def compare(self: _Compared, other: _Compared) -> Any:
        return binary(name, convert_call(self._compare)(self._item, other._item), 0)

    return compare


for _name in COMPARISONS:
    setattr(_Compared, f"__{_name}__", _comparison(_name))
handles(functools.cmp_to_key)(lambda mycmp: functools.partial(_Compared, mycmp))
