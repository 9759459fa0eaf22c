"""The base of the optimizers: parameter groups, clipping, weight decay and the step."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tostatic._autograd import no_grad
from tostatic.nn.clip import GradientClip, sum_of_squares
from tostatic.nn.layer import require_fitting, zero_gradient
from tostatic.regularizer import _Regularizer
from tostatic.runtime.sparse.parameters import SparseParameter
from tostatic.runtime.staging.context import eagerly
from tostatic.runtime.static import minimizing
from tostatic.runtime.tensor.parameter import Tuning, tuning_of
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing.distinct import first_of_each

from . import sparse
from .lr import LRScheduler

State = tuple[Any, ...]
Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Decay = float | _Regularizer | None
Totals = dict[int, Any]
"""The sum of the squares of the gradients, for each group that is clipped by its global norm."""


class Optimizer:
    """The base of the optimizers. A step leaves alone a parameter that has no gradient.

    `parameters` is a list of Tensors, or of groups. A group is a dict with its Tensors under
    "params", and its own values for any other arguments. Its "learning_rate" is a factor.
    """

    # The defaults also serve optimizers that were pickled before these settings existed.
    _is_plain_descent = False
    _l1_decay: float | None = None
    _rate_factor: float | None = None
    _gradient_clipper: GradientClip | None = None
    _group_number = 0
    _parameter_rules: Mapping[int, Optimizer] = {}
    """By position, a copy of this optimizer for each parameter that has settings of its own."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters,
        weight_decay: Decay,
        grad_clip: GradientClip | None = None,
        **settings: Any,
    ) -> None:
        self.set_lr(learning_rate)
        self._group_defaults = {"weight_decay": weight_decay, "grad_clip": grad_clip, **settings}
        self._apply_settings(**self._group_defaults)
        self._parameters: list[Any] = []
        rules: dict[int, Optimizer] = {}
        for number, group in enumerate(_groups(parameters)):
            rule = self._rule_of_group(number, group)
            for parameter in _distinct(_checked(group["params"])):
                if (tuned := rule._tuned(tuning_of(parameter), group)) is not self:
                    rules[len(self._parameters)] = tuned
                self._parameters.append(parameter)
        if len(_distinct(self._parameters)) < len(self._parameters):
            raise ValueError("a parameter is in more than one group")
        self._parameter_rules = rules
        with eagerly():
            self._state = [rule._state_for(each) for each, rule in self._with_rules()]

    def _apply_settings(self, weight_decay: Decay, grad_clip: GradientClip | None) -> None:
        """Check and store the arguments that a group may override."""
        if not (grad_clip is None or isinstance(grad_clip, GradientClip)):
            raise TypeError(f"grad_clip is such as `nn.ClipGradByGlobalNorm(1.0)`, not {grad_clip}")
        self._gradient_clipper = grad_clip
        if isinstance(weight_decay, _Regularizer):
            self._set_decay(weight_decay._l1, weight_decay._l2)
        else:
            self._set_decay(0, weight_decay)

    def _set_decay(self, l1: float, l2: float | None) -> None:
        self._l1_decay = l1 if l1 else None
        self._weight_decay = float(l2) if l2 else None

    def _rule_of_group(self, number: int, group: Mapping[str, Any]) -> Optimizer:
        """The rule for a group: this optimizer, or a copy that has the group's own settings."""
        own = {key: value for key, value in group.items() if key not in ("params", "name")}
        if not own and not number:
            return self
        rule, factor = copy.copy(self), own.pop("learning_rate", None)
        if unknown := [key for key in own if key not in self._group_defaults]:
            known = ["params", "learning_rate", *self._group_defaults]
            raise ValueError(f"a group of {type(self).__name__} takes {known}, not {unknown}")
        if not (factor is None or isinstance(factor, (int, float, np.floating)) and factor >= 0):
            raise ValueError(f"a group's learning_rate is a factor of at least 0, not {factor!r}")
        rule._apply_settings(**{**self._group_defaults, **own})
        rule._group_number, rule._rate_factor = number, None if factor is None else float(factor)
        return rule

    def _tuned(self, tuning: Tuning, group: Mapping[str, Any]) -> Optimizer:
        """This rule, or a copy with the `ParamAttr` settings that the group does not override."""
        factor, decay, is_clipped = tuning
        if factor == 1 and decay is None and is_clipped:
            return self
        rule = copy.copy(self)
        if "learning_rate" not in group:
            rule._rate_factor = factor
        if decay is not None and "weight_decay" not in group:
            rule._set_decay(*decay)
        rule._gradient_clipper = self._gradient_clipper if is_clipped else None
        return rule

    def _with_rules(self) -> list[tuple[Any, Optimizer]]:
        """Each parameter, with the optimizer whose settings apply to it."""
        return [
            (each, self._parameter_rules.get(k, self)) for k, each in enumerate(self._parameters)
        ]

    def _state_for(self, parameter: Any) -> State:
        if isinstance(parameter, SparseParameter):
            return sparse.initial_state(self, parameter)
        # The state for a variable of a Program lives in the Scope, as the variable does.
        return () if minimizing.is_variable(parameter) else self._initial_state(parameter.detach())

    def _initial_state(self, values: Any) -> State:
        """Return a parameter's initial state: arrays shaped like `values`, then any 0-d ones."""
        raise NotImplementedError

    def _update(self, values: Any, gradient: Any, state: State, rate: Any) -> tuple[Any, State]:
        """Return the updated values and state, without writing to anything."""
        raise NotImplementedError

    def _regularized(self, values: Any, gradient: Any) -> Any:
        if self._l1_decay is not None:
            gradient = gradient + self._l1_decay * np.sign(values)
        return gradient if self._weight_decay is None else gradient + self._weight_decay * values

    def _own_rate(self, rate: Any) -> Any:
        return rate if self._rate_factor is None else rate * self._rate_factor

    def _is_rate_times_gradient(self) -> bool:
        """Whether a step only subtracts a multiple of the gradient, which a table does natively."""
        changes = (self._weight_decay, self._l1_decay, self._gradient_clipper)
        return self._is_plain_descent and all(each is None for each in changes)

    def _clips_globally(self) -> bool:
        return self._gradient_clipper is not None and self._gradient_clipper._is_global

    def _add_to_norm(self, gradient: Any, totals: Totals) -> None:
        """Add a gradient to the global norm of its group."""
        totals[self._group_number] = totals.get(self._group_number, 0) + sum_of_squares(gradient)

    def _clipped_update(
        self, values: Any, gradient: Any, state: State, rate: Any, totals: Totals
    ) -> tuple[Any, State]:
        if self._gradient_clipper is not None:
            gradient = self._gradient_clipper._clipped(gradient, totals.get(self._group_number))
        return self._update(values, gradient, state, self._own_rate(rate))

    def _totals(self) -> Totals:
        """Sums the squared gradients of each group that is clipped by its global norm."""
        totals: Totals = {}
        for parameter, rule in self._with_rules():
            if rule._clips_globally() and not parameter.stop_gradient:
                # Compiled code may know only at run time whether there is a gradient, so the
                # total has to be a Tensor on either path.
                rule._add_to_norm(np.zeros_like(parameter.detach(), shape=()), totals)
                if isinstance(parameter, SparseParameter):
                    rule._add_to_norm(parameter._gradient()[1], totals)
                elif parameter.grad is not None:
                    rule._add_to_norm(parameter.grad, totals)
        return totals

    def get_lr(self) -> float:
        """The present learning rate."""
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float | LRScheduler) -> None:
        """Replace the learning rate or the schedule."""
        if not isinstance(value, LRScheduler):
            if not isinstance(value, (int, float, np.floating)):
                raise TypeError(f"a learning rate is a float or an LRScheduler, not {value!r}")
            if not value >= 0:
                raise ValueError(f"a learning rate is at least 0, not {value}")
            value = float(value)
        self._learning_rate = value

    def step(self) -> None:
        """Update each parameter in place, from its `grad`."""
        if not self._parameters:
            raise ValueError("this optimizer was given no `parameters` to update")
        rate = self.get_lr()
        with no_grad():
            totals = self._totals()
            for (parameter, rule), state in zip(self._with_rules(), self._state, strict=True):
                if parameter.stop_gradient:
                    continue
                if isinstance(parameter, SparseParameter):
                    sparse.step(rule, parameter, state, rate, totals)
                    continue
                if parameter.grad is None:
                    continue
                values, following = rule._clipped_update(
                    parameter, parameter.grad, state, rate, totals
                )
                parameter[...] = values
                for old, new in zip(state, following, strict=True):
                    old[...] = new

    def clear_grad(self, set_to_zero: bool = False) -> None:
        """Set the `grad` of each parameter to None, or with `set_to_zero`, to zeros."""
        for parameter in self._parameters:
            if set_to_zero:
                zero_gradient(parameter)
            else:
                parameter.clear_grad()

    def minimize(self, loss: Any) -> Any:
        """Run `backward` if needed, then `step`. Under `program_guard`, append both."""
        if minimizing.is_variable(loss):
            return minimizing.minimize(self, loss, sparse.step)
        if not loss._is_differentiated(leaves=[*self._parameters]):
            loss.backward()
        self.step()
        return None

    def state_dict(self) -> dict[str, Any]:
        """The state itself, not a copy, keyed by parameter position, and the schedule's epoch."""
        found: dict[str, Any] = {
            f"{position}.{slot}": tensor._state() if isinstance(tensor, SparseParameter) else tensor
            for position, state in enumerate(self._state)
            for slot, tensor in enumerate(state)
        }
        if isinstance(self._learning_rate, LRScheduler):
            found["last_epoch"] = self._learning_rate.last_epoch
        return found

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` gave. If a name or a shape does not fit, nothing changes."""
        require_fitting(state_dict, self.state_dict())
        schedule = self._learning_rate
        # A schedule that its own `set_state_dict` has restored must not compute its rate again.
        if isinstance(schedule, LRScheduler) and schedule.last_epoch != state_dict["last_epoch"]:
            schedule.step(int(state_dict["last_epoch"]))
        for position, state in enumerate(self._state):
            for slot, tensor in enumerate(state):
                tensor.set_value(state_dict[f"{position}.{slot}"])


def _groups(parameters: Any) -> list[Mapping[str, Any]]:
    """The `parameters` argument as a list of groups. A plain list of Tensors is one group."""
    if isinstance(parameters, Tensor):
        raise TypeError("`parameters` is a list of Tensors, not one Tensor")
    given = [*(parameters or ())]
    if not any(isinstance(each, dict) for each in given):
        return [{"params": given}]
    if not all(isinstance(each, dict) and "params" in each for each in given):
        raise TypeError('each group of `parameters` is a dict with its Tensors under "params"')
    return given


def _distinct(parameters: list[Any]) -> list[Any]:
    return [parameter for _, parameter in first_of_each([("", each) for each in parameters])]


def _checked(parameters: Any) -> list[Any]:
    """A group's parameters as a list. Raises for one that an optimizer could not update."""
    if isinstance(parameters, set):
        raise TypeError("a group's parameters need an order, for `state_dict`: give a list")
    given = [parameters] if isinstance(parameters, Tensor) else [*parameters]
    for parameter in given:
        if not (isinstance(parameter, Tensor) or minimizing.is_variable(parameter)):
            raise TypeError(f"`parameters` holds Tensors, not a {type(parameter).__name__}")
        if isinstance(parameter, Tensor) and parameter._is_computed():
            raise ValueError(
                "a Tensor that was computed from others collects no gradient: give its "
                "`detach()` `stop_gradient = False`, or make a `Parameter` of it"
            )
    return given
