"""A compiled method that is bound to an instance."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

from tostatic.runtime.static.programs import Program, public_program
from tostatic.translator.export import Exported
from tostatic.translator.operators.calls import Transparent

if TYPE_CHECKING:
    from .profiling import Profile
    from .static_function import StaticFunction


class BoundStaticFunction(Transparent):
    """A compiled method, read from an instance."""

    # Python finds a slot as it would a method, so a call passes through no frame of this class.
    __slots__ = ("__call__",)
    __call__: Any

    def __init__(self, function: StaticFunction[..., Any], instance: Any) -> None:
        self.__call__ = MethodType(function, instance)

    @property
    def __func__(self) -> StaticFunction[..., Any]:
        return self._function()

    def _function(self) -> StaticFunction[..., Any]:
        # mypy would apply `StaticFunction.__get__` to the value of a property.
        function: StaticFunction[..., Any] = self.__call__.__func__
        return function

    @property
    def __self__(self) -> Any:
        return self.__call__.__self__

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self._function().__doc__

    @property
    def __wrapped__(self) -> Any:
        return self.__func__.__wrapped__.__get__(self.__self__, type(self.__self__))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(self.__call__ == other.__call__)

    def __hash__(self) -> int:
        return hash(self.__call__)

    def __repr__(self) -> str:
        return f"<bound method {self._function()!r} of {self.__self__!r}>"

    def __reduce__(self) -> Any:
        return type(self), (self.__func__, self.__self__)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self._function()._explain((self.__self__, *args), kwargs, not (args or kwargs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self._function()._profile(self.__self__, *args, **kwargs)

    def _export(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Exported:
        return self._function()._export((self.__self__, *args), kwargs)

    def get_program(self, /, *args: Any, **kwargs: Any) -> Program:
        return public_program(self._export(args, kwargs).main_program)

    def __getattr__(self, name: str) -> Any:
        if name in ("__call__", "__func__"):
            raise AttributeError(name)
        return getattr(self.__func__, name)
