"""Calls of pure functions that have no lowering: folded if constant, else staged as host ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.base.trees import leaves, map_leaves
from tostatic.runtime.staging.values import Array, Deferred, Scalar

from . import objects, purity
from .host_calls import Expected, is_numeric, plain_arguments, run_on_host
from .operands import in_order, miniature, operand, order_of
from .trial import Outcome, Trial, fillings_for

_IMMUTABLE = (str, bytes, type, np.dtype, np.finfo, np.iinfo, type(None))
_RAISED_BY_DATA = (np.linalg.LinAlgError, ValueError, IndexError)


def call_pure(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage a call of a function in the tables of `purity`, and refuse any other."""
    name = purity.pure_name(function)
    if name in purity.DESCRIBES_TYPES:
        models = (x._model if isinstance(x, objects.RebuiltObject) else miniature(x) for x in args)
        return function(*models, **kwargs)
    return call_by_trial(name, function, args, kwargs)


def call_by_trial(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    overwritten: Sequence[Any] = (),
) -> Any:
    """Stage a call of a pure function, inferring its result types from trial runs.

    `overwritten` are arguments that it may write, although its signature does not show it.
    """
    # A saved Program looks a host function up by its title, so only a plain call may use its name.
    has_object = any(isinstance(each, objects.RebuiltObject) for each in args)
    title = f"{name} (on an object)" if has_object else purity.full_name(function)
    function, args = objects.flattened_call(function, args)
    args, kwargs = plain_arguments(name, (tuple(args), dict(kwargs)))
    targets = [*_targets(name, function, args, kwargs), *overwritten]
    if any(isinstance(target, np.ndarray) for target in targets):
        raise TranslationError(
            f"`{name}` writes to an array that is a constant of the compiled function",
            "create that array inside the function, or pass it in as an argument",
        )
    trial = Trial(function, args, kwargs, fillings_for(name))
    outcome = trial.first_outcome()
    if isinstance(outcome, Exception):
        _fail(name, function, args, kwargs, trial, outcome)
    if purity.is_unchanging(type(outcome.result)):
        kind: Any = type(outcome.result)
        made = objects.stand_in_class(kind)(outcome.result, function, args, kwargs)
        if not trial.is_exact:  # construction errors must be raised at this line
            check = objects.flattened_call(lambda _: (), [made])
            run_on_host(f"{name} (an object)", *check, {}, (), raises=_RAISED_BY_DATA)
        return made
    if trial.staged and type(outcome.result) in (str, bytes):
        return Deferred.call(type(outcome.result), lambda a, k: function(*a, **k), args, kwargs)

    written = [
        value
        for value, changed in zip(trial.staged, outcome.changed, strict=True)
        if isinstance(value, Array) and (changed or any(value is target for target in targets))
    ]
    pairs = list(zip(trial.staged, outcome.stand_ins, strict=True))
    passed_through = {id(real): value for value, real in pairs if any(value is w for w in written)}
    models = leaves(outcome.result)
    for model in models:
        if not (is_numeric(model) or model is None or trial.is_exact and _is_constant(model)):
            kind = f"array of {model.dtype}" if type(model) is np.ndarray else type(model).__name__
            raise TranslationError(
                f"the result of `{name}` ({kind}) cannot be held by a compiled function",
                "call it outside the compiled function, or work with numeric arrays",
            )

    computed = [k for k, x in enumerate(models) if x is not None and id(x) not in passed_through]
    if trial.is_exact and not written:
        constants = {id(model): _constant(model) for model in models}
        values = [constants[id(models[k])] for k in computed]
    else:
        sizes = _sizes(name, function, args, kwargs, trial, outcome)
        expected = [Expected(models[k], sizes[k]) for k in computed]
        flat = _returning(name, function, computed, models)
        chosen = _mask_of_writes(function, args, kwargs)
        values = run_on_host(
            title, flat, args, kwargs, expected, written, _RAISED_BY_DATA, chosen=chosen
        )
    for k, value in zip(computed, values, strict=True):
        _note_views(value, models[k], pairs)
    by_position = dict(zip(computed, values, strict=True))
    staged = iter([by_position.get(k, passed_through.get(id(x))) for k, x in enumerate(models)])
    return map_leaves(lambda _: next(staged), outcome.result)


