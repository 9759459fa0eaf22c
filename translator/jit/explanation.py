"""The report of `explain()`: what a call was compiled into, and why."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from tostatic.kernels import ir
from tostatic.kernels.cost import target_for
from tostatic.kernels.cpu.compiler import NoCompilerError, find_compiler
from tostatic.kernels.outline import host_calls_in_loops, outline, planned_memory
from tostatic.kernels.wording import counted, source_line
from tostatic.runtime.base import display
from tostatic.runtime.ir.program import Operation, functions_of
from tostatic.runtime.lowering import lower, prepare
from tostatic.runtime.ops import structure

from .compiled_call import CompiledCall
from .folding import folded_guards, without_repeats

_MOST_NAMED_ARRAYS = 6
_MOST_NAMED_HOST_OPS = 2
_MANY_RECOMPILES, _MOST_RECOMPILES = 3, 20
_MANY_KERNELS = 200
_FALLBACK_ADVICE = {
    "unroll": "Loops were unrolled, which makes compiling slow",
    "make numbers and sizes constants": "Each new size or number will compile again",
    "fix the lengths": "Each new length of a list will compile again",
}
"""What it costs the user if a fallback whose name starts like this was taken."""


class Explanation(str):
    """Text that a prompt shows without quotes and escapes, and a notebook in sections."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = (part.partition("\n") for part in self.split("\n\n"))
        return "".join(
            display.section(heading.removesuffix(":"), textwrap.dedent(text))
            for heading, _, text in parts
        )


def explain(
    name: str, call: CompiledCall, recompiles: Sequence[str] = (), fast_math: bool = False
) -> str:
    """The report on one compiled call of the function `name`."""
    target = target_for("cuda" if call.backend == "cuda" else "cpu", fast_math)
    program = prepare(call.program, target)
    schedule, _ = lower(program, target)
    bodies = [program, *(function.program for function in functions_of(program))]
    ops = [op for body in bodies for op in body.global_block().walk()]
    schedules = (schedule, *schedule.functions)
    kernels = sum(1 for each in schedules for _ in ir.kernels_in(each.body))
    products = sum(
        isinstance(x, ir.MatrixProduct) for each in schedules for x in ir.walk(each.body)
    )
    host_ops = [op for op in ops if op.primitive is structure.host]
    checks = [op for op in ops if op.primitive is structure.check]
    in_loops = [x for each in schedules for x in host_calls_in_loops(each.body)]
    memory = planned_memory(schedule)
    counts = f"{counted(kernels, 'kernel')}, {counted(products, 'matrix product')}"
    summary = [
        f"Compiled whole, to {counts} and {counted(len(host_ops), 'host op')}.",
        f"Memory for {memory[0]}.",
        *([*_advice(call, in_loops, kernels, recompiles)] or ["Nothing here needs changing."]),
    ]
    sections = [
        _heading(name, call),
        _section("Summary", summary),
        _section(f"Kernels ({kernels})", outline(schedule)),
        _section("Host ops", without_repeats(_at_line(op, "function") for op in host_ops)),
        _section("Checks at run time", without_repeats(_at_line(op, "error") for op in checks)),
        _section("Guards", folded_guards(call.guards)),
        _section("Planned memory", memory),
        _section("Fallbacks", [*dict.fromkeys(call.fallbacks)]),
        _section("Recompiles", recompiles[-_MOST_RECOMPILES:]),
    ]
    return Explanation("\n\n".join(sections))


def _advice(
    call: CompiledCall, in_loops: Sequence[ir.HostCall], kernels: int, recompiles: Sequence[str]
) -> Iterator[str]:
    """What the user could change, with the most likely gain first."""
    if call.backend == "cpu":
        try:
            find_compiler()
        except NoCompilerError as error:
            yield f"It runs on the slow `reference` back end, not as these kernels, since {error}."
    if call.always_raises:
        yield "Every such call raises an exception. Checks at run time, below, gives the line."
    for lines in [*dict.fromkeys(x.lines for x in in_loops)][:_MOST_NAMED_HOST_OPS]:
        place = "".join(f" at {source_line(*line)}" for line in lines)
        yield f"A loop returns to Python{place}"
        yield "  If its iterations are short, move that call out of the loop."
    if len(recompiles) >= _MANY_RECOMPILES:
        yield f"It keeps being compiled again, last because {recompiles[-1].partition(': ')[2]}."
        yield "  Keep what Recompiles names the same between calls, or pass it as an array."
    for start, cost in _FALLBACK_ADVICE.items():
        if any(fallback.startswith(start) for fallback in call.fallbacks):
            yield f"{cost}. Fallbacks, below, gives the cause."
    if call.has_backward:
        yield "It keeps intermediate arrays for `backward`, which count among its results."
        yield "  If you need no gradients, call it under `no_grad`."
    if kernels > _MANY_KERNELS:
        yield "So many kernels are slow to compile. Look for a loop that was unrolled."


def _heading(name: str, call: CompiledCall) -> str:
    specs = call.input_specs[: call.array_arguments]
    texts = [
        f"{spec.name}: {spec.dtype}[{', '.join('?' if x is None else str(x) for x in spec.shape)}]"
        for spec in specs
    ]
    if len(texts) > _MOST_NAMED_ARRAYS:
        texts[2:] = [f"and {len(texts) - 2} more arrays"]
    heading, captured = f"{name}({', '.join(texts)})", len(call.input_specs) - len(specs)
    return f"{heading}, which also reads {counted(captured, 'array')}" if captured else heading


def _at_line(op: Operation, attribute: str) -> str:
    name: str = op.attributes[attribute].name
    return name if op.location is None else f"{name} at {source_line(*op.location[:2])}"


def _section(heading: str, lines: Sequence[str]) -> str:
    return "\n  ".join([f"{heading}:", *lines]) if lines else f"{heading}: none"
