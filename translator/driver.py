"""Traces one call of a function, trying more cautious strategies if the first is refused."""

from __future__ import annotations

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, TypeVar

from tostatic.kernels import cpu, progress
from tostatic.kernels.ir import DType
from tostatic.runtime.base import exchange
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import Program
from tostatic.runtime.ir.verifier import EscapedValueError, verify
from tostatic.runtime.staging.storage import AliasingError

from . import (
    fallbacks,
    operators,
    stdlib,  # noqa: F401 - fills the table in which `operators` looks up callees
)
from .callables import definition_of, positional_names, python_function, shown_names
from .fallbacks import FailedAttempt, Plan
from .input_spec import InputSpec
from .operators import plain
from .operators.members import load_attribute
from .operators.namespaces import Environment
from .syntax import NoSource, convert
from .tracing.aspects import Aspect
from .tracing.budget import Budget, OverBudget
from .tracing.call_frames import Recursion, find_recursion
from .tracing.guards import ARGUMENTS, KEYWORDS, Source
from .tracing.inputs import History
from .tracing.paths import run_to_the_end
from .tracing.strategy import Retry, Strategy
from .tracing.trace import LimitError, Operators, Trace
from .tracing.user_code import is_user_function

T = TypeVar("T")

MOST_ATTEMPTS = 500
"""The most traces of one call. Most fallbacks are taken only a few times, but those that concern
one line, loop or dict of the user's are taken once for each."""
OPERATORS = Operators(operators, plain, load_attribute, Environment)
_ARGUMENT_LIST = Source(f"({ARGUMENTS}, {KEYWORDS})", "the argument list")
_log = logging.getLogger("tostatic")

FUNCTION = "<function>"
"""A keyword under which a call may give the function itself, if its closure differs each time."""


@dataclass(frozen=True)
class Call:
    """A function, the arguments to trace it with, and the specs declared for them."""

    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    input_spec: Sequence[Any] = ()
    backend: str | None = None
    """The back end that the Program is for, if that is known before tracing."""
    keyword_specs: Mapping[str, Any] = field(default_factory=dict)
    """What `input_spec` is for the positional arguments, for those given by keyword."""


class Refused(Exception):
    """No strategy could trace a call. `error` holds for every call that passes `trace`'s guards."""

    def __init__(self, error: TranslationError, trace: Trace) -> None:
        self.error, self.trace = error, trace


@progress.activity(lambda: "tracing")
def trace_call(
    call: Call,
    finish: Callable[[Trace, Any], T],
    history: History | None = None,
    strategy: Strategy | None = None,
    budget: Budget | None = None,
) -> T:
    """Trace a call, taking fallbacks until an attempt succeeds, or else raise `Refused`.

    Returns `finish(trace, result)`, which runs inside the trace. With no `history`, the Program is
    exported.
    """
    plan, budget = Plan(strategy or Strategy()), budget or Budget()
    taken: list[str] = []
    recursions: list[Recursion] = []
    name = getattr(call.function, "__qualname__", type(call.function).__name__)
    while True:
        exporting = history is None
        trace = Trace(Program(), OPERATORS, plan.strategy, history, plan.shared, exporting, budget)
        trace.definition, trace.fallbacks = definition_of(call.function), tuple(taken)
        trace.calls.is_for_gpu = call.backend == "cuda"
        if not exporting and call.backend in (None, "cpu"):
            trace.builder.on_product = functools.partial(_start_support, trace)
        try:
            with trace.active(), progress.activity(functools.partial(_activity, name, trace)):
                try:
                    return _attempt(trace, call, finish)
                finally:
                    trace.generators.discard()
        except OverBudget as signal:
            error = plan.pinned or plan.clearest or _over_budget(trace, signal)
            raise Refused(_naming_recursion(error, recursions), trace) from None
        except RecursionError:
            # The user's own recursion is refused where it runs, so this comes from walking a value.
            cause = "an argument or a result is nested too deeply for Python's recursion limit"
            error = LimitError(cause, "keep the items in a flat list", trace.definition)
            raise Refused(error, trace) from None
        except (Retry, TranslationError) as signal:
            failed = FailedAttempt(trace, signal, plan)
        recursions += filter(None, [_recursion_behind(failed.signal)])
        fallback = fallbacks.choose(failed)
        if fallback is None:
            error = _naming_recursion(failed.error_to_report(), recursions)
            if not plan.strategy.any_layout:
                error = _naming_foreign_arrays(error, trace)
            raise Refused(error, trace) from None
        plan = fallback.change(failed)
        taken.append(fallback.describe(failed))
        del failed  # its traceback holds every frame of the abandoned trace
        if len(taken) >= MOST_ATTEMPTS:
            cause = f"the function has been traced {MOST_ATTEMPTS} times, the last to {taken[-1]}"
            fix = "compile smaller parts of it separately"
            raise Refused(LimitError(cause, fix, trace.definition), trace) from None
        _log.info("tracing %s again with a fallback: %s", name, taken[-1])


