"""Accumulators: reductions that take one value at a time, in mutable locals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tostatic.kernels.builder import BOOL, INT64, compute
from tostatic.kernels.ir import Apply, Assign, Constant, Let, Local, Operand, Reduction, Statement
from tostatic.kernels.scalar import type_name

_INT32, _FLOAT64 = np.dtype(np.int32), np.dtype(np.float64)
_SELECT = "{0} ? {1} : {2}"
_BOOL_OPERATORS = {"add": "|", "maximum": "|", "or": "|", "xor": "^"}


def is_float_sum(reduction: Reduction) -> bool:
    return reduction.combine.name == "add" and reduction.target.dtype.kind == "f"


def accumulate_each(reduction: Reduction, values: Sequence[Operand]) -> list[Statement]:
    """Reduces a few values with no loop."""
    body: list[Statement] = []
    total: Operand = values[0]
    place: Operand = Constant.of(0, INT64)
    for number, value in enumerate(values[1:], 1):
        if reduction.position is None:
            combined = Local("total", total.dtype)
            body.append(Let(combined, Apply(reduction.combine, (total, value))))
            total = combined
        else:
            wins = _beats(reduction, value, total, body)
            total = compute(_SELECT, total.dtype, wins, value, total, into=body)
            place = compute(_SELECT, INT64, wins, Constant.of(number, INT64), place, into=body)
    if reduction.position is not None:
        body.append(Let(reduction.position, place))
    if is_float_sum(reduction):  # the identity decides the sign of a sum of zeros
        return [*body, Let(reduction.target, Apply(reduction.combine, (total, reduction.initial)))]
    return [*body, Let(reduction.target, total)]


def _beats(reduction: Reduction, value: Operand, best: Operand, into: list[Statement]) -> Local:
    """Tests whether `value` replaces `best`. The first NaN wins, as does the first of equals."""
    worse, better = ("<=", ">") if reduction.combine.name == "maximum" else (">=", "<")
    if best.dtype.kind == "c":
        code = (
            "({1}.re == {1}.re) & ({1}.im == {1}.im) & (({0}.re != {0}.re) | ({0}.im != {0}.im)"
            " | ({0}.re BETTER {1}.re) | (({0}.re == {1}.re) & ({0}.im BETTER {1}.im)))"
        ).replace("BETTER", better)
    else:
        code = f"!({{0}} {worse} {{1}}) & ({{1}} == {{1}})"
    return compute(code, BOOL, value, best, into=into)


@dataclass
class Accumulator:
    """The statements that compute a loop's reductions one value at a time.

    `start` goes before the loop, `step` at the end of each iteration, and `finish` after the loop.
    """

    start: list[Statement] = field(default_factory=list)
    step: list[Statement] = field(default_factory=list)
    finish: list[Statement] = field(default_factory=list)
    variables: list[Local] = field(default_factory=list)
    """The mutable locals that `start` defines and `step` assigns."""
    only_bytes: bool = False
    """Whether every value in the loop is one byte wide."""

    def add(self, reduction: Reduction, place: Operand | None, few: bool) -> None:
        """Adds the statements of one reduction.

        `place` is the current position, for an argmax. A sum of `few` needs no extra precision.
        """
        if reduction.position is not None:
            assert place is not None
            self._extreme(reduction, reduction.position, place)
        elif reduction.target.dtype == BOOL:
            self._logical(reduction)
        elif few or not is_float_sum(reduction):
            total, combined = self._variable(reduction.initial), Local("x", reduction.target.dtype)
            self.step.append(Let(combined, Apply(reduction.combine, (total, reduction.value))))
            self.step.append(Assign(total, combined))
            self.finish.append(Let(reduction.target, total))
        elif reduction.target.dtype == _FLOAT64:
            self._compensated_sum(reduction)
        else:
            total = self._variable(Constant.of(reduction.initial.value, _FLOAT64))
            self._update(total, "{0} + {1}", total, reduction.value)
            self._conclude(reduction.target, "{0}", total)

    def _variable(self, initial: Constant) -> Local:
        local = Local("total", initial.dtype)
        self.start.append(Let(local, initial, mutable=True))
        self.variables.append(local)
        return local

    def _update(self, variable: Local, code: str, *operands: Operand) -> None:
        self.step.append(Assign(variable, compute(code, variable.dtype, *operands, into=self.step)))

    def _conclude(self, target: Local, code: str, *operands: Operand) -> None:
        converted = f"({type_name(target.dtype)})({code})"
        self.finish.append(
            Let(target, compute(converted, target.dtype, *operands, into=self.finish))
        )

    def _logical(self, reduction: Reduction) -> None:
        """Accumulates bools in an int32, unless the loop has only bytes.

        A byte-wide total would make a loop over wider values take 64 of them at a time.
        """
        operator = _BOOL_OPERATORS.get(reduction.combine.name.rpartition("_")[2], "&")
        total = self._variable(
            Constant.of(reduction.initial.value, BOOL if self.only_bytes else _INT32)
        )
        self._update(total, f"{{0}} {operator} {{1}}", total, reduction.value)
        self._conclude(reduction.target, "{0}", total)

    def _compensated_sum(self, reduction: Reduction) -> None:
        """Knuth's two-sum. Once the total is infinite or NaN, so is the error, which is ignored."""
        total, error = self._variable(reduction.initial), self._variable(Constant.of(0, _FLOAT64))
        value = reduction.value
        rounded = compute("{0} + {1}", _FLOAT64, total, value, into=self.step)
        taken = compute("{0} - {1}", _FLOAT64, rounded, total, into=self.step)
        lost = "{0} + (({1} - ({2} - {3})) + ({4} - {3}))"
        self._update(error, lost, error, total, rounded, taken, value)
        self.step.append(Assign(total, rounded))
        self._conclude(reduction.target, "{1} - {1} == 0 ? {0} + {1} : {0}", total, error)

    def _extreme(self, reduction: Reduction, position: Local, place: Operand) -> None:
        best, best_place = self._variable(reduction.initial), self._variable(Constant.of(0, INT64))
        wins = _beats(reduction, reduction.value, best, self.step)
        self._update(best, _SELECT, wins, reduction.value, best)
        self._update(best_place, _SELECT, wins, place, best_place)
        self.finish += [Let(reduction.target, best), Let(position, best_place)]
