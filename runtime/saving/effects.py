"""Converts the exceptions of checks, and host ops, to and from their saved forms."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import Location, TranslationError
from tostatic.runtime.base.nests import Applied, Constant, Field, Nest, Opaque, Slot, Template, Text
from tostatic.runtime.base.trees import leaves, map_leaves
from tostatic.runtime.functions.library.host_calls import AsComplex
from tostatic.runtime.ir.program import Operation, Variable, variables_in
from tostatic.runtime.ops.structure import Failure, HostFunction
from tostatic.runtime.staging.host import Result, ResultCheck, laid_out

from . import vocabulary
from .nest_encoding import encode_nest
from .portable import NoSavedForm, evaluated, fill, portable
from .validation import expect

_EXCEPTION_NAMES = {kind: name for name, kind in vocabulary.EXCEPTIONS.items()}


@dataclass(frozen=True, kw_only=True)
class SavedFailure(Failure):
    """A `Failure` whose arguments are portable."""

    base: str
    """The nearest base class of the exception that the vocabulary has."""


def saved_failure(
    base: str, name: str, arguments: tuple[Any, ...], location: Location | None
) -> SavedFailure:
    """The failure of a loaded check, which raises a class called `name` under `base`."""
    expect(base in vocabulary.EXCEPTIONS, f"{base!r:.60} is not an exception that it may raise")
    kind = _exception_class(base, name)

    def build(*details: Any) -> BaseException:
        error = kind(*fill(arguments, details))
        if isinstance(error, TranslationError):
            error.location = location
        return error

    return SavedFailure(kind, build, arguments, base=base)


@functools.lru_cache(maxsize=256)
def _exception_class(base: str, name: str) -> type[BaseException]:
    """The class to raise. A user's class is replaced by a new one of that name, under `base`."""
    if name == base:
        return vocabulary.EXCEPTIONS[base]
    expect(name.isidentifier(), f"{name!r:.60} is not the name of a class")
    members = {"__reduce__": lambda self: (_exception, (base, name, self.args))}
    return type(name, (vocabulary.EXCEPTIONS[base],), {"__module__": "builtins", **members})


def _exception(base: str, name: str, arguments: tuple[Any, ...]) -> BaseException:
    return _exception_class(base, name)(*arguments)


def describe_failure(check: Operation) -> SavedFailure:
    """The saved form of a check's exception. Warns if its message cannot be kept as it is."""
    failure, details = check.attributes["error"], check.inputs[1:]
    if isinstance(failure, SavedFailure):
        return failure
    base = next((_EXCEPTION_NAMES[c] for c in failure.kind.__mro__ if c in _EXCEPTION_NAMES), None)
    try:
        arguments = _arguments_of(failure, details)
        encode_nest(arguments, store=lambda array: None)
    except NoSavedForm as reason:
        warnings.warn(
            f"the message of this {failure.name} holds {reason}, so the saved Program's message "
            f"only lists the values\n{check.location or ''}",
            RuntimeWarning,
            stacklevel=2,
        )
        values = [Slot(k, "array" if x.ndim else "python") for k, x in enumerate(details)]
        arguments = (Text(("raised with the values ", Field(values))),)
    return saved_failure(base or "Exception", failure.name, arguments, check.location)


def _arguments_of(failure: Failure, details: Sequence[Variable]) -> Nest:
    """The portable arguments that give an exception of a standard class the failure's message."""
    if not details:
        shown = evaluated(Opaque(lambda: _shown_arguments(failure.build()), ()))
        return portable(Constant(shown), exact=True)
    if failure.arguments is not None:
        return portable(failure.arguments, details, exact=True)
    slots = tuple(Slot(k, "array" if x.ndim else "numpy") for k, x in enumerate(details))
    message = Opaque(lambda *values: _message_of(failure.build(*values)), slots)
    return portable((Applied(Template(str, message), slots),), details, exact=True)


def _message_of(error: BaseException) -> Any:
    (message,) = _shown_arguments(error)
    return message


def _shown_arguments(error: BaseException) -> tuple[Any, ...]:
    if isinstance(error, TranslationError):
        return error.cause, error.fix
    shows_arguments = type(error).__str__ in (BaseException.__str__, KeyError.__str__)
    return error.args if shows_arguments else (str(error),)


