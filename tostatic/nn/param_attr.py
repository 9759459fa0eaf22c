"""`ParamAttr`: how a Layer should make and train one of its parameters."""

from __future__ import annotations

from typing import Any

from tostatic.regularizer import _Regularizer
from tostatic.runtime.staging.context import eagerly
from tostatic.runtime.tensor.parameter import Parameter, TunedParameter

from .initializer import Initializer


class ParamAttr:
    """The settings of one parameter, for a Layer's `weight_attr` or `bias_attr`.

    `learning_rate` multiplies the optimizer's, `regularizer` replaces its `weight_decay`, and
    `need_clip=False` exempts the parameter from its `grad_clip`. `name` and `do_model_average`
    have no effect.
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: _Regularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        if not (name is None or isinstance(name, str)):
            raise TypeError(f"`name` is a string, not {name!r}: give an `initializer` by keyword")
        if not (initializer is None or isinstance(initializer, Initializer)):
            raise TypeError(f"`initializer` is one from `nn.initializer`, not {initializer!r}")
        if not (regularizer is None or isinstance(regularizer, _Regularizer)):
            raise TypeError(f"`regularizer` is an L1Decay or an L2Decay, not {regularizer!r}")
        if not learning_rate >= 0:
            raise ValueError(f"a learning rate is at least 0, not {learning_rate}")
        self.name, self.initializer, self.learning_rate = name, initializer, float(learning_rate)
        self.regularizer, self.trainable, self.need_clip = regularizer, trainable, need_clip


AttrLike = ParamAttr | Initializer | _Regularizer | str | bool | None
"""A ParamAttr or one of its fields. None and True give the defaults, and False no parameter."""


def as_attr(attr: AttrLike) -> ParamAttr:
    """The ParamAttr that any form of a `weight_attr` or `bias_attr` argument stands for."""
    if isinstance(attr, ParamAttr):
        return attr
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if isinstance(attr, _Regularizer):
        return ParamAttr(regularizer=attr)
    if attr is None or (isinstance(attr, str | int) and attr is not False):
        return ParamAttr()
    raise TypeError(f"a parameter's settings are a ParamAttr or an initializer, not {attr!r}")


def new_parameter(values: Any, attr: ParamAttr) -> Parameter:
    """A Parameter on `values`, which carries what `attr` asks of an optimizer."""
    if attr.learning_rate == 1 and attr.regularizer is None and attr.need_clip:
        parameter = Parameter(values)
    else:
        decay = None if attr.regularizer is None else (attr.regularizer._l1, attr.regularizer._l2)
        parameter = TunedParameter(values, (attr.learning_rate, decay, attr.need_clip))
    if not attr.trainable:
        with eagerly():
            parameter.stop_gradient = True
    return parameter
