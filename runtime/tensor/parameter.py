"""`Parameter`: the trainable Tensors that a Layer owns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base import places
from tostatic.runtime.base.places import CPUPlace, CUDAPlace
from tostatic.runtime.staging.context import eagerly

from .tensor import Tensor

Tuning = tuple[float, tuple[float, float] | None, bool]
"""A parameter's factor on the learning rate, its own L1 and L2 decay, and whether it is clipped."""

DEFAULT_TUNING: Tuning = (1.0, None, True)


class Parameter(Tensor):
    """A leaf that a Layer owns and an optimizer updates. It keeps the array that it is given."""

    __module__ = "tostatic.nn"  # the stable path, which pickles record
    __slots__ = ()

    def __init__(self, data: Any) -> None:
        with eagerly():
            if not hasattr(data, "dtype") or isinstance(data, np.generic):
                data = Tensor(data)
            self._data = data.detach()._data if isinstance(data, Tensor) else data
            self._grad = self._track = None
            self.stop_gradient = False

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trains: bool) -> None:
        self.stop_gradient = not trains

    def _state(self) -> Any:
        """The parameter's entry in a `state_dict`."""
        return self

    def _load_state(self, value: Any) -> None:
        self.set_value(value)

    def _move(self, place: CPUPlace | CUDAPlace) -> None:
        move(self, place)


class TunedParameter(Parameter):
    """A Parameter whose `ParamAttr` has settings for the optimizer.

    It is a class of its own, so that compiled code needs no guard on the settings of the others.
    """

    __slots__ = ("_tuning",)

    def __init__(self, data: Any, tuning: Tuning) -> None:
        super().__init__(data)
        self._tuning = tuning

    def _take(self, real: TunedParameter, take: Callable[[str], Any]) -> None:
        """Sets up this stand-in for `real` in a trace. `take(name)` stages an attribute."""
        self._tuning = take("_tuning")

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), (None, {"_tuning": self._tuning})


def tuning_of(parameter: Any) -> Tuning:
    """The optimizer settings that a parameter got from its `ParamAttr`, or else the defaults."""
    return parameter._tuning if isinstance(parameter, TunedParameter) else DEFAULT_TUNING


def move(tensor: Tensor, place: CPUPlace | CUDAPlace) -> None:
    """Give a leaf or a buffer new memory at `place`, keeping its identity."""
    if tensor.place != place:
        stops = tensor.stop_gradient
        tensor._data, tensor._track = places.moved_to(tensor._data, place), None
        tensor.stop_gradient = stops
        tensor._grad = None if tensor._grad is None else tensor._grad.to(place)
