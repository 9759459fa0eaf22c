"""Callees that run as host ops, in order, on every call: printing, logging and randomness."""

from __future__ import annotations

import functools
import io
import logging
import random
import warnings
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from tostatic.runtime.errors import TranslationError
from tostatic.runtime.functions.library import call_random_method
from tostatic.runtime.ir.program import FLOAT64, INT64
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.translator.tracing import calls_in_progress
from tostatic.translator.tracing.markers import HostObject
from tostatic.translator.tracing.ownership import name_of

from ..array_calls import array_operand
from ..calls import on_each_option
from ..members import StandInMethod
from ..protocols import adopt
from ..subscripts import Items
from .containers import length
from .table import Handler, handles, rule

_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
_RANDOM_RESULTS = {
    **dict.fromkeys(
        "betavariate expovariate gammavariate gauss lognormvariate normalvariate paretovariate "
        "random triangular uniform vonmisesvariate weibullvariate".split(),
        FLOAT64,
    ),
    **dict.fromkeys(("randint", "randrange"), INT64),
}


def _effect(name: str, function: Any, /, *args: Any, **kwargs: Any) -> None:
    call_on_host(name, function, args, kwargs)


for _function in (print, warnings.warn, *(getattr(logging, name) for name in _LOGGING)):
    handles(_function, variants=True)(functools.partial(_effect, name_of(_function), _function))


@handles(logging.getLogger)
def _get_logger(name: Any = None) -> Any:
    return logging.getLogger(name)


def _make_on_host(kind: type, function: Any, /, *args: Any, **kwargs: Any) -> HostObject:
    key = object()

    def make(*args: Any, **kwargs: Any) -> None:
        calls_in_progress.current().made[key] = function(*args, **kwargs)

    if args and isinstance(args[0], HostObject) and args[0].python_type is kind:
        return args[0]
    call_on_host(name_of(function), make, args, kwargs)
    return HostObject(kind, lambda values: calls_in_progress.current().made[key])


for _kind, _maker in (
    (np.random.Generator, np.random.default_rng),
    (np.random.Generator, np.random.Generator),
    (np.random.RandomState, np.random.RandomState),
    (np.random.PCG64, np.random.PCG64),
    (random.Random, random.Random),
):
    handles(_maker)(functools.partial(_make_on_host, _kind, _maker))


def _call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any]:
    return (getattr(owner, name)(*args, **kwargs),)


def _draw(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of the standard library's `Random`."""
    if name == "choice" and len(args) == 1:
        return Items(args[0])[_draw(owner, "_choose_position", length(args[0]))]
    if name == "_choose_position":
        function, args, dtype = (
            lambda source, count: (source.choice(range(count)),),
            (owner, *args),
            INT64,
        )
    elif name in _RANDOM_RESULTS or name == "seed":
        function, args, dtype = _call_method, (owner, name, *args), _RANDOM_RESULTS.get(name)  # type: ignore[assignment]
    else:
        raise TranslationError(
            f"`random.{name}` cannot be compiled", "use `np.random` in its place"
        )
    results = [Result(dtype, kind="python")] if dtype else []
    drawn = call_on_host(f"random.{name}", function, args, kwargs, results)
    return drawn[0] if drawn else None


@rule
def _methods_with_effects(callee: Any) -> Handler | None:
    owner: Any
    if isinstance(callee, StandInMethod) and isinstance(callee.owner, HostObject):
        owner, name, kind = callee.owner, callee.name, callee.owner.python_type
    elif isinstance(callee, MethodType | BuiltinMethodType):
        owner, name, kind = callee.__self__, callee.__name__, type(callee.__self__)
    else:
        return None
    if issubclass(kind, np.random.Generator | np.random.RandomState) and isinstance(
        owner, HostObject
    ):
        return on_each_option(
            lambda *args, **kwargs: adopt(
                call_random_method(
                    owner,
                    name,
                    array_operand(args, False),
                    {k: array_operand(v, False) for k, v in kwargs.items()},
                )
            )
        )
    if kind is random.Random:
        return on_each_option(functools.partial(_draw, owner, name))
    is_logging = issubclass(kind, logging.Logger | logging.LoggerAdapter) and name in _LOGGING
    if is_logging or (issubclass(kind, io.IOBase) and name in ("write", "flush")):
        return functools.partial(_effect, f"{kind.__name__}.{name}", _call_method, owner, name)
    return None
