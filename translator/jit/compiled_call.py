"""Cache entries: a Program with its guards, and the code that rebuilds its Python results."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.kernels import progress
from tostatic.kernels.arrays import overlaps_itself, store_changes
from tostatic.runtime.backends.selection import Runner, choose, compile_program
from tostatic.runtime.base.errors import Location, TranslationError, is_user_frame
from tostatic.runtime.base.nests import compile_nest
from tostatic.runtime.ir.program import Program
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.syntax import is_converted
from tostatic.translator.tracing import calls_in_progress
from tostatic.translator.tracing.guards import Check, Guards, use_native_test
from tostatic.translator.tracing.memory import is_device_array
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import Trace

from .tape_node import TapeLink, TensorPacker

if TYPE_CHECKING:
    from tostatic.kernels.profiling import TimedRunner

_MOST_GUARDS_OF_A_REFUSAL = 100

watchers: list[Callable[[CompiledCall], None]] = []
"""Callbacks that are given each newly compiled entry, so that a profile can time it."""


class Backends(NamedTuple):
    """The back ends that a compiled function was asked to use, and how they may round."""

    chosen: str | None
    on_host: str | None
    """The default for a call that is not on a GPU."""
    fast_math: bool = False


class CompiledCall:
    """A cache entry that runs a Program. It keeps no argument of the call that was traced."""

    program: Program
    input_specs: tuple[InputSpec, ...]
    """The specs of the array arguments and captured arrays, in the order of their first reads."""
    check: Check

    def __init__(self, trace: Trace, result: Any) -> None:
        packer = TensorPacker(trace, result)
        self._make_result = compile_nest(packer.pack(result))
        self._replay = packer.pending_writes() if trace.deferred.pending() else None
        link = TapeLink(trace, packer)
        self._spare = [None] * packer.spare_slots
        """Slots after the outputs, in which a run keeps the objects that it builds only once."""
        self.program = trace.builder.program
        block = self.program.global_block()
        block.results = packer.variables
        self.python_numbers = packer.python_numbers

        self._copied = [
            (
                block.parameters.index(entry.variable),
                trace.captures.fetcher(entry.source, entry.real),
            )
            for entry in trace.inputs.finish()
            if entry.copied
        ]
        """The position of each input that is passed as a copy, and a getter of its original."""
        self._uploaded_densely = [
            entry.variable
            for entry in trace.inputs.arrays
            if not (is_device_array(entry.real) or overlaps_itself(entry.real))
        ]
        """The NumPy inputs that `cuda` uploads without their gaps, since it copies them anyway."""
        link.finish(trace)
        self._tape_link = link if link.is_needed else None
        trace.captures.finish()
        inputs = [trace.inputs.expressions[variable] for variable in block.parameters]
        self.check = trace.guards.compile(inputs, [*trace.captures.objects])
        self.guards = trace.guards.all
        self.fallbacks = trace.fallbacks
        self.input_specs = tuple(
            InputSpec(
                [size if isinstance(size, int) else None for size in entry.array.sizes],
                entry.array.dtype,
                entry.source.path,
            )
            for entry in trace.inputs.arrays
        )
        self.array_arguments = trace.inputs.array_arguments
        """How many of `input_specs` are of arguments."""
        self.always_raises = trace.always_raises
        self.has_backward = link.has_backward
        self.results_on_device = trace.inputs.devices.finish()
        """Whether each result stays on the GPU; None for a call on the host."""
        self._is_simple = not (
            trace.captures.is_fetched_from or trace.host_ops or self._spare or self._tape_link
        )
        self.has_effects = bool(trace.host_ops) or any(x.home is not None for x in block.parameters)
        self.may_unroll_instead = (
            Hint.ROLLED_COUNTED_LOOP in trace.hints and not trace.strategy.unroll
        )
        """Whether constants and unrolled loops may serve a call whose Python ints overflow."""
        self.has_staged_constants = Hint.STAGED_CONSTANT in trace.hints
        """Whether bytes or dates that could be constants are run-time values."""
        self.backend = choose(None, self.results_on_device is not None)
        """The back end that it is compiled for. Until it is compiled, this is the default one."""
        self.runner: Runner

    def __repr__(self) -> str:
        return f"<Program for {', '.join(map(repr, self.input_specs)) or 'no arrays'}>"

    def compile(
        self, backend: str | None, host_backend: str | None = None, fast_math: bool = False
    ) -> None:
        """Build the runner. `host_backend` is the default for a call that is not on a GPU."""
        backend = backend or (host_backend if self.results_on_device is None else None)
        chosen = choose(backend, self.results_on_device is not None)
        for variable in self._uploaded_densely if chosen == "cuda" else ():
            variable.strides = None
        with progress.activity(lambda: "optimising the Program and fusing its loops"):
            self.runner = compile_program(self.program, chosen, self.results_on_device, fast_math)
        if chosen == "cpu":
            use_native_test(self.check)
        if self._tape_link is not None:
            self._tape_link.compile(chosen, fast_math)
        self.backend, self._fast_math = chosen, fast_math
        for watcher in [*watchers]:
            watcher(self)

    @functools.cached_property
    def timed_runner(self) -> TimedRunner | None:
        """A runner that times its steps, which is compiled when a profile first asks for it."""
        with progress.activity(lambda: "compiling the Program with timers"):
            from tostatic.runtime.backends.timing import compile_timed

            return compile_timed(
                self.program, self.backend, self.results_on_device, self._fast_math
            )

    def run(self, inputs: Sequence[Any], objects: tuple[Any, ...]) -> Any:
        if self._is_simple:
            outputs = self.runner(*inputs)
            if self._replay is not None:
                self._replay(objects, outputs)
            return self._make_result(outputs)
        calls = calls_in_progress.stack.calls
        calls.append(tuple.__new__(calls_in_progress.Call, (objects, {})))  # it skips `__new__`
        try:
            if self._tape_link or self._copied or self._spare:
                values: Sequence[Any] = self._run_with_extras(inputs)
            else:
                values = self.runner(*inputs)
            if self._replay is not None:
                self._replay(objects, values)
            return self._make_result(values)
        finally:
            calls.pop()

    def _run_with_extras(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs and spare slots of a run with a node on the tape, or misaligned inputs."""
        link = self._tape_link
        begun = link and link.before(inputs)
        copies = [inputs[position].copy() for position, _ in self._copied] if self._copied else ()
        try:
            values = [*self.runner(*inputs), *self._spare]
        finally:
            for number, before in enumerate(copies):
                position, original = self._copied[number]
                store_changes(original(()), before, inputs[position])
        if link and begun:
            link.after(begun, values)
        return values


