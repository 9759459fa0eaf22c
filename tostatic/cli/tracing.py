"""Traces the call that a TARGET and its `--spec` options describe."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ops import structure
from tostatic.translator.jit.compiled_call import CompiledCall
from tostatic.translator.jit.inspection import (
    GpuTrace,
    WrongArguments,
    trace_described,
    trace_for_gpu,
)

from .messages import CommandError, UsageError
from .targets import Target, parse_spec

_PARTS_ARE_FOUND_BY_RUNNING = (
    "run `tostatic profile`. With `full_graph=False`, only a run shows which parts are compiled"
)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="file.py:function, package.module:function or file.py:Class.method; "
        "a bare file or module stands for all its decorated functions",
    )
    parser.add_argument(
        "--spec",
        action="append",
        default=[],
        help="one for each argument: an array such as float32[?,3], or a Python literal",
    )


def trace_target(target: Target, spec_texts: Sequence[str]) -> CompiledCall:
    """Trace a call on NumPy arrays, without running it."""
    with _described(target, spec_texts) as (function, specs, input_spec):
        call = trace_described(function, specs, {}, input_spec)
    _require_no_certain_failure(call, target)
    return call


def trace_target_for_gpu(target: Target, spec_texts: Sequence[str]) -> GpuTrace:
    """Trace a call as if on CuPy arrays, which needs no GPU."""
    with _described(target, spec_texts) as described:
        traced = trace_for_gpu(*described)
    _require_no_certain_failure(traced.call, target)
    return traced


@contextlib.contextmanager
def _described(target: Target, spec_texts: Sequence[str]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the function, its specs and its decorator's, and reword errors from tracing it."""
    function, specs = target.plain(), [parse_spec(text) for text in spec_texts]
    try:
        yield function, specs, target.input_spec
    except TranslationError as error:
        if not target.full_graph:
            error._way_out = _PARTS_ARE_FOUND_BY_RUNNING
        raise
    except WrongArguments as error:
        raise UsageError(f"give one --spec for each argument of {target.name}: {error}") from None
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise CommandError(f"the specs do not suit {target.name}: {error}") from None


def _require_no_certain_failure(call: CompiledCall, target: Target) -> None:
    """Report a Program that always raises, as one does if tracing met an exception."""
    for op in call.program.global_block().ops:
        condition = op.inputs[0].producer if op.primitive is structure.check else None
        if condition is None or condition.primitive is not structure.constant:
            continue
        if not condition.attributes["value"]:
            failure = op.attributes["error"]
            message = f": {failure.build()}" if len(op.inputs) == 1 else ""
            cause = f"with these specs, {target.name} raises {failure.name}{message}"
            raise CommandError(f"{cause}\n{op.location or ''}".rstrip())
