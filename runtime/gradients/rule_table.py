"""The table of reverse rules for the primitives that are not elementwise."""

from __future__ import annotations

from collections.abc import Callable

from tostatic.runtime.ir.program import Operation

from .cotangents import Sweep

Rule = Callable[[Sweep, Operation], None]
"""Emits the ops that add an op's share to the cotangents of its operands."""
RULES: dict[tuple[str, str | None], Rule] = {}
"""The rules, by the names of the primitive and of its `combine`, if it has one."""


def rule_key(op: Operation) -> tuple[str, str | None]:
    """The key of an op in `RULES`."""
    return op.type, getattr(op.attributes.get("combine"), "name", None)


def reverses(name: str, *combines: str | None) -> Callable[[Rule], Rule]:
    """Registers the rule of a primitive, for each of these values of its `combine`."""

    def register(rule: Rule) -> Rule:
        RULES.update({(name, combine): rule for combine in combines or (None,)})
        return rule

    return register
