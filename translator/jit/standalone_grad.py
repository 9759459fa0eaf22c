"""Runs a transformed function, when no compiled function is being traced around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from tostatic.runtime.base.errors import hide_own_frames

from .bound_function import BoundStaticFunction
from .static_function import StaticFunction


class Standalone:
    """The compiled form of `grad`, `vmap` or another transform that eager code calls.

    It is traced even while translation is switched off.
    """

    def __init__(self, differentiated: Any) -> None:
        self._compiled: StaticFunction[..., Any] | None = None
        self._is_native = isinstance(differentiated, StaticFunction | BoundStaticFunction)
        self._backend = differentiated._backend if self._is_native else None
        self._fast_math = self._is_native and differentiated._fast_math
        self.is_shared = False
        """Whether it serves many functions, so that having many Programs is no cause to warn."""

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._compiled is None:
            compiled = StaticFunction(function, backend=self._backend, fast_math=self._fast_math)
            # A user who has not asked for `to_static` should not wait for a C compiler.
            compiled._host_backend = None if self._is_native else "reference"
            compiled._has_warned = self.is_shared
            self._compiled = compiled
        try:
            return self._compiled._call_slowly(args, kwargs, compiles=True)
        except BaseException as error:
            hide_own_frames(error)
            raise


@functools.lru_cache(maxsize=256)
def _place_for(*key: Hashable) -> list[Standalone]:
    """The cache entry for a key: a list that is empty until it is given its one `Standalone`."""
    return []


def run_alone(transform: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compiles and runs `transform(function, *args, **kwargs)`.

    Functions with the same code share a cache, so one that is made anew for each call, as a lambda
    is, is traced only once. The guards tell them apart where it matters.
    """
    made = Standalone(function)
    plain = function.__wrapped__ if made._is_native else function
    code: Any = getattr(plain, "__code__", type(plain))
    place = _place_for(transform, code, made._is_native, made._backend, made._fast_math)
    if not place:
        made.is_shared = True
        place.append(made)
    return place[0].run(transform, (function, *args), kwargs)
