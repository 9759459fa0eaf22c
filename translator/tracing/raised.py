"""Stand-ins for exceptions that exist only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tostatic.kernels.index import substitute
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.base.nests import Applied, Field, Opaque, Raised, Slot, Template, Text
from tostatic.runtime.functions.integers import OVERFLOW
from tostatic.runtime.ir.program import INT64, Type, Variable, ordered_variables_in
from tostatic.runtime.ops.structure import Failure, HostFunction
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Array, Deferred, Scalar

from . import calls_in_progress
from .branches import dispatch

if TYPE_CHECKING:
    from .handlers import Catch
    from .trace import Trace


class _Ticket(NamedTuple):
    """The index of a text that the host keeps, since a Program can carry only numbers."""

    number: Any


class Parcel(tuple[Any, ...]):
    """An exception flattened to a tuple. Each class has its own subclass, so they never merge."""

    kind: ClassVar[type[BaseException]]
    names: ClassVar[tuple[str, ...] | None]
    """The names of the attributes; None if the only part is the real exception's ticket."""


def is_our_limit(error: BaseException) -> bool:
    """Whether an error is a staged int's overflow, which no `except` of the user's may catch."""
    return type(error) is OverflowError and any(
        type(each) is str and each == OVERFLOW for each in error.args
    )


class StandIns:
    """The stand-in exceptions of one trace, and their conversion to and from parcels."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._real: dict[int, Deferred] = {}
        self.asked_for_types: list[None] = []
        """Not empty once traced code has looked at a stand-in's class.

        It is a list so that host ops which were staged earlier see the change.
        """

    def real(self, error: Any) -> Deferred | None:
        return self._real.get(id(error))

    def note_read(self, error: Any, name: str) -> None:
        """Note a read of an exception's attribute. A stand-in has only its class and message."""
        if self.real(error) is not None and name == "__class__":
            self.asked_for_types.append(None)
        elif self.real(error) is not None and name != "args":
            raise TranslationError(
                f"`{name}` of an exception that is raised at run time cannot be read",
                "use `str(error)`, or catch it outside the compiled function",
            )

    def make(self, failure: Failure, details: Sequence[Variable]) -> BaseException:
        """An exception for traced code to catch in place of `failure.build(*details)`."""
        parts = [Array.new(each) if each.shape else Scalar(each) for each in details]
        kind = failure.kind
        own = tuple(Slot(k, "array" if each.ndim else "numpy") for k, each in enumerate(details))
        template = Template(kind, Raised(kind, failure.arguments, Opaque(failure.build, own)))
        real = Deferred.described(kind, lambda *slots: Applied(template, slots), *parts)
        error: BaseException = self.trace.new(kind.__new__(kind))
        error.args = (Deferred.described(str, lambda nest: Text((Field(nest, "s"),)), real),)
        self._real[id(error)] = real
        return error

    def wrap(self, error: BaseException, catch: Catch) -> Parcel:
        """Flatten an exception, keeping only its class unless the clauses look at it."""
        real = self.real(error)
        names: tuple[str, ...] | None = ()
        parts: tuple[Any, ...] = ((), None)
        if catch.keeps_error and real is not None:
            names, parts = None, (_keep(real),)
        elif catch.keeps_error:
            names, cause = tuple(x for x in vars(error) if x != "__notes__"), error.__cause__
            parts = (
                tuple(map(_carried, error.args)),
                None if cause is None else self.wrap(cause, catch),
                *(_carried(vars(error)[name]) for name in names),
            )
        key = (type(error), names)
        if key not in catch.parcel_types:
            catch.parcel_types[key] = type("Parcel", (Parcel,), {"kind": key[0], "names": names})
        parcel: Parcel = catch.parcel_types[key](parts)
        return parcel

    def unwrap(self, parcel: Parcel) -> BaseException:
        """The exception that `wrap` flattened, for an `except` clause to catch."""
        if parcel.names is None:
            return self.make(Failure(parcel.kind, calls_in_progress.kept), [parcel[0].read()])
        args, cause, *attributes = parcel
        error: BaseException = self.trace.new(parcel.kind.__new__(parcel.kind))
        if not isinstance(args, tuple) or not isinstance(cause, Parcel | None):
            raise TranslationError(
                f"{parcel.kind.__name__} is raised here with differing arguments or causes",
                "raise it in the same way everywhere, or catch it without `as`",
            )
        error.args = tuple(map(_delivered, args))
        vars(error).update(zip(parcel.names, map(_delivered, attributes), strict=True))
        if cause is not None:
            error.__cause__ = self.unwrap(cause)
        return error

    def reporting(
        self, function: HostFunction, outputs: Sequence[Variable], kinds: Sequence[type]
    ) -> tuple[HostFunction, list[Variable], list[Variable]]:
        """Wrap a host function to return what it would raise. Also gives extra inputs and outputs.

        The outputs are the exception's position in `kinds`, or -1, and its ticket.
        """
        types = [(output.dtype, output.shape) for output in outputs]
        sizes = ordered_variables_in([size for _, shape in types for size in shape])
        given = [size for size in sizes if size not in outputs]
        asked, location = self.asked_for_types, user_location()

        def run(*values: Any) -> list[Any]:
            count = len(values) - len(given)
            try:
                return [*function.run(*values[:count]), np.int64(-1), np.int64(0)]
            except TranslationError:
                raise
            except Exception as error:
                kind = next((each for each in type(error).__mro__ if each in kinds), None)
                if kind is None:
                    raise
                if asked and kind is not type(error):
                    raise TranslationError(
                        f"this raised {type(error).__name__}, and a handler looks at its class",
                        "name that class in an `except` clause",
                        location,
                    ) from error
                report = np.int64(kinds.index(kind)), np.int64(calls_in_progress.keep(error))
            known: Any = dict.fromkeys(sizes, 0)
            known.update(zip(given, map(int, values[count:]), strict=True))
            shapes: Any = [[substitute(size, known) for size in shape] for _, shape in types]
            blanks = (np.zeros(n, dtype)[()] for n, (dtype, _) in zip(shapes, types, strict=True))
            return [*blanks, *report]

        reports = [self.trace.builder.variable(Type(INT64), name) for name in ("raised", "ticket")]
        reporter = HostFunction(function.name, run, function.raises, reported=function)
        return reporter, given, reports


def _keep(value: Any) -> Any:
    """Stage a host op that keeps a value until the call ends, and return its ticket."""

    def run(real: Any) -> tuple[int]:
        return (calls_in_progress.keep(real),)

    return call_on_host("keep_exception", run, (value,), {}, [Result(INT64, kind="python")])[0]


def _carried(value: Any) -> Any:
    """A part of an exception as a `Parcel` holds it: run-time text is replaced by a ticket."""
    return _Ticket(_keep(value)) if isinstance(value, Deferred) else value


def _delivered(value: Any) -> Any:
    """The inverse of `_carried`."""

    def deliver(part: Any) -> Any:
        return (
            Deferred.call(str, calls_in_progress.kept, part.number)
            if type(part) is _Ticket
            else part
        )

    return dispatch(deliver, value)