def describe_call(function: HostFunction, inputs: Sequence[Variable]) -> tuple[str, Nest, Nest]:
    """The name, args and kwargs with which a call of a library is saved."""
    name, callee = function.name, function.callee
    is_listed = vocabulary.array_function(name) is not None
    if is_listed and callee is None:
        raise NoSavedForm(f"a call of `{name}` whose exception is caught or cleaned up after")
    is_listed = is_listed and function.orders is not None
    if not (is_listed or callee is print or (callee and name in vocabulary.NUMBER_FUNCTIONS)):
        raise NoSavedForm(f"the call of `{name}`, which runs in Python")
    args, kwargs = function.arguments
    args, kwargs = portable((args[owner_count(function) :], kwargs), inputs, exact=True)
    return "print" if callee is print else name, args, kwargs


def owner_count(function: HostFunction) -> int:
    """1 for a draw, whose first argument is the module `numpy.random` and is not saved; else 0."""
    return int(isinstance(function.callee, str))


def saved_call(
    name: str,
    arguments: Nest,
    orders: Sequence[tuple[int, ...]],
    written: Sequence[Sequence[int]],
    as_complex: bool,
    op: Operation,
) -> HostFunction:
    """The record of a loaded host op, which calls a function of the vocabulary.

    Its results are the leaves of what the function returns, less Nones and written arguments.
    """
    named = _function_named(name)
    callee = AsComplex(named) if as_complex else named
    count = len(leaves(arguments))
    for same in written:
        expect(same and all(0 <= place < count for place in same), "no such argument is written")
    for order in orders:
        expect(sorted(order) == [*range(len(order))], "an order of axes is no permutation")
    check = _result_check(name, op)

    def flattened(*args: Any, **kwargs: Any) -> list[Any]:
        real = leaves((args, kwargs))
        omitted = {id(None), *(id(real[same[0]]) for same in written)}
        return [leaf for leaf in leaves(callee(*args, **kwargs)) if id(leaf) not in omitted]

    function = laid_out(flattened, orders, written)

    def run(*values: Any) -> list[Any]:
        args, kwargs = fill(arguments, values)
        if not check.results:
            callee(*args, **kwargs)
            return []
        args, kwargs = _with_copies((args, kwargs), written)
        returned = function(*args, **kwargs)
        if name in vocabulary.NUMBER_FUNCTIONS:
            for k, result in enumerate(check.results[: len(returned)]):
                returned[k] = np.asarray(returned[k], result.dtype)
        return check.outputs(returned, values)

    return HostFunction(
        name,
        run,
        (Exception,),
        is_pure=name != "print" and not name.startswith("numpy.random."),
        callee=callee,
        arguments=arguments,
        orders=orders,
        written=written,
    )


def _result_check(name: str, op: Operation) -> ResultCheck:
    """The check that a loaded host op's function returns the types that were saved for it."""
    # A size that only the call can tell is an output of the op, ahead of its array.
    found = {size for output in op.outputs for size in output.shape}.intersection(op.outputs)
    arrays = [output for output in op.outputs if output not in found]
    results = [Result(x.dtype, tuple(None if n in found else n for n in x.shape)) for x in arrays]
    positions = {x: k for k, x in enumerate(op.inputs) if x.dtype == np.int64 and not x.shape}
    stated = [size for result in results for size in result.shape if size is not None]
    in_order = [each for x in arrays for each in (*(n for n in x.shape if n in found), x)]
    expect(
        in_order == [*op.outputs] and positions.keys() >= {*variables_in(stated)},
        "a result's size is not given",
    )
    location = op.location

    def mismatch(cause: str) -> TranslationError:
        return TranslationError(
            f"`{name}` did not return the {', '.join(str(x.type) for x in arrays)} "
            "that the Program was saved with",
            "the type of its result depends on the data, or on the library's version",
            location,
        )

    return ResultCheck(results, positions, mismatch)


def _function_named(name: str) -> Callable[..., Any]:
    found = print if name == "print" else vocabulary.NUMBER_FUNCTIONS.get(name)
    found = found or vocabulary.array_function(name)
    if found is None:
        raise ValueError(f"{name!r:.60} is not a function that a saved Program may call")
    return found


def _with_copies(arguments: Any, written: Sequence[Sequence[int]]) -> Any:
    """The arguments, with one new copy of each written array in all of its places."""
    real = leaves(arguments)
    own = {place: copy for same in written for copy in [np.copy(real[same[0]])] for place in same}
    replaced = iter([own.get(place, leaf) for place, leaf in enumerate(real)])
    return map_leaves(lambda _: next(replaced), arguments)
