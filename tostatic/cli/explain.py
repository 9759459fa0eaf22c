"""`tostatic explain`."""

from __future__ import annotations

import argparse

from tostatic.translator.explanation import explain

from .targets import find_targets
from .tracing import add_target_arguments, trace_target

SUMMARY = "show the kernels with their source lines, host ops, guards and planned memory"
EXAMPLES = ("tostatic explain solver.py:solve --spec 'float64[200,200]' --spec 1e-8",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)


def run(options: argparse.Namespace) -> str:
    return "\n\n\n".join(
        explain(target.name, trace_target(target, options.spec))
        for target in find_targets(options.target)
    )
