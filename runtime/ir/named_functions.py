"""Host ops that are plain data, a name and settings, so that a Program with them can be saved."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime.ops.structure import HostFunction, host

from .program import INT64, Type

GradientOp = tuple[HostFunction, list[Any]]
"""A host op that consumes the gradient of another one's result, and its inputs."""

_HOST_OPS: dict[str, HostOp] = {}


@dataclass(frozen=True, eq=False)
class HostOp:
    """One kind of named host op. Its name and the names of its settings are part of saved files.

    settings
        For each setting, a test of its values, all of which JSON can hold.
    infer
        `infer(*input_types, **settings)` gives a list of result types, or raises `TypeError`.
    evaluate
        `evaluate(*values, **settings)` gives the results. On `cuda`, it gets device arrays, which
        it must not keep, and it may return them.
    gradient
        `gradient(grad, *inputs, **settings)` gives the op, with no results, that takes the gradient
        of the one result, and its inputs. No gradient flows back into the Program.
    counts
        The first result is a size found at run time, which `infer` gets ahead of the input types.
    """

    name: str
    settings: Mapping[str, Callable[[Any], bool]]
    infer: Callable[..., list[Type]]
    evaluate: Callable[..., Sequence[Any]]
    gradient: Callable[..., GradientOp] | None = None
    counts: bool = False

    def __post_init__(self) -> None:
        if _HOST_OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"two host ops are named {self.name}")

    def function(self, settings: Mapping[str, Any]) -> HostFunction:
        """This op with its settings bound. Raises `ValueError` if they are not valid."""
        if set(settings) != set(self.settings):
            raise ValueError(f"{self.name} has the settings {[*self.settings]}, not {[*settings]}")
        for name, is_valid in self.settings.items():
            if not is_valid(settings[name]):
                raise ValueError(f"{settings[name]!r} is no valid `{name}` for {self.name}")
        run: Any = functools.partial(self.evaluate, **settings)
        run.on_device = True
        gradient = functools.partial(self._reverse, dict(settings)) if self.gradient else None
        return HostFunction(
            self.name, run, gradient=gradient, definition=self, settings=dict(settings)
        )

    def _reverse(
        self,
        settings: Mapping[str, Any],
        emit: Any,
        cotangents: Sequence[Any],
        inputs: Sequence[Any],
    ) -> list[None]:
        """The op's reverse rule, which appends its `GradientOp`."""
        assert self.gradient is not None
        function, operands = self.gradient(*cotangents, *inputs, **settings)
        emit.append(host, operands, [], function=function)
        return [None] * len(inputs)

    def result_types(
        self, inputs: Sequence[Type], size: Index, settings: Mapping[str, Any]
    ) -> list[Type]:
        """The types of the op's results. `size` is the first result, if the op `counts`."""
        if self.counts:
            return [Type(INT64), *self.infer(size, *inputs, **settings)]
        return self.infer(*inputs, **settings)


def named_function(name: str, settings: Mapping[str, Any]) -> HostFunction:
    """The host function of a saved name and settings. Raises `ValueError` if either is wrong."""
    if name not in _HOST_OPS:
        raise ValueError(f"there is no host op named {name!r}")
    return _HOST_OPS[name].function(settings)
