"""`tostatic dump`: one stage of a function's translation, as text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import cpu, cuda
from tostatic.runtime.backends.selection import schedule_of
from tostatic.runtime.ir.program import Program
from tostatic.runtime.passes import optimize
from tostatic.translator.compiled_call import CompiledCall
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.static_function import code_of, require_bindable
from tostatic.translator.tracing.inputs import History

from .targets import CommandError, Target, UsageError, find_targets, parse_spec

_PRINTERS: dict[str, Callable[[Program], str]] = {
    "program": str,
    "optimized": lambda program: str(optimize(program)),
    "c": lambda program: cpu.render(schedule_of(program)),
    "cuda": lambda program: cuda.render(schedule_of(program)),
}
STAGES = ("code", *_PRINTERS)


def dump(target: str, stage: str, spec_texts: Sequence[str]) -> str:
    specs = [parse_spec(text) for text in spec_texts]
    targets = find_targets(target)
    texts = [_stage_of(each, stage, specs).rstrip("\n") for each in targets]
    if len(targets) == 1:
        return texts[0]
    comment = "//" if stage in ("c", "cuda") else "#"
    return "\n\n\n".join(
        f"{comment} {x.name}\n{text}" for x, text in zip(targets, texts, strict=True)
    )


def _stage_of(target: Target, stage: str, specs: Sequence[Any]) -> str:
    if stage != "code":
        return _PRINTERS[stage](_program_of(target, specs))
    try:
        return code_of(target.function)
    except TypeError as error:
        raise CommandError(str(error)) from None


def _program_of(target: Target, specs: Sequence[Any]) -> Program:
    """The Program that a call would run, in which a float argument is an input."""
    function = target.bound()
    specs = specs or getattr(function, "_input_spec", ())
    call = Call(function, _stand_in(specs), {}, specs)
    try:
        require_bindable(call)
    except TypeError as error:
        raise UsageError(f"give one --spec for each argument of {target.name}: {error}") from None
    try:
        return trace_call(call, CompiledCall, History()).program
    except Refused as refused:
        raise refused.error from None


def _stand_in(spec: Any) -> Any:
    if isinstance(spec, InputSpec):
        # Tracing reads no element, so the memory is never touched.
        return np.empty([2 if size is None else size for size in spec.shape], spec.dtype)
    if isinstance(spec, dict):
        return {key: _stand_in(part) for key, part in spec.items()}
    return type(spec)(map(_stand_in, spec)) if isinstance(spec, list | tuple) else spec
