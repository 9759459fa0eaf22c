"""Runs skeletons, and answers their hooks with compiled regions and the skeletons of callees."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, TracebackType
from typing import Any

from tostatic.kernels import progress
from tostatic.runtime.base.errors import TranslationError, is_user_frame
from tostatic.runtime.staging.context import active_context
from tostatic.translator.jit.cache import FunctionCache
from tostatic.translator.jit.compiled_call import Backends, Refusal
from tostatic.translator.syntax import NoSource
from tostatic.translator.syntax.splitting.body import UnsplittableError
from tostatic.translator.syntax.splitting.skeleton import Jump

from . import profit
from .attempts import Allowance, Rejection
from .libraries import BUILTINS_CALLING_BACK, Libraries, takes_callbacks
from .plans import PATIENCE, Plan
from .regions import Region

_MOST_FUNCTIONS = 4096
"""Past so many, as a program that generates code may reach, further callees run as they are."""
_CALLS_BEFORE_SETTLING = 4 * PATIENCE
_GROWTH = 4
_PLAIN_TYPES = (BuiltinFunctionType, type(str.join), type(object().__str__))


class PartialCompiler:
    """The plans of one decorated function, and of every function that its Python parts reach."""

    def __init__(self, home: str, backends: Backends) -> None:
        self._libraries, self._backends = Libraries(home), backends
        self._allowance = Allowance()
        self._known: dict[int, tuple[CodeType, Plan | None, CellType]] = {}
        self._largest_scale = self._calls = 0
        self._outermost: set[Plan] = set()
        self._lock = threading.Lock()
        self.unsplittable: dict[CodeType, str] = {}
        """The user's functions that run wholly as Python, and why."""
        self.has_run = False

    def plans(self) -> list[Plan]:
        return [plan for _, plan, _ in [*self._known.values()] if plan is not None]

    def regions(self) -> list[Region]:
        return [region for plan in self.plans() for region in plan.regions()]

    def call(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Makes a call of the decorated function, with its hot regions compiled."""
        self.has_run = True
        scale = profit.scale_of([callee, *args, *kwargs.values()], counts_too=True)
        if scale > _GROWTH * self._largest_scale:
            self._largest_scale, self._calls = scale, 0
            for plan in self.plans():
                plan.wake()
        try:
            result = self.substitute_for(callee, self._outermost)(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = _without_hooks(error.__traceback__)
            raise
        self._calls += 1
        if self._calls <= PATIENCE:
            for plan in [*self._outermost]:
                plan.note_outermost_return()
        return result

    def start_from(self, refusal: Refusal, function: FunctionType | None) -> None:
        """Marks the line at which `function` was refused, so that no region traces it again."""
        if function is not None and id(function.__code__) not in self._known:
            if plan := self._learn(function)[1]:
                plan.note_refusal(refusal)

    def caches(self) -> list[FunctionCache]:
        """The caches of all regions, including those that have gone back to Python."""
        retired = [region for plan in self.plans() for region in plan.retired]
        return [region.cache for region in self.regions() + retired]

    def substitute_for(self, callee: Any, reached: set[Plan]) -> Any:
        """A substitute for `callee`, through which the user's code under it is split too.

        The plan of that code is added to `reached`.
        """
        kind = type(callee)
        if kind is FunctionType:
            _, plan, enter = self._known.get(id(callee.__code__)) or self._learn(callee)
            if plan is not None:
                reached.add(plan)
                return callee if plan.is_idle else plan.skeleton.instantiate(callee, enter)
        elif kind is BuiltinFunctionType and callee in BUILTINS_CALLING_BACK:
            return functools.partial(self._with_callbacks, callee, reached)
        elif kind in _PLAIN_TYPES:
            return callee
        elif kind is MethodType and not takes_callbacks(callee):
            function = self.substitute_for(callee.__func__, reached)
            return callee if function is callee.__func__ else MethodType(function, callee.__self__)
        elif kind is functools.partial:
            function = self.substitute_for(callee.func, reached)
            return functools.partial(function, *callee.args, **callee.keywords)
        if takes_callbacks(callee):
            return functools.partial(self._with_callbacks, callee, reached)
        return callee if kind is FunctionType else self._substitute_for_object(callee, reached)

    def _substitute_for_object(self, callee: Any, reached: set[Plan]) -> Any:
        """A substitute that splits a callable object's `__call__`, or a class's `__init__`."""
        method = _special_method(type(callee), "__call__")
        if method is type.__call__ and callee.__new__ is object.__new__:
            method = _special_method(callee, "__init__")
            if (
                type(method) is FunctionType
                and (init := self.substitute_for(method, reached)) is not method
            ):
                return functools.partial(_construct, callee, init)
        elif (
            type(method) is FunctionType
            and (call := self.substitute_for(method, reached)) is not method
        ):
            return MethodType(call, callee)
        return callee

    def _with_callbacks(self, callee: Any, reached: set[Plan], /, *args: Any, **kwargs: Any) -> Any:
        def wrapped(value: Any) -> Any:
            is_function = type(value) in (FunctionType, MethodType, functools.partial)
            if is_function and self.substitute_for(value, reached) is not value:
                return Callback(value, functools.partial(self.substitute_for, value, reached))
            return value

        return callee(*map(wrapped, args), **{name: wrapped(x) for name, x in kwargs.items()})

    def _learn(self, function: FunctionType) -> tuple[CodeType, Plan | None, CellType]:
        """Splits a function. Gives its code, its plan if any, and a cell that makes its Frames."""
        code, plan = function.__code__, None
        if len(self._known) >= _MOST_FUNCTIONS:
            return code, None, CellType()
        with self._lock:
            if id(code) not in self._known:
                try:
                    if self._libraries.is_users(function):
                        with progress.activity(lambda: "splitting a function"):
                            plan = Plan(function, self._libraries, self._backends, self._allowance)
                except (NoSource, UnsplittableError, RecursionError) as error:
                    self.unsplittable[code] = str(error)
                except TranslationError as error:
                    self.unsplittable[code] = error.cause
                enter = CellType(plan and functools.partial(Frame, self, plan))
                self._known[id(code)] = code, plan, enter
            return self._known[id(code)]


def _without_hooks(first: TracebackType | None) -> TracebackType | None:
    """A traceback without the skeleton's line for a region, if the region shows its own line."""
    entries = []
    while first is not None:
        entries.append(first)
        first = first.tb_next
    kept: TracebackType | None = None
    shows_a_line = False
    for entry in reversed(entries):
        was_in_a_hook = kept is not None and kept.tb_frame.f_code is Frame.run.__code__
        if not (was_in_a_hook and shows_a_line and is_user_frame(entry.tb_frame)):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        elif kept is not None:
            kept = kept.tb_next
        shows_a_line |= is_user_frame(entry.tb_frame)
    return kept


def _special_method(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _construct(cls: type, init: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Creates an instance as `type.__call__` does, with another `__init__`."""
    instance: Any = object.__new__(cls)
    if (result := init(instance, *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


class Callback:
    """A user's function as a library is given it. It has the same signature and attributes."""

    def __init__(self, function: Any, substitute: Callable[[], Callable[..., Any]]) -> None:
        self.__wrapped__, self._substitute = function, substitute

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._substitute()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        """Another process gets the plain function."""
        return functools.partial, (self.__wrapped__,)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == (other.__wrapped__ if type(other) is Callback else other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class Frame:
    """One call of a skeleton. The closure of `variables` holds the cells of its variables."""

    __slots__ = ("_cells", "_compiler", "_namespace", "_passed", "_plan", "_result")

    def __init__(self, compiler: PartialCompiler, plan: Plan, variables: FunctionType) -> None:
        self._compiler, self._plan, self._namespace = compiler, plan, variables.__globals__
        self._cells = variables.__closure__ or ()
        self._passed: list[int] = []
        """The statements that a region has run and the skeleton has yet to pass, last first."""
        self._result: list[Any]
        self._cells[plan.skeleton.quiet_position].cell_contents = plan.quiet
        plan.note_entry()

    def run(self, number: int) -> int | None:
        """The hook before a statement. It gives a `Jump`, or None if Python must run it."""
        plan = self._plan
        if self._passed and self._pass(number):
            return Jump.NONE
        site = plan.sites[number]
        site.visits += 1
        while active_context() is None and (
            region := site.region or plan.propose(number, self._cells, self._namespace)
        ):
            try:
                outcome = region.run(self._cells, self._namespace)
            except Rejection as rejection:
                plan.reject(region, rejection.refusal, self._cells, self._namespace)
                continue
            if outcome is None:
                break
            jump, value = outcome
            if jump == Jump.RETURN:
                self._result = [value]
            elif jump == Jump.NONE and len(region.statements) > 1:
                self._passed = [statement.number for statement in region.statements[:0:-1]]
                self._cells[plan.skeleton.quiet_position].cell_contents = plan.all_hooks
            return jump
        if site.visits % PATIENCE == 0:
            plan.settle(number)
        return None

    def _pass(self, number: int) -> bool:
        """Whether a region has just run this statement. Meanwhile no hook may be off."""
        is_next = self._passed.pop() == number
        if not is_next:  # a signal's exception came between two statements
            self._passed.clear()
        if not self._passed:
            self._cells[self._plan.skeleton.quiet_position].cell_contents = self._plan.quiet
        return is_next

    def result(self) -> Any:
        """The value of the `return` that a region reached."""
        return self._result.pop()

    def callee(self, number: int, callee: Any) -> Any:
        """The hook around each callee of a statement. It gives the callable to run instead."""
        site = self._plan.sites[number]
        site.calls += 1
        if site.calls % _CALLS_BEFORE_SETTLING == 0:
            self._plan.settle(number)
        return self._compiler.substitute_for(callee, site.callees)

    def without_hidden(self, names: Any) -> Any:
        """The result of `locals()`, `vars()` or `dir()`, less the skeleton's own variables."""
        for name in self._plan.skeleton.hidden:
            if type(names) in (dict, list) and name in names:
                names.remove(name) if type(names) is list else names.pop(name)
        return names
