"""Decides which statements of one function form regions, as it runs and shows its values."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

from tostatic.translator.jit.compiled_call import Backends, Refusal
from tostatic.translator.syntax.source import without_syntax_warnings
from tostatic.translator.syntax.splitting.body import FunctionBody, Statement
from tostatic.translator.syntax.splitting.headers import may_be_refused
from tostatic.translator.syntax.splitting.skeleton import Skeleton
from tostatic.translator.tracing.markers import UNBOUND
from tostatic.translator.tracing.places import cell_value

from . import profit
from .attempts import Allowance
from .libraries import Libraries
from .regions import TOO_SMALL, Region

PATIENCE = 128
"""The number of runs with nothing compiled under a statement that switches its hooks off."""
_HOT = 100
"""The number of runs after which a region is traced even with no loop and small arrays."""
_FEWEST_OPERATIONS, _FEWEST_HOT_OPERATIONS = 2, 8
_GROWTH, _SMALLEST_SCALE = 4, 64
"""How many times larger its inputs must be before a region that was too small is retried.

A scale below the second number counts as that number.
"""
_SCANNED_TYPES = (list, dict, set, collections.deque, str)
"""The types whose contents a region guards, and that the Python around a loop tends to change."""


@dataclass(eq=False)
class Site:
    """The facts that earlier attempts and runs have shown about one statement."""

    statement: Statement
    reason: str | None
    """Why it stays Python for good. Statements nested in it may still form regions."""
    starts_apart: bool = False
    """Whether a region must start here, and may not hold the statement before it too."""
    region: Region | None = None
    """The region that starts here."""
    too_small_at: int | None = None
    """The scale of the inputs with which it was found to do too little work."""
    was_tried_hot: bool = False
    """Whether it has been traced for running often, which is tried only once."""
    visits: int = 0
    """The number of times that its hook has run."""
    calls: int = 0
    """The number of calls that it has made as Python."""
    callees: set[Plan] = field(default_factory=set)
    """The plans of the functions that it has called."""

    def is_due(self) -> bool:
        """Whether to look at its values on this visit, which costs more than most statements."""
        if self.visits > PATIENCE:
            return self.visits % PATIENCE == 1
        return self.statement.has_loop or self.visits == _HOT or self.visits.bit_count() == 1


class Plan:
    """The regions of one function. All closures of the same code share it."""

    def __init__(
        self, function: FunctionType, libraries: Libraries, backends: Backends, allowance: Allowance
    ) -> None:
        with without_syntax_warnings():
            self.body = FunctionBody(function)
            self.skeleton = Skeleton(self.body)
        self.sites = [Site(each, each.obstacle) for each in self.body.statements]
        self.quiet = [False] * len(self.sites)
        """For each statement, whether the skeleton runs it with no hook."""
        self.all_hooks = [False] * len(self.sites)
        self.entries = 0
        self.is_idle = False
        """Whether it has run often with nothing to gain, so that the plain function can serve."""
        self.retired: list[Region] = []
        """Regions that were compiled, and have gone back to Python."""
        self._libraries, self._backends, self._allowance = libraries, backends, allowance
        self._lock = threading.Lock()

    def regions(self) -> list[Region]:
        return [site.region for site in self.sites if site.region and site.region.cache.entries]

    def wake(self) -> None:
        """Switches every hook on again, since larger inputs may now be worth compiling."""
        self.entries, self.is_idle = 0, False
        for number, site in enumerate(self.sites):
            site.visits, site.calls, self.quiet[number] = 0, 0, False

    def note_entry(self) -> None:
        """Counts a call, and makes the plan idle if many calls have compiled nothing."""
        self.entries += 1
        if self.entries % PATIENCE == 0:
            self.is_idle = not leads_to_a_region(self.sites)

    def note_outermost_return(self) -> None:
        """Makes the plan idle if a long call has met every loop and compiled nothing."""
        has_met_all = all(x.visits or x.reason or not x.statement.has_loop for x in self.sites)
        if any(self.quiet) and has_met_all:
            self.is_idle = not leads_to_a_region(self.sites)

    def settle(self, number: int) -> None:
        """Switches off the hooks of a statement under which nothing is compiled."""
        self.quiet[number] = not leads_to_a_region([self.sites[number]])

    def propose(
        self, number: int, cells: Sequence[CellType], namespace: dict[str, Any]
    ) -> Region | None:
        """A new region that starts at this statement, if one seems worth tracing."""
        site = self.sites[number]
        if site.reason is not None or not site.is_due():
            return None
        with self._lock:
            if site.region is None and (run := self._longest_run(site, cells, namespace)):
                statements = [each.statement for each in run]
                is_hot = site.visits >= _HOT and not site.was_tried_hot
                if self._seems_worthwhile(run, self._scale(run, cells, namespace), is_hot):
                    positions = self.skeleton.positions
                    site.region = Region(
                        self.body, statements, positions, self._backends, self._allowance, is_hot
                    )
                    for each in run:
                        each.was_tried_hot |= is_hot
            return site.region

    def reject(
        self,
        region: Region,
        refusal: Refusal,
        cells: Sequence[CellType],
        namespace: dict[str, Any],
    ) -> None:
        """Gives up a region, in such a way that only smaller ones are proposed in its place."""
        run = [self.sites[statement.number] for statement in region.statements]
        with self._lock:
            if run[0].region is not region:
                return
            run[0].region = None
            if region.cache.misses:
                self.retired.append(region)
                region.cache.entries = ()
            if refusal is TOO_SMALL:
                scale = max(self._scale(run, cells, namespace), _SMALLEST_SCALE)
                for statement in region.statements:
                    for each in statement.walk():
                        self.sites[each.number].too_small_at = scale
            else:
                self._split(run, refusal)

    def note_refusal(self, refusal: Refusal) -> None:
        """Leaves as Python the statement at which compiling the whole function was refused."""
        with self._lock:
            outermost = [site for site in self.sites if site.statement.parent is None]
            for site in self._blamed(outermost, refusal):
                site.reason = site.reason or _reason_for(site.statement, refusal)

    def _blamed(self, run: list[Site], refusal: Refusal) -> list[Site]:
        """The statements at a refusal's line. In a `for` header, an operand is blamed first."""
        at_line = [site for site in run if refusal.line in site.statement.lines]
        operands = [site for site in at_line if site.statement.node in self.body.operands]
        return operands if any(may_be_refused(x.statement.node) for x in operands) else at_line

    def _split(self, run: list[Site], refusal: Refusal) -> None:
        """Marks the statement that a refusal blames, or else cuts the run around its loops.

        Only the outermost statement is blamed, since those in it may compile once it is Python.
        """
        blamed = self._blamed(run, refusal)
        loops = [k for k, site in enumerate(run) if site.statement.has_loop]
        if blamed or len(run) == 1:
            for site in blamed or run:
                site.reason = _reason_for(site.statement, refusal)
            return
        cuts = [k + side for k in loops for side in (0, 1)] or [len(run) // 2]
        for site in (run[k] for k in cuts if 0 < k < len(run)):
            site.starts_apart = True

    def _longest_run(
        self, first: Site, cells: Sequence[CellType], namespace: dict[str, Any]
    ) -> list[Site]:
        """The statements from `first` on that could form one region, given their values now."""
        run: list[Site] = []
        reads_container: list[bool] = []
        assigned: set[str] = set()
        for site in self._from(first):
            if site.reason is not None or (run and (site.starts_apart or site.region)):
                break
            names = sorted(site.statement.reads - assigned)
            values = dict(zip(names, self._values(names, cells, namespace), strict=True))
            assigns = site.statement.assigns
            obstacles = (
                self._libraries.obstacle(name, x, name in assigns) for name, x in values.items()
            )
            if obstacle := next(filter(None, obstacles), None):
                site.reason = obstacle
                break
            run.append(site)
            assigned |= site.statement.assigns
            reads_container.append(
                any(issubclass(type(x), _SCANNED_TYPES) for x in values.values())
                and site.statement.node not in self.body.operands
            )
        return _around_its_loops(run, reads_container)

    def _from(self, site: Site) -> Iterator[Site]:
        statement: Statement | None = site.statement
        while statement is not None:
            yield self.sites[statement.number]
            statement = statement.following

    def _values(
        self, names: Sequence[str], cells: Sequence[CellType], namespace: dict[str, Any]
    ) -> list[Any]:
        positions = self.skeleton.positions
        return [
            cell_value(cells[positions[name]])
            if name in positions
            else namespace.get(name, UNBOUND)
            for name in names
        ]

    def _scale(self, run: list[Site], cells: Sequence[CellType], namespace: dict[str, Any]) -> int:
        names = sorted(frozenset().union(*(site.statement.reads for site in run)))
        has_loop = any(site.statement.has_loop for site in run)
        return profit.scale_of(self._values(names, cells, namespace), counts_too=has_loop)

    @staticmethod
    def _seems_worthwhile(run: list[Site], scale: int, is_hot: bool) -> bool:
        operations = sum(site.statement.operations for site in run)
        has_loop = any(site.statement.has_loop for site in run)
        if is_hot and not has_loop and scale and operations >= _FEWEST_HOT_OPERATIONS:
            return True
        if all(site.too_small_at and scale < _GROWTH * site.too_small_at for site in run):
            return False
        return has_loop or (scale >= profit.LARGE_ARRAYS and operations >= _FEWEST_OPERATIONS)


def _around_its_loops(run: list[Site], reads_container: list[bool]) -> list[Site]:
    """Ends a run so that no statement before or after its loops reads a container or a string.

    Such a statement, as in `results[name] = total`, would have the loops compiled for each value.
    """
    loops = [k for k, site in enumerate(run) if site.statement.has_loop]
    if loops and any(reads_container[: loops[0]]):
        return run[: max(k for k in range(loops[0]) if reads_container[k]) + 1]
    after = range(loops[-1] + 1, len(run)) if loops else ()
    return run[: next((k for k in after if reads_container[k]), len(run))]


def _reason_for(statement: Statement, refusal: Refusal) -> str:
    """The comment that `explain()` puts on a refused statement."""
    is_nested = statement.children and refusal.line not in (None, statement.lines[0])
    return f"line {refusal.line}: {refusal.cause}" if is_nested else refusal.cause


def leads_to_a_region(sites: Sequence[Site]) -> bool:
    """Whether a region starts at one of these statements, or in any function that they called."""
    pending, seen = list(sites), set[Plan]()
    while pending:
        site = pending.pop()
        if site.region is not None:
            return True
        for plan in site.callees - seen:
            seen.add(plan)
            pending += plan.sites
    return False