class Refusal(NamedTuple):
    """A `TranslationError` without its traceback, which would keep the arguments alive."""

    cause: str
    line: int | None = None
    """The line of the compiled function itself that led to it, if one did."""
    where: Location | None = None
    fix: str | None = None

    @property
    def message(self) -> str:
        return f"{self.cause}\n{self.where}" if self.where else self.cause

    @staticmethod
    def of(error: TranslationError, function: FunctionType | None) -> Refusal:
        """For an error that was raised while `function` was traced."""
        if function is None:
            return Refusal(error.cause, None, error.location, error.fix)
        code = function.__code__
        lines, entered = [], set[int]()
        for frame, line in traceback.walk_tb(error.__traceback__):
            running = frame.f_code
            if not (is_converted(running) and is_user_frame(frame)):
                continue
            # Its blocks are functions of the same name, and one that runs twice is a recursion.
            is_own = (running.co_filename, running.co_name) == (code.co_filename, code.co_name)
            if not is_own or id(running) in entered:
                break
            entered.add(id(running))
            lines.append(line)
        if not lines and error.location and error.location[::2] == (code.co_filename, code.co_name):
            lines = [error.location.line] * (error.location.line != code.co_firstlineno)
        return Refusal(error.cause, lines[-1] if lines else None, error.location, error.fix)


class RefusedCall:
    """An entry of the cache for calls that cannot be compiled whole, under `full_graph=False`.

    It stands for every call that passes the first guards of the refused `trace`, or with None for
    every call. Standing for too many only costs speed.
    """

    def __init__(self, refusal: Refusal, trace: Trace | None) -> None:
        guards = Guards() if trace is None else trace.guards.first(_MOST_GUARDS_OF_A_REFUSAL)
        self.refusal = refusal
        self.check = guards.compile((), ())
        self.guards = guards.all
