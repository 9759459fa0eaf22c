"""`match` becomes `if` and `elif`.

    match op:                       if _ts.is_sequence(op) and len(op) == 2 and op[0] == "scale":
        case ("scale", factor):         factor = op[1]
            ...                         ...

As in Python, names are bound once the whole pattern has matched, and before the guard runs.
"""

from __future__ import annotations

from typing import NamedTuple

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.tree import (
    Node,
    clone,
    conjunction,
    constant,
    disjunction,
    place,
    tuple_of,
    variable,
)


class _Plan(NamedTuple):
    """The tests that decide whether a pattern matches, and the names that it then binds."""

    tests: list[Node]
    bindings: dict[str, Node]


class Match(Pass):
    """Lowers `match` statements to `if` chains."""

    def visit_Match(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        subject = variable(self.unit.fresh("subject"), node.subject)
        chain: list[Node] = []
        for case in reversed(node.cases):
            at, body = case.pattern, case.body
            tests, bindings = plan = _Plan([], {})
            self._plan(case.pattern, subject, plan)
            if case.guard is not None:
                tests.append(self._bind_then(bindings, case.guard))
            else:
                body[:0] = [self._assign(variable(name, at), bindings[name]) for name in bindings]
            chain = [place(gast.If(conjunction(tests, at), body, chain), at)] if tests else body
        return [self._assign(subject, node.subject), *chain]

    def _assign(self, target: Node, value: Node) -> Node:
        return self.statements("TARGET = VALUE", TARGET=target, VALUE=value, at=target)[0]

    def _bind_then(self, bindings: dict[str, Node], result: Node) -> Node:
        """An expression that assigns the bindings with `:=`, and then evaluates `result`."""
        stores = [
            self.quote("(NAME := VALUE)", NAME=variable(name, value), VALUE=value, at=value)
            for name, value in bindings.items()
        ]
        if not stores:
            return result
        return self.quote("(STORES, RESULT)[-1]", STORES=stores, RESULT=result, at=result)

    def _on(self, subject: Node, text: str, at: Node, **values: object) -> Node:
        """The expression `text`, with `SUBJECT` and the other placeholders filled in."""
        # A template may name the subject twice, and no two places may share a node.
        return clone(self.quote(text, SUBJECT=subject, at=at, **values))

    def _plan(self, pattern: Node, subject: Node, plan: _Plan) -> None:
        """Add to `plan` the tests and bindings with which `pattern` matches `subject`."""
        if isinstance(pattern, gast.MatchValue):
            plan.tests.append(self._on(subject, "SUBJECT == VALUE", pattern, VALUE=pattern.value))
        elif isinstance(pattern, gast.MatchSingleton):
            plan.tests.append(self._on(subject, "SUBJECT is VALUE", pattern, VALUE=pattern.value))
        elif isinstance(pattern, gast.MatchAs):
            if pattern.pattern is not None:
                self._plan(pattern.pattern, subject, plan)
            if pattern.name is not None:
                plan.bindings[pattern.name] = self._on(subject, "SUBJECT", pattern)
        elif isinstance(pattern, gast.MatchOr):
            self._plan_alternatives(pattern, subject, plan)
        elif isinstance(pattern, gast.MatchSequence):
            self._plan_sequence(pattern, subject, plan)
        elif isinstance(pattern, gast.MatchMapping):
            self._plan_mapping(pattern, subject, plan)
        else:
            self._plan_class(pattern, subject, plan)

    def _plan_alternatives(self, pattern: Node, subject: Node, plan: _Plan) -> None:
        holders: dict[str, str] = {}
        alternatives = []
        for alternative in pattern.patterns:
            tests, bindings = inner = _Plan([], {})
            self._plan(alternative, subject, inner)
            holders = holders or {name: self.unit.fresh("captured") for name in bindings}
            if bindings:
                saved = {holders[name]: value for name, value in bindings.items()}
                tests.append(self._bind_then(saved, constant(True, alternative)))
            alternatives.append(conjunction(tests, alternative))
        plan.tests.append(disjunction(alternatives, pattern))
        plan.bindings.update({name: variable(saved, pattern) for name, saved in holders.items()})

    def _plan_sequence(self, pattern: Node, subject: Node, plan: _Plan) -> None:
        count = len(pattern.patterns)
        starred = any(isinstance(item, gast.MatchStar) for item in pattern.patterns)
        length = f"_ts.builtins.len(SUBJECT) {'>=' if starred else '=='} COUNT"
        plan.tests.append(self._on(subject, "_ts.is_sequence(SUBJECT)", pattern))
        plan.tests.append(self._on(subject, length, pattern, COUNT=count - starred))
        past_star = False
        for position, item in enumerate(pattern.patterns):
            from_end = count - position
            if isinstance(item, gast.MatchStar):
                past_star = True
                if item.name is not None:
                    text = f"_ts.builtins.list(SUBJECT)[{position}:{1 - from_end or ''}]"
                    plan.bindings[item.name] = self._on(subject, text, item)
            else:
                # A sequence need not support negative indices.
                index = f"_ts.builtins.len(SUBJECT) - {from_end}" if past_star else position
                self._plan(item, self._on(subject, f"SUBJECT[{index}]", item), plan)

    def _plan_mapping(self, pattern: Node, subject: Node, plan: _Plan) -> None:
        plan.tests.append(self._on(subject, "_ts.is_mapping(SUBJECT)", pattern))
        plan.tests.extend(self._on(subject, "KEY in SUBJECT", key, KEY=key) for key in pattern.keys)
        for key, item in zip(pattern.keys, pattern.patterns, strict=True):
            self._plan(item, self._on(subject, "SUBJECT[KEY]", item, KEY=key), plan)
        if pattern.rest is not None:
            plan.bindings[pattern.rest] = self._on(
                subject,
                "{KEY: SUBJECT[KEY] for KEY in SUBJECT if KEY not in MATCHED}",
                pattern,
                KEY=variable(self.unit.fresh("key"), pattern),
                MATCHED=tuple_of(pattern.keys, pattern),
            )

    def _plan_class(self, pattern: Node, subject: Node, plan: _Plan) -> None:
        found = self._on(
            subject,
            "_ts.match_class(SUBJECT, CLASS, COUNT, KEYWORDS)",
            pattern,
            CLASS=pattern.cls,
            COUNT=len(pattern.patterns),
            KEYWORDS=tuple_of([constant(name, pattern) for name in pattern.kwd_attrs], pattern),
        )
        items = pattern.patterns + pattern.kwd_patterns
        if not items:
            plan.tests.append(self._on(found, "SUBJECT is not None", pattern))
            return
        fields = variable(self.unit.fresh("fields"), pattern)
        plan.tests.append(self._on(found, "(NAME := SUBJECT) is not None", pattern, NAME=fields))
        for position, item in enumerate(items):
            self._plan(item, self._on(fields, f"SUBJECT[{position}]", item), plan)