def _start_support(trace: Trace, dtype: DType) -> None:
    """Have the CPU's matrix products compiled while tracing goes on, unless they are on a GPU."""
    trace.builder.on_product = lambda dtype: None
    if not trace.inputs.devices.in_use:
        # The core is quick to compile, and for now would only take a processor from tracing.
        cpu.start_support([dtype], with_core=False)


def _activity(name: str, trace: Trace) -> str:
    """The progress message of an attempt."""
    fallback = "".join(f" again, to {x.partition(', because')[0]}" for x in trace.fallbacks[-1:])
    return "; ".join(filter(None, (f"tracing `{name}`{fallback}", trace.watchdog.activity())))


def _over_budget(trace: Trace, signal: OverBudget) -> TranslationError:
    """The refusal for a spent budget, at the construct that spent most of it."""
    error = trace.watchdog.refusal().with_traceback(signal.__traceback__)
    if error.location == trace.caller:
        error.location = trace.definition or error.location
    return error


def _naming_recursion(error: TranslationError, recursions: list[Recursion]) -> TranslationError:
    """Add the recursion in which a refusal was met, and blame its line for a limit.

    `recursions` are those in which any attempt ended: this one may not have got that far.
    """
    own = _recursion_behind(error)
    name = error.location and error.location.function
    recursion = own or next((each for each in recursions if each.name == name), None)
    if recursion is None or "recursion of" in error.cause:
        return error
    error.cause = f"in the recursion of `{recursion.name}`, {error.cause}"
    if own and isinstance(error, LimitError) and "this loop" not in error.cause:
        error.location, error.fix = own.location, "write the recursion as a `while` loop"
    return error


def _recursion_behind(error: BaseException) -> Recursion | None:
    """The recursion that was in progress where an error was raised, if any."""
    overflow = error.__context__ if isinstance(error.__context__, RecursionError) else error
    found = find_recursion(traceback.walk_tb(overflow.__traceback__))
    return found and found._replace(frames=[])  # they would keep the whole attempt alive


def _naming_foreign_arrays(error: TranslationError, trace: Trace) -> TranslationError:
    """Point the error's fix at an array of torch or JAX, which is refused far from the cause."""
    for path in trace.captures.foreign_arrays()[:1]:
        error.fix = f"`{path}` is another library's array: {exchange.IMPORT_FIRST}"
    return error


def _attempt(trace: Trace, call: Call, finish: Callable[[Trace, Any], T]) -> T:
    """Trace the call once under the trace's strategy, then finish and verify its Program."""
    args, kwargs = _take_arguments(trace, call)
    trace.started, trace.inputs.array_arguments = True, len(trace.inputs.arrays)

    def run() -> Any:
        function = kwargs.pop(FUNCTION, None) or _take_function(trace, call.function)
        with _blaming_definition(trace):
            return operators.convert_call(function)(*args, **kwargs)

    result, raised = run_to_the_end(trace, run)
    if not raised:
        trace.generators.close(result)
    trace.started, trace.always_raises = False, raised
    if any(storage.written or storage.external or storage.origins for storage in trace.logged):
        raise AliasingError("an array that may change is appended to the caller's list")
    with _blaming_definition(trace):
        if raised:
            trace.deferred.discard()
        trace.builder.adopt_suggested_names()
        finished = finish(trace, None if raised else result)
    try:
        verify(trace.builder.program)
    except EscapedValueError as error:
        raise TranslationError(
            "a value made inside a branch or loop on the data is used outside it, by way of "
            "a closure, an iterator or an object that cannot be merged",
            "assign the value itself to a variable, and build the closure or object afterwards",
            error.location or trace.definition,
        ) from None
    return finished


