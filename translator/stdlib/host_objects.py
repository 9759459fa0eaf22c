"""Objects that are made anew on every call and live on the host: files, settings, progress bars."""

from __future__ import annotations

import dataclasses
import functools
import io
import sys
import warnings
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.host import call_on_host
from tostatic.translator.operators.callee_table import Handler, handles, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.iterables import Cursor, indexed, iterate
from tostatic.translator.operators.protocols import adopt, concretely, python_type
from tostatic.translator.tracing import calls_in_progress
from tostatic.translator.tracing.markers import HostObject
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import name_of, traced_class

from .standard import require_quiet_errors


def make_on_host(kind: type, function: Any, /, *args: Any, **kwargs: Any) -> HostObject:
    """Stage a call that makes an object of class `kind`, and return its stand-in."""
    key = object()

    def make(*args: Any, **kwargs: Any) -> None:
        calls_in_progress.current().made[key] = function(*args, **kwargs)

    call_on_host(name_of(function), make, args, kwargs, raises=(OSError,) * (function is open))
    return HostObject(kind, lambda values: calls_in_progress.current().made[key])


def call_method_on_host(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    """Stage a method call on a host object, discarding its result."""
    label = f"{python_type(owner).__name__}.{name}"
    call_on_host(label, name, (owner, *args), kwargs)


@traced_class
class _Setting:
    """A context manager that temporarily changes a setting on the host."""

    __slots__ = ("_manager",)

    def __init__(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        self._manager = make_on_host(type(function()), function, *args, **kwargs)
        current_trace().formats_early |= function is np.printoptions

    def __enter__(self) -> None:
        call_method_on_host(self._manager, "__enter__")

    def __exit__(self, *exception: Any) -> None:
        call_method_on_host(self._manager, "__exit__", None, None, None)


handles(np.printoptions)(functools.partial(_Setting, np.printoptions))


def require_no_warning_errors(action: Any) -> None:
    if action == "error":
        raise TranslationError(
            "compiled code gives no floating-point warnings, so none can become an error",
            "test the result with `np.isfinite`",
        )


@handles(warnings.catch_warnings)
def _catch_warnings(**options: Any) -> _Setting:
    require_no_warning_errors(options.get("action"))
    if options.get("record"):
        raise TranslationError(
            "compiled code cannot read the warnings that it records",
            "put the `with` around the call of the compiled function",
        )
    return _Setting(warnings.catch_warnings, **options)


@handles(np.seterr)
def _set_error_state(*args: Any, **kwargs: Any) -> Any:
    """Stage `np.seterr` to run on every call, since it affects host ops and the caller."""
    require_quiet_errors(*args, *kwargs.values())
    trace = current_trace()
    if trace.depth:
        raise TranslationError(
            "`np.seterr` is called in a loop or a branch on the data", "use `with np.errstate(...)`"
        )
    old = trace.error_state or trace.captures.observe(np.geterr, (), "np.geterr()")
    with np.errstate(**old):
        np.seterr(*args, **kwargs)
        trace.error_state = np.geterr()
    call_on_host("numpy.seterr", np.seterr, args, kwargs)
    return adopt(dict(old))


@handles(open)
def _open(file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> HostObject:
    if not set(concretely(mode, "the mode of `open`")) <= set("awxt"):
        raise TranslationError(
            "compiled code can `open` a file only to write text",
            "read it before the call and pass the contents in, or use `tostatic.py_func`",
        )
    return make_on_host(io.TextIOWrapper, open, file, mode, *args, **kwargs)


@traced_class
class _ProgressBar:
    """A traceable `tqdm`. A loop over it is rolled if a loop over its iterable would be."""

    __slots__ = ("_bar", "_iterable")
    _METHODS = "close refresh reset set_description set_postfix set_postfix_str update write"

    def __init__(self, kind: type, iterable: Any = None, /, *args: Any, **options: Any) -> None:
        self._iterable = iterable
        if "total" not in options and hasattr(python_type(iterable), "__len__") and len(args) < 2:
            options["total"] = convert_call(len)(iterable)
        self._bar = make_on_host(kind, kind, None, *args, **options)

    def _counted(self, item: Any) -> Any:
        call_method_on_host(self._bar, "update")
        return item

    def __iter__(self) -> Any:
        source = indexed(self._iterable)
        if source is None:
            return adopt(map(self._counted, iterate(self._iterable)))
        return Cursor(dataclasses.replace(source, item=lambda k: self._counted(source.item(k))))

    def __getattr__(self, name: str) -> Any:
        if name not in self._METHODS.split():
            raise TranslationError(
                f"`{name}` of a progress bar cannot be used in compiled code",
                "keep a variable of your own",
            )
        return functools.partial(call_method_on_host, self._bar, name)

    def __enter__(self) -> _ProgressBar:
        return self

    def __exit__(self, *exception: Any) -> None:
        call_method_on_host(self._bar, "close")


@rule
def _progress_bars(callee: Any) -> Handler | None:
    module = sys.modules.get("tqdm.std")
    if module is None:
        return None
    if isinstance(callee, type) and issubclass(callee, module.tqdm):
        return functools.partial(_ProgressBar, callee)
    if getattr(callee, "__func__", None) is module.tqdm.write.__func__:
        return lambda *args, **kwargs: call_on_host("tqdm.write", callee, args, kwargs) or None
    return None
