"""Conditions and checks that are folded while tracing where possible, else run with the Program."""

from __future__ import annotations

import functools
import operator
from typing import Any, TypeAlias

from tostatic.kernels.index import Expression, Index
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Staged

from .bounds import LARGEST, SMALLEST, proves, same
from .variables import apply, integer

Condition: TypeAlias = bool | Variable


def is_at_least(left: Index, right: Index) -> Condition:
    """Return `left >= right`: a bool if the prover can tell, and else a Variable."""
    if _beyond_64_bits(left, right):
        return bool(operator.ge(*(side if isinstance(side, int) else 0 for side in (left, right))))
    if proves(left, right):
        return True
    if proves(right, left + 1):
        return False
    return apply("greater_equal", integer(left), integer(right))


def is_equal(left: Index, right: Index) -> Condition:
    """Return `left == right`: a bool if the prover can tell, and else a Variable."""
    if same(left, right):
        return True
    if _beyond_64_bits(left, right) or proves(left, right + 1) or proves(right, left + 1):
        return False
    return apply("equal", integer(left), integer(right))


def _beyond_64_bits(*indices: Index) -> bool:
    return any(isinstance(index, int) and not SMALLEST <= index <= LARGEST for index in indices)


def negated(condition: Condition) -> Condition:
    return not condition if isinstance(condition, bool) else apply("logical_not", condition)


def all_of(*conditions: Condition) -> Condition:
    return _joined("logical_and", False, conditions)


def any_of(*conditions: Condition) -> Condition:
    return _joined("logical_or", True, conditions)


def _joined(name: str, decisive: bool, conditions: tuple[Condition, ...]) -> Condition:
    if any(condition is decisive for condition in conditions):
        return decisive
    undecided = [each for each in dict.fromkeys(conditions) if isinstance(each, Variable)]
    if not undecided:
        return not decisive
    return functools.reduce(lambda left, right: apply(name, left, right), undecided)


def choose(condition: Condition, if_true: Index, if_false: Index) -> Index:
    """Return the index `if_true if condition else if_false`."""
    if isinstance(condition, bool) or if_true == if_false:
        return if_true if condition is True else if_false
    return apply("where", condition, integer(if_true), integer(if_false))


def settled(condition: Any) -> Condition:
    """Fold a bool, staged or not, to a plain one if it follows from constants."""
    if isinstance(condition, Staged):
        condition = condition.read()
    if not isinstance(condition, Variable):
        return bool(condition)
    known = current_context().evaluator.known(condition)
    return condition if known is None else bool(known)


def require(condition: Any, kind: type[Exception], template: str, *details: Any) -> None:
    """Raise `kind(template.format(*details))` unless `condition`, now or at run time.

    A detail is a plain value, an index, a staged scalar, or a tuple of those.
    """
    condition = settled(condition)
    if condition is True:
        return
    variables: list[Variable] = []

    def render(detail: Any) -> str:
        if isinstance(detail, tuple):
            return f"({','.join(map(render, detail))}{',' if len(detail) == 1 else ''})"
        if not isinstance(detail, Staged | Expression):
            return str(detail).replace("{", "{{").replace("}", "}}")
        variables.append(detail.read() if isinstance(detail, Staged) else integer(detail))
        return "{}"

    message = template.format(*map(render, details))
    if isinstance(condition, bool):
        known = [current_context().evaluator.known(variable) for variable in variables]
        raise kind(message.format(*("?" if value is None else value[()] for value in known)))
    current_context().check(condition, Failure.with_message(kind, message), *variables)


def require_at_least(
    left: Index, right: Index, kind: type[Exception], template: str, *details: Any
) -> None:
    require(is_at_least(left, right), kind, template, *details)


def require_equal(
    left: Index, right: Index, kind: type[Exception], template: str, *details: Any
) -> None:
    require(is_equal(left, right), kind, template, *details)


def refuse_unless(condition: Any, cause: str, fix: str) -> None:
    """Raise a `TranslationError` unless `condition`, now or at run time.

    This is for values that the plain function handles but the compiled Program cannot.
    """
    condition = settled(condition)
    location = user_location()
    if condition is False:
        raise TranslationError(cause, fix, location)
    if isinstance(condition, Variable):
        failure = Failure(TranslationError, lambda: TranslationError(cause, fix, location))
        current_context().check(condition, failure)