@contextlib.contextmanager
def _blaming_definition(trace: Trace) -> Iterator[None]:
    """Move a refusal that would point at the function's caller to the function's definition."""
    try:
        yield
    except TranslationError as error:
        if error.location == trace.caller:
            error.location = trace.definition or error.location
        raise


def _take_arguments(trace: Trace, call: Call) -> tuple[list[Any], dict[str, Any]]:
    """Guard the call's signature, and capture its positional and keyword arguments."""
    guards, captures = trace.guards, trace.captures
    names = positional_names(call.function)
    skipped = names[:1] in (["self"], ["cls"])
    # The names of an exported Program's inputs are those by which it is fed, and so never change.
    names = names if trace.exporting else shown_names(call.function)
    paths = _argument_paths(names, len(call.args))
    declared = zip([*names, *paths[len(names) :]][skipped:], call.input_spec, strict=False)
    for path, spec in (*declared, *call.keyword_specs.items()):
        captures.specs.update(_specs_by_path(path, spec))
    trace.inputs.history.note_arguments({**dict(zip(paths, call.args, strict=True)), **call.kwargs})
    keys = guards.constant([*call.kwargs])
    same_keywords = f"[*{KEYWORDS}] == {keys}" if call.kwargs else f"not {KEYWORDS}"
    guards.require_same(
        f"len({ARGUMENTS}) == {len(paths)} and {same_keywords}",
        _ARGUMENT_LIST,
        Aspect("is", functools.partial(_describe_arguments, names)),
        (call.args, call.kwargs),
    )
    with _blaming_definition(trace):
        append_only = _append_only(call.function)
        args = [
            captures.take(
                value, guards.source(f"{ARGUMENTS}[{k}]", path), appends=path in append_only
            )
            for k, (path, value) in enumerate(zip(paths, call.args, strict=True))
        ]
        kwargs = {
            name: captures.take(value, guards.source(f"{KEYWORDS}[{name!r}]", name))
            for name, value in call.kwargs.items()
        }
    return args, kwargs


def _argument_paths(names: Sequence[str], count: int) -> list[str]:
    return [names[k] if k < len(names) else f"args[{k}]" for k in range(count)]


def _describe_arguments(names: Sequence[str], given: tuple[Any, Any]) -> str:
    keywords = [f"{name}=..." for name in given[1] if name != FUNCTION]
    return f"({', '.join([*_argument_paths(names, len(given[0])), *keywords])})"


def _take_function(trace: Trace, callee: Any) -> Any:
    """Capture the compiled callable. The paths from an object start at `self`, as in its code."""
    fixed = trace.captures.fixed
    if type(callee) is MethodType and type(callee.__func__) is FunctionType:
        return MethodType(fixed(callee.__func__, callee.__name__), fixed(callee.__self__, "self"))
    is_partial = type(callee) is functools.partial
    return fixed(callee, getattr(callee, "__name__", "function" if is_partial else "self"))


def _append_only(callee: Any) -> frozenset[str]:
    """The parameters that the callee uses only to append to, whose items need no guards."""
    function = python_function(callee)
    with contextlib.suppress(NoSource):
        if (
            function is not None
            and is_user_function(function)
            and not hasattr(function, "__wrapped__")
        ):
            return convert(function).append_only
    return frozenset()


def _specs_by_path(path: str, spec: Any) -> dict[str, InputSpec]:
    """Flatten a nested `input_spec` to the path of each argument that it describes."""
    if isinstance(spec, InputSpec):
        return {path: spec}
    if not isinstance(spec, list | tuple | dict):
        return {}
    parts = spec.items() if isinstance(spec, dict) else enumerate(spec)
    return {
        k: v for key, part in parts for k, v in _specs_by_path(f"{path}[{key!r}]", part).items()
    }
