"""Random generators, whose draws are host ops that consume the stream as the plain code does."""

from __future__ import annotations

import functools
import random
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.library import call_random_method
from tostatic.runtime.ir.program import FLOAT64, INT64
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Array
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.callee_table import Handler, handles, on_each_option, rule
from tostatic.translator.operators.comprehensions import collect, mapped
from tostatic.translator.operators.container_methods import length
from tostatic.translator.operators.members import StandInMethod
from tostatic.translator.operators.protocols import adopt, python_type
from tostatic.translator.operators.ranges import to_index
from tostatic.translator.operators.subscripts import Items
from tostatic.translator.tracing.markers import HostObject

from .host_objects import make_on_host

_RESULTS = {
    **dict.fromkeys(
        "betavariate expovariate gammavariate gauss lognormvariate normalvariate paretovariate "
        "random triangular uniform vonmisesvariate weibullvariate".split(),
        FLOAT64,
    ),
    **dict.fromkeys(("binomialvariate", "getrandbits", "randint", "randrange"), INT64),
}


def _make_generator(kind: type, function: Any, /, *args: Any, **kwargs: Any) -> HostObject:
    if args and isinstance(args[0], HostObject) and args[0].python_type is kind:
        return args[0]
    return make_on_host(kind, function, *args, **kwargs)


for _kind, _maker in (
    (np.random.Generator, np.random.default_rng),
    *(
        (each, each)
        for each in (
            np.random.Generator,
            np.random.RandomState,
            np.random.SeedSequence,
            np.random.MT19937,
            np.random.PCG64,
            np.random.Philox,
            np.random.SFC64,
            random.Random,
        )
    ),
):
    handles(_maker)(functools.partial(_make_generator, _kind, _maker))


def _pick_positions(owner: Any, name: str, count: int, /, *args: Any, **kwargs: Any) -> Any:
    """Run a `Random` method on positions, since its choice depends only on the number of items."""
    if name == "shuffle":
        positions = [*range(count)]
        owner.shuffle(positions)
    else:
        positions = getattr(owner, name)(range(count), *args, **kwargs)
    return (np.array(positions, INT64),)


def _pick(owner: Any, name: str, population: Any, /, *args: Any, **kwargs: Any) -> Any:
    count = length(population)
    if name == "choice" and type(count) is int and count and not (args or kwargs):
        return Items(population)[_draw_number(owner, "randrange", INT64, count)]
    if name == "choice":
        result = Result(INT64, kind="python")
    else:
        given = args[0] if args and name == "sample" else kwargs.get("k", 1)
        result = Result(INT64, (to_index(count if name == "shuffle" else given),))
    arguments, raises = (owner, name, count, *args), (IndexError, ValueError)
    (drawn,) = call_on_host(f"random.{name}", _pick_positions, arguments, kwargs, [result], raises)
    if name == "choice":
        return Items(population)[drawn]
    if name == "shuffle" and isinstance(population, Array) and population.ndim != 1:
        raise TranslationError(
            "`random.shuffle` loses rows of an array with several axes", "use `np.random.shuffle`"
        )
    picked = collect("list", mapped(drawn, lambda position: Items(population)[position]))
    if name != "shuffle":
        return picked
    Items(population)[:] = picked
    return None


def _draw(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Stage a method call on the standard library's `Random`."""
    if name in ("choice", "choices", "sample", "shuffle") and args:
        return _pick(owner, name, *args, **kwargs)
    if name not in _RESULTS and name != "seed":
        raise TranslationError(
            f"`random.{name}` cannot be compiled", "use `np.random` in its place"
        )
    if name == "uniform" and len(args) == 2 and not kwargs and all(map(_is_real, args)):
        # The method's own formula, so that only the builtin `random` is called.
        low, high = args
        return low + (high - low) * _draw_number(owner, "random", FLOAT64)
    return _draw_number(owner, name, _RESULTS.get(name), *args, **kwargs)


def _is_real(value: Any) -> bool:
    return python_type(value) in (int, float)


def _draw_number(owner: Any, name: str, dtype: Any, /, *args: Any, **kwargs: Any) -> Any:
    results = [] if dtype is None else [Result(dtype, kind="python")]
    orders = [()] * len(results)  # only a library routine has `orders`
    drawn = call_on_host(
        f"random.{name}", name, (owner, *args), kwargs, results, (ValueError,), orders=orders
    )
    return drawn[0] if drawn else None


def _draw_with_numpy(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    keywords = {key: array_operand(value, False) for key, value in kwargs.items()}
    return adopt(call_random_method(owner, name, array_operand(args, False), keywords))


@rule
def _methods_of_generators(callee: Any) -> Handler | None:
    owner: Any
    if isinstance(callee, StandInMethod) and isinstance(callee.owner, HostObject):
        owner, name, kind = callee.owner, callee.name, callee.owner.python_type
        if issubclass(kind, np.random.Generator | np.random.RandomState):
            return on_each_option(functools.partial(_draw_with_numpy, owner, name))
    elif isinstance(callee, MethodType | BuiltinMethodType):
        owner, name, kind = callee.__self__, callee.__name__, type(callee.__self__)
    else:
        return None
    return on_each_option(functools.partial(_draw, owner, name)) if kind is random.Random else None
