"""`tostatic dump`: one stage of a function's translation, as text."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable

from tostatic.kernels import cpu, cuda
from tostatic.kernels.cost import target_for
from tostatic.kernels.cpu import pipeline as cpu_pipeline
from tostatic.kernels.cuda import pipeline as cuda_pipeline
from tostatic.kernels.printer import format_schedule
from tostatic.runtime.backends.graphviz import draw
from tostatic.runtime.backends.selection import schedule_of
from tostatic.runtime.ir.program import Program
from tostatic.runtime.passes import optimize
from tostatic.translator.jit.inspection import code_of

from .messages import CommandError, UsageError
from .targets import Target, find_targets
from .tracing import add_target_arguments, trace_target

SUMMARY = "print one stage of the translation"
EXAMPLES = (
    "tostatic dump solver.py",
    "tostatic dump solver.py:solve --stage program --spec 'float64[?,?]' --spec 1e-8",
    "tostatic dump norms.py:softmax --stage schedule --backend cuda --spec 'float32[64,512]'",
    "tostatic dump models.mlp:Model.forward --stage cuda --spec 'float32[?,784]'",
    "tostatic dump norms.py:softmax --stage dot --spec 'float32[64,512]' | dot -Tsvg > softmax.svg",
)

_PIPELINES = {"cpu": cpu_pipeline.optimize, "cuda": cuda_pipeline.optimize}
_PRINTERS: dict[str, Callable[[Program, bool], str]] = {
    "program": lambda program, _: str(program),
    "optimized": lambda program, fast: str(optimize(program, target_for("cpu", fast))),
    "c": lambda program, fast: cpu.render(schedule_of(program, "cpu", fast)),
    "cuda": lambda program, fast: cuda.render(schedule_of(program, "cuda", fast)),
    "dot": lambda program, _: draw(program),
}
"""The printer of each stage, which takes the Program and the decorator's `fast_math`."""
_LANGUAGES = {"c": "c", "cuda": "cuda", "dot": "graphviz"}
"""The highlighting language of each stage that is not like Python. All have `//` comments."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "--stage",
        choices=("code", "program", "optimized", "schedule", "c", "cuda", "dot"),
        default="code",
        help="the default, code, needs no spec",
    )
    parser.add_argument(
        "--backend",
        choices=tuple(_PIPELINES),
        help="with --stage schedule, the back end whose passes are applied (default: cpu)",
    )


def run(options: argparse.Namespace) -> str:
    if options.backend and options.stage != "schedule":
        raise UsageError("--backend chooses the passes of a schedule: give --stage schedule too")
    targets = find_targets(options.target)
    texts = [_stage_of(target, options).rstrip("\n") for target in targets]
    if len(targets) > 1:
        comment = "//" if options.stage in _LANGUAGES else "#"
        texts = [f"{comment} {x.name}\n{text}" for x, text in zip(targets, texts, strict=True)]
    return _highlighted("\n\n\n".join(texts), _LANGUAGES.get(options.stage, "python"))


def _stage_of(target: Target, options: argparse.Namespace) -> str:
    if options.stage == "code":
        try:
            return code_of(target.function)
        except TypeError as error:
            raise CommandError(str(error)) from None
    program = trace_target(target, options.spec).program
    if options.stage == "schedule":
        backend = options.backend or "cpu"
        return format_schedule(_PIPELINES[backend](schedule_of(program, backend, target.fast_math)))
    return _PRINTERS[options.stage](program, target.fast_math)


def _highlighted(text: str, language: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    from pygments import formatters, highlight, lexers

    coloured: str = highlight(
        text, lexers.get_lexer_by_name(language), formatters.get_formatter_by_name("terminal")
    )
    return coloured.rstrip("\n")
