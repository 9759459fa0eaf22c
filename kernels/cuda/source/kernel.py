"""Writes a loop and the small statements around it as one CUDA kernel.

Every thread computes the scalars of the `head`, and takes part in the `main` loop. The block that
finishes last combines the partial reductions, in a fixed order, and runs the `tail`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import resources

from tostatic.kernels import ir, scalar
from tostatic.kernels.cuda.mapping.teams import Team, lone_team
from tostatic.kernels.index import Index
from tostatic.kernels.wording import line_comment

from .reductions import Accumulator
from .scope import Argument, Scope, Word
from .statements import Writer

_FIRST_THREAD = "blockIdx.x == 0 && threadIdx.x == 0"


@dataclass
class Group:
    """The statements of one launch. Without a `main` loop, there is one block and no `head`."""

    head: list[ir.Statement] = field(default_factory=list)
    main: ir.Loop | None = None
    tail: list[ir.Statement] = field(default_factory=list)
    slot_addresses: dict[ir.Local, ir.Buffer] = field(default_factory=dict)
    """Exported scalars that tell the host the final addresses of the slots that the tail swaps."""

    @property
    def statements(self) -> list[ir.Statement]:
        return self.tail if self.main is None else [*self.head, self.main, *self.tail]

    @property
    def may_fail(self) -> bool:
        return any(isinstance(each, ir.HostCall) for each in ir.walk(self.statements))


@dataclass(frozen=True)
class Kernel:
    """The source of one kernel, and what the host needs to know to launch it."""

    text: str
    """The parameter list and the body."""
    launch_bounds: str
    arguments: tuple[Argument, ...]
    team: Team
    teams_wanted: Index
    index_bound: Index
    gathers: bool
    """Whether the last block combines the work of all blocks, which favours a small grid."""


def write_kernel(
    group: Group,
    team: Team,
    exports: Sequence[ir.Local],
    on_host: Callable[[ir.Local], bool],
    after_check: bool,
) -> Kernel:
    """Writes the CUDA source of a group of statements, for teams of the given shape.

    The `exports` are stored in their cells at the end. With `after_check`, the kernel returns at
    once if an earlier check has failed.
    """
    scope, main, tail = Scope(group.statements, on_host), group.main, group.tail
    Writer(scope, Team(1, team.threads), team.threads, _FIRST_THREAD).statements(group.head)
    for local, buffer in group.slot_addresses.items():
        scope.bind(local, f"(ts_u64){scope.swapped_slot(buffer)}")
    teams_wanted: Index = 1
    gathers = main is not None and bool(main.reductions or tail)
    if main is not None:
        accumulators, teams_wanted = _write_main(scope, main, team)
        if gathers:
            _gather(scope, accumulators, team.threads)
    if main is None or (gathers and (tail or exports)):
        _write_tail(scope, tail, exports, team.threads, main is None)
    elif exports:
        with scope.block(f"if ({_FIRST_THREAD})"):
            _export(scope, exports)
    if after_check:
        failure = scope.parameter(Word("failure"), "unsigned *", "failure")
        scope.preamble.insert(0, f"if (*{failure}) return;")
    declarations = ", ".join(text for _, text in scope.parameters.values())
    lines = [*(f"    {line}" for line in scope.preamble), *scope.lines]
    text = f"({_wrapped(declarations)}) {{\n" + "\n".join(lines) + "\n}\n"
    arguments = tuple(argument for argument, _ in scope.parameters.values())
    # A lone block may have all the registers. Otherwise ptxas spills to make room for others.
    bounds = f"{team.threads}, 1" if main is None else str(team.threads)
    return Kernel(text, bounds, arguments, team, teams_wanted, scope.index_bound(), gathers)


def _write_main(scope: Scope, main: ir.Loop, team: Team) -> tuple[list[Accumulator], Index]:
    if team.interleaved:
        size = team.per_block
        scope.line(f"const int lane = threadIdx.x / {size}, member = threadIdx.x % {size};")
    elif team.lanes > 1:
        size = team.lanes
        scope.line(f"const int lane = threadIdx.x % {size}, member = threadIdx.x / {size};")
    return Writer(scope, team, team.threads).over_grid(main)


def _gather(scope: Scope, accumulators: list[Accumulator], threads: int) -> None:
    """Writes the grid-wide reduction, after which only the last block to finish goes on."""
    for accumulator in accumulators:
        accumulator.combine_across(Team(threads, 1))
        accumulator.publish()
    ticket = scope.parameter(Word("ticket"), "unsigned *", "ticket")
    scope.line(f"if (!ts_arrives_last({ticket}, {scope.shared('bool', 1, 1)})) return;")
    for accumulator in accumulators:
        accumulator.collect(threads)
        accumulator.finish()


def _write_tail(
    scope: Scope, tail: list[ir.Statement], exports: Sequence[ir.Local], threads: int, alone: bool
) -> None:
    shared = lone_team(tail).lanes > 1
    writer = Writer(scope, Team(threads if shared else 1, 1), threads if shared else 1)
    with scope.block(None if alone else "" if shared else "if (threadIdx.x == 0)"):
        if shared:
            scope.line("const int lane = threadIdx.x, member = 0;")
            if alone:  # every lane reads the cells and the failure word before one writes them
                scope.line("__syncthreads();")
        writer.statements(tail)
        if exports:
            with writer.by_leader():
                _export(scope, exports)


def _export(scope: Scope, exports: Sequence[ir.Local]) -> None:
    for local in exports:
        scope.line(scalar.store(local.dtype, f"*{scope.cell(local)}", scope.variable(local)))


def _wrapped(declarations: str) -> str:
    unbreakable = declarations.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(unbreakable, 96, break_long_words=False)
    return "".join(f"\n    {line}" for line in lines).replace("\0", " ")


class Module:
    """The distinct kernels of a schedule."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}
        self._lines: dict[int, set[tuple[str, int]]] = {}

    def add(self, kernel: Kernel, group: Group) -> int:
        """Adds a kernel unless an equal one is there already, and returns its number."""
        number = self._numbers.setdefault((kernel.launch_bounds, kernel.text), len(self._numbers))
        loops = (x for x in ir.walk(group.statements) if isinstance(x, ir.Loop))
        self._lines.setdefault(number, set()).update(x for loop in loops for x in loop.lines)
        return number

    @property
    def names(self) -> list[str]:
        return [f"kernel{number}" for number in self._numbers.values()]

    def source(self, wide: bool = False, with_lines: bool = False) -> str:
        """The CUDA source of all kernels. With `wide`, all indices have 64 bits."""
        comments = [line_comment(lines) * with_lines for lines in self._lines.values()]
        kernels = "\n".join(
            f'{comment}extern "C" __global__ void __launch_bounds__({bounds}) {name}{text}'
            for comment, name, (bounds, text) in zip(
                comments, self.names, self._numbers, strict=True
            )
        )
        collectives = resources.files(__package__).joinpath("collectives.cuh").read_text()
        index_type = f"typedef {'long long' if wide else 'int'} ts_index;\n"
        return "\n".join(
            ["#define TS_CUDA", scalar.prelude(kernels), collectives, index_type, kernels]
        )
