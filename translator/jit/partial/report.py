"""Tells which lines of a partly compiled function run compiled, and why the others do not."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from typing import NamedTuple

from tostatic.kernels.wording import counted
from tostatic.translator.jit.compiled_call import Refusal

from .plans import Plan, Site, leads_to_a_region
from .regions import TOO_SMALL
from .running import PartialCompiler


class Line(NamedTuple):
    """One source line of a function that was split."""

    number: int
    text: str
    is_compiled: bool
    reason: str
    """Why it is Python, on the first line of a statement that is."""


def lines_of(plan: Plan) -> list[Line]:
    """The lines of the function's statements, without its docstring, comments and blank lines."""
    compiled = {
        each.number
        for region in plan.regions()
        for statement in region.statements
        for each in statement.walk()
    }
    owners: dict[int, Site] = {}
    for site in plan.sites:
        if not site.statement.is_docstring:
            owners |= dict.fromkeys(site.statement.lines, site)
        if site.statement.is_definition:  # its body is listed apart, once it has been called
            for number in site.statement.lines[1:]:
                del owners[number]
    lines = []
    for number, site in sorted(owners.items()):
        text = linecache.getline(plan.body.code.co_filename, number).rstrip()
        is_compiled = site.statement.number in compiled
        reason = "" if is_compiled or number != site.statement.lines[0] else _reason(site)
        if text.strip() and not text.lstrip().startswith("#"):
            lines.append(Line(number, text, is_compiled, reason))
    return lines


def _reason(site: Site) -> str:
    if site.reason is not None:
        return site.reason
    if site.callees and leads_to_a_region([site]):
        return "what it calls is compiled in part"
    if not (site.visits or site.too_small_at):
        return "it has not run yet"
    return TOO_SMALL.cause if site.too_small_at or site.statement.operations > 2 else ""


def summary(compiler: PartialCompiler) -> str:
    """How much of the function, and of the functions that it called, is compiled."""
    plans, regions = compiler.plans(), len(compiler.regions())
    lines = [line for plan in plans for line in lines_of(plan)]
    text = f"{sum(line.is_compiled for line in lines)} of {len(lines)} lines"
    if len(plans) > 1:
        text += f" in {len(plans)} functions"
    return f"{text} are compiled, as {counted(regions, 'region')}"


def explanation(name: str, compiler: PartialCompiler, refusal: Refusal) -> str:
    """The text of `explain()`."""
    lines = [
        f"Compiled in part: {summary(compiler)}.",
        *f"It is not compiled whole because {refusal.message}".splitlines(),
        *([f"  Fix: {refusal.fix}"] if refusal.fix else []),
        "A line that is marked Python runs as it would with no decorator. Its comment says why."
        if compiler.has_run
        else "Lines are compiled as they run, so call the function before you explain it.",
    ]
    return "\n".join([name, "", "\n  ".join(["Summary:", *lines]), *_listing(compiler)])


def _listing(compiler: PartialCompiler) -> Iterator[str]:
    """The source of each function, with every line marked as compiled or as Python."""
    for plan in compiler.plans():
        code = plan.body.code
        yield ""
        yield f"{code.co_qualname} in {os.path.basename(code.co_filename)}:"
        lines = lines_of(plan)
        indent = min((len(x.text) - len(x.text.lstrip()) for x in lines), default=0)
        for number, text, is_compiled, reason in lines:
            marked = f"{number:6} {'compiled' if is_compiled else 'Python':8} | {text[indent:]}"
            yield f"{marked}  # {reason}" if reason else marked
    for code, reason in compiler.unsplittable.items():
        if code.co_filename == "<string>" and compiler.plans():
            continue  # such as the methods that `dataclasses` generates
        yield ""
        yield f"{code.co_qualname} in {os.path.basename(code.co_filename)} is Python: {reason}"
