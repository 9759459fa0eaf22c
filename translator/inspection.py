"""Traces the call that arguments or their specs describe, to look at it and not to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .compiled_call import CompiledCall
from .driver import Call, Refused, positional_names, trace_call
from .input_spec import InputSpec
from .tracing.inputs import History


class WrongArguments(TypeError):
    """Too many or too few for the function's signature."""


def trace_described(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], input_spec: Sequence[Any] = ()
) -> CompiledCall:
    """What a first call would build. Unlike in an exported Program, a float stays an input."""
    from .static_function import require_bindable

    skipped = int(positional_names(function)[:1] in (["self"], ["cls"]))
    given = max(len(args) - skipped, 0)
    if not kwargs:
        args = (*args, *input_spec[given:])
    specs = [
        input_spec[k] if k < len(input_spec) and not isinstance(value, InputSpec) else value
        for k, value in enumerate(args[skipped:])
    ]
    call = Call(function, _stand_in(tuple(args)), _stand_in(dict(kwargs)), specs)
    try:
        require_bindable(call)
    except TypeError as error:
        raise WrongArguments(*error.args) from None
    try:
        return trace_call(call, CompiledCall, History())
    except Refused as refused:
        raise refused.error.with_traceback(None) from None


def _stand_in(value: Any) -> Any:
    if isinstance(value, InputSpec):
        # Tracing reads no element, so the memory is never touched.
        return np.empty([2 if size is None else size for size in value.shape], value.dtype)
    if type(value) is dict:
        return {key: _stand_in(part) for key, part in value.items()}
    return type(value)(map(_stand_in, value)) if type(value) in (list, tuple) else value
