"""`no_grad`, `grad` and `value_and_grad`. They are translated with the code that uses them."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.runtime.staging.gradient_mode import Recording
from tostatic.translator.callables import shown_names
from tostatic.translator.jit.standalone_grad import Standalone
from tostatic.translator.operators.differentiation import (
    Differentiation,
    is_tracing,
    one_option_at_a_time,
    require_floats,
)


def no_grad() -> Recording:
    """Turn off gradient recording on this thread, as a context manager or a decorator."""
    return Recording(False, _without_gradients)


def _without_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def unrecorded(*args: Any, **kwargs: Any) -> Any:
        with no_grad():
            return function(*args, **kwargs)

    return unrecorded


def copied_tree(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Copies nested lists, tuples, dicts and dataclasses, with `change` applied to each leaf.

    If control flow has merged several such trees into one value, each is copied on its own path.
    """
    return one_option_at_a_time(lambda option: _copied_option(option, change), value=tree)


def _copied_option(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        copy = {key: copied_tree(item, change) for key, item in tree.items()}
        return OrderedDict(copy) if isinstance(tree, OrderedDict) else copy
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        record = object.__new__(type(tree))
        for field in dataclasses.fields(tree):
            object.__setattr__(record, field.name, copied_tree(getattr(tree, field.name), change))
        return record
    if isinstance(tree, list):
        return [copied_tree(item, change) for item in tree]
    if isinstance(tree, tuple):
        items = [copied_tree(item, change) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return None if tree is None else change(tree)


def positions_in(argnums: Any, name: str = "argnums") -> tuple[int, ...]:
    """The positions that an `argnums` option gives, as a tuple."""
    positions = tuple(argnums) if isinstance(argnums, (list, tuple)) else (argnums,)
    for position in positions:
        if type(position) is not int or position < 0 or positions.count(position) > 1:
            raise ValueError(f"{name} is a position, or a tuple of distinct ones, not {argnums!r}")
    return positions


def named_after(made: Callable[..., Any], transform: str, fn: Any) -> Callable[..., Any]:
    """`made`, with a name such as `<grad of loss>` and `fn`'s parameter names, for reports."""
    if not is_tracing():
        made.__qualname__ = f"<{transform} of {getattr(fn, '__qualname__', type(fn).__name__)}>"
        made._shown_names = shown_names(fn)  # type: ignore[attr-defined]
    return made


def _differentiated(
    fn: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    """Implements `grad` and, with `with_value`, `value_and_grad`.

    The function that it returns works on a trace. Called from plain Python, that compiles itself.
    """
    if not callable(fn):
        raise TypeError(
            f"a gradient is taken of a function, not of a {type(fn).__name__}: "
            "for a Tensor, call its `backward`"
        )
    positions, is_single = positions_in(argnums), not isinstance(argnums, (list, tuple))
    standalone = None if is_tracing() else Standalone(fn)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return (standalone or Standalone(fn)).run(differentiated, args, kwargs)
        arguments = list(args)
        for position in positions:
            if position >= len(args):
                raise TypeError(f"argnums has {position}, but {len(args)} arguments are positional")
        copies = [copied_tree(args[each], require_floats) for each in positions]
        differentiation = Differentiation(trees=copies)
        for position, watched in zip(positions, differentiation.begin(), strict=True):
            arguments[position] = watched
        with Recording(True):
            value = fn(*arguments, **kwargs)
        differentiation.end()
        trees = differentiation.gradients(value[0] if has_aux else value)
        value = differentiation.result(value=value)
        gradient = trees[0] if is_single else tuple(trees)
        if with_value:
            return value, gradient
        return (gradient, value[1]) if has_aux else gradient

    return named_after(differentiated, "value_and_grad" if with_value else "grad", fn)


def grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `fn`, which returns one real number.

    argnums
        The position of the argument to differentiate by, or a tuple of them. Each is a float, an
        array or a Tensor, or lists, tuples, dicts and dataclasses of those. Its gradient has the
        same form.
    has_aux
        If True, `fn` returns `(number, anything)`, and the result is `(gradient, anything)`.
    """
    return _differentiated(fn, argnums, has_aux, with_value=False)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(what fn returns, gradient)`."""
    return _differentiated(fn, argnums, has_aux, with_value=True)