def _targets(name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return the arguments that the function is documented to write."""
    named = dict(kwargs)
    if isinstance(function, np.ufunc):
        return leaves((args[function.nin :], named.get("out")))
    try:
        named |= inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        pass  # Either it has no signature, or the trial is about to raise the proper error.
    first = [*args, *named.values()][:1] if name in purity.WRITES_FIRST_ARGUMENT else []
    return leaves((first, named.get("out"), named.get("output")))


def _mask_of_writes(function: Any, args: Any, kwargs: Any) -> Callable[[], Array] | None:
    """For a call that writes only under a mask, return a function that gives the mask."""
    if isinstance(function, np.ufunc) and "where" in kwargs:
        mask = operand(kwargs["where"], bool).copy()
        return lambda: mask
    if function is np.place and len(args) > 1 and isinstance(args[0], Array):
        mask = operand(args[1], bool).copy()
        return lambda: mask.reshape(args[0].shape).copy()
    return None


def _is_constant(value: Any) -> bool:
    return isinstance(value, _IMMUTABLE)


def _constant(value: Any) -> Any:
    return in_order(operand(value), order_of(value)) if type(value) is np.ndarray else value


def _returning(
    name: str, function: Callable[..., Any], positions: Sequence[int], models: Sequence[Any]
) -> Callable[..., list[Any]]:
    """Wrap `function` to check its result types against the trial's and return chosen leaves."""
    expected, compiled, location = _types(models), _described(models), user_location()

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        result = function(*args, **kwargs)
        values = [result] if type(result) is np.ndarray else leaves(result)
        if _types(values) != expected:
            raise TranslationError(
                f"the type of the result of `{name}` depends on the data: it was compiled as "
                f"{compiled}, but is {_described(values)} on this call",
                "give it a complex array if the result may be complex, or call it outside the "
                "compiled function",
                location,
            )
        return [values[position] for position in positions]

    return run


def _types(values: Sequence[Any]) -> list[Any]:
    return [(x.ndim, x.dtype) if hasattr(x, "dtype") else type(x) for x in values]


def _described(values: Sequence[Any]) -> str:
    return ", ".join(
        f"{x.ndim}-d {x.dtype}" if isinstance(x, np.ndarray) else type(x).__name__ for x in values
    )


def _sizes(
    name: str, function: Any, args: Any, kwargs: Any, trial: Trial, outcome: Outcome
) -> list[list[Any]]:
    """Return the sizes of each leaf of a call's result, with None where the data may decide one."""
    models = leaves(outcome.result)
    unknown = [x for x, known in zip(trial.staged, trial.known, strict=True) if known is None]
    if trial.is_exact or isinstance(function, np.ufunc) or name == "ufunc.outer":
        regular = [True] * len(models)
    elif name in purity.SIZED_BY_OPTIONS and args:
        regular = [all(x is args[0] or x.dtype.kind in "fc" for x in unknown)] * len(models)
    else:
        has_open_option = "subset_by_value" in kwargs or any(
            value.ndim == 0 and value.dtype.kind in "biu" for value in unknown
        )
        regular = [
            not has_open_option and purity.is_sized_by_shapes(name, k) for k in range(len(models))
        ]
    found = trial.result_sizes(outcome) if any(regular) else []
    return [found[k] if regular[k] else [None] * np.ndim(x) for k, x in enumerate(models)]


def _note_views(value: Any, model: Any, pairs: Sequence[tuple[Any, Any]]) -> None:
    """Mark a result as a possible alias of each argument that NumPy's result is a view of.

    The staged result is a copy, which is correct only until one of the two is written.
    """
    if not isinstance(value, Array):
        return
    value.writeable = model.flags.writeable
    for argument, stand_in in pairs:
        if not isinstance(argument, Scalar) and np.may_share_memory(model, stand_in):
            value.storage.may_alias(argument.storage)
            value.writeable = value.writeable and argument.writeable


def _fail(
    name: str, function: Any, args: Any, kwargs: Any, trial: Trial, error: Exception
) -> NoReturn:
    """Raise the error of the trial runs, after checking that the real arguments raise it too."""
    is_about_types = isinstance(error, TypeError) and trial.has_real_sizes
    if trial.is_exact or is_about_types or isinstance(error, np.exceptions.AxisError):
        raise error
    kind, text, location = type(error), str(error), user_location()

    def confirm(*real_args: Any, **real_kwargs: Any) -> tuple[()]:
        try:
            function(*real_args, **real_kwargs)
        except kind:
            return ()
        raise TranslationError(
            f"the result type of `{name}` is unknown, since on trial values it raised: {text}",
            "wrap the call in `tostatic.py_func`, which declares the result",
            location,
        )

    run_on_host(name, confirm, args, kwargs, (), raises=())
    raise error
