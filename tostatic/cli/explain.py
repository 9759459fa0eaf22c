"""`tostatic explain`: the kernels, host ops, guards and memory of a compiled function."""

from __future__ import annotations

import argparse
import json

from tostatic.kernels.cuda.costs import Costs
from tostatic.translator.jit import gpu_explanation
from tostatic.translator.jit.explanation import explain
from tostatic.translator.jit.inspection import ASSUMED_SIZE

from .messages import CommandError, UsageError
from .targets import Target, find_target, find_targets
from .tracing import add_target_arguments, trace_target, trace_target_for_gpu

SUMMARY = "show the kernels with their source lines, host ops, guards and planned memory"
EXAMPLES = (
    "tostatic explain solver.py:solve --spec 'float64[200,200]' --spec 1e-8",
    "tostatic explain norms.py:standardize --spec 'float32[?=1000000,32]' --backend cuda --json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "--backend",
        choices=("cpu", "cuda"),
        default="cpu",
        help="with cuda, count what a warm call would launch on a GPU; none is needed",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the counts of --backend cuda as one object"
    )


def run(options: argparse.Namespace) -> str:
    if options.json and options.backend != "cuda":
        raise UsageError("--json prints the counts of a GPU: give --backend cuda too")
    if options.json:
        costs = _costs(find_target(options.target), options.spec)
        return json.dumps(gpu_explanation.as_data(costs), indent=2)
    return "\n\n\n".join(_text(target, options) for target in find_targets(options.target))


def _text(target: Target, options: argparse.Namespace) -> str:
    if options.backend == "cuda":
        return gpu_explanation.as_text(target.name, _costs(target, options.spec))
    return explain(target.name, trace_target(target, options.spec), (), target.fast_math)


def _costs(target: Target, spec_texts: list[str]) -> Costs:
    traced = trace_target_for_gpu(target, spec_texts)
    try:
        costs = gpu_explanation.gpu_costs(traced.call, traced.inputs, fast_math=target.fast_math)
    except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise CommandError(f"with these specs, {target.name} raises {cause}") from None
    if traced.assumes_sizes:
        costs.assumptions.insert(
            0, f"A size given as ? is {ASSUMED_SIZE:,}. Write ?=N for another."
        )
    return costs
