"""The function transforms other than `grad`. They are translated with the code that uses them.

Each needs a trace. Called from plain Python, it compiles itself for the `reference` back end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tostatic._autograd import copied_tree, named_after, positions_in
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.jit.standalone_grad import run_alone
from tostatic.translator.operators import transforms
from tostatic.translator.operators.differentiation import is_tracing

Function = Callable[..., Any]


def _copied(tree: Any) -> Any:
    return copied_tree(tree, lambda leaf: leaf)


def _recorded_tensors(tree: Any) -> list[Tensor]:
    """The Tensors among the arguments of an eager call, if the tape is recording."""
    leaves: list[Any] = []
    copied_tree(tree, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and mode.recording]


def _require_function(fun: Any, name: str) -> None:
    if not callable(fun):
        raise TypeError(f"`{name}` takes a function, not a {type(fun).__name__}")


def _result(value: Any, has_aux: bool) -> Any:
    """Copies the containers of a function's result, other than its auxiliary part."""
    if has_aux and isinstance(value, (tuple, list)) and len(value) == 2:
        return _copied(value[0]), value[1]
    return _copied(value)


def jvp(fun: Function, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), its derivative along tangents)`, by forward mode.

    `primals` and `tangents` are tuples with an item for each argument, in matching forms. With
    `has_aux`, `fun` returns `(result, anything)`, and that is a third item of the answer.
    """
    _require_function(fun, "jvp")
    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        raise TypeError("`jvp` takes its primals and tangents as tuples, such as `(x,)`")
    if not is_tracing():
        return run_alone(jvp, fun, primals, tangents, has_aux)  # type: ignore[no-any-return]
    value, tangent, aux = transforms.jvp(
        function=lambda args: _result(fun(*args), has_aux),
        primals=_copied(primals),
        tangents=_copied(tangents),
        has_aux=has_aux,
    )
    return (value, tangent, aux) if has_aux else (value, tangent)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, by reverse mode. `has_aux` is as for `jvp`.

    `pullback(cotangent)` takes a value like the result, and gives a tuple with a cotangent for each
    primal. It keeps the values that it needs, so it does not run `fun` again.
    """
    _require_function(fun, "vjp")
    if is_tracing():
        value, transpose, residuals, aux = _linearized(fun, has_aux, *primals)
    else:
        value, transpose, residuals, aux = run_alone(_linearized, fun, has_aux, *primals)
    pullback = functools.partial(_pull_back, fun, transpose, residuals)
    return (value, pullback, aux) if has_aux else (value, pullback)


def _linearized(fun: Function, has_aux: bool, /, *primals: Any) -> Any:
    """Traces `fun` for `vjp`. Gives its value, its reverse function, the residuals and `aux`."""
    return transforms.vjp(
        function=lambda args: _result(fun(*args), has_aux),
        primals=_copied(primals),
        has_aux=has_aux,
    )


def _pull_back(fun: Function, transpose: Function, residuals: Any, cotangent: Any) -> Any:
    if not is_tracing():
        return run_alone(_pull_back, fun, transpose, residuals, cotangent)
    return transforms.pull_back(
        transpose=transpose, residuals=residuals, cotangent=_copied(cotangent)
    )


def jacobian(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The function that gives the Jacobian of `fun`. `argnums` and `has_aux` are as for `grad`.

    For each array of the result and each of the argument, it has an array with the axes of both.
    It uses forward mode, unless the result has fewer elements than the argument.
    """
    _require_function(fun, "jacobian")
    positions, is_single = positions_in(argnums), not isinstance(argnums, (list, tuple))

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        return _jacobian(fun, positions, is_single, has_aux, *args, **kwargs)

    return named_after(differentiated, "jacobian", fun)


def _jacobian(
    fun: Function, positions: Any, is_single: bool, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    """Computes the Jacobian of one call, with respect to the arguments at `positions`."""
    if not is_tracing():
        return run_alone(_jacobian, fun, positions, is_single, has_aux, *args, **kwargs)
    for position in positions:
        if position >= len(args):
            raise TypeError(f"argnums has {position}, but {len(args)} arguments are positional")

    def call(primals: Any) -> Any:
        arguments = list(args)
        for position, primal in zip(positions, (primals,) if is_single else primals, strict=True):
            arguments[position] = primal
        return _result(fun(*arguments, **kwargs), has_aux)

    chosen = tuple([_copied(args[position]) for position in positions])
    found, aux = transforms.jacobian(
        function=call, primals=chosen[0] if is_single else chosen, has_aux=has_aux
    )
    return (found, aux) if has_aux else found


def hessian(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The function that gives the second derivatives of `fun`: the Jacobian of its Jacobian."""
    _require_function(fun, "hessian")
    positions, is_single = positions_in(argnums), not isinstance(argnums, (list, tuple))

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        return _hessian(fun, positions, is_single, has_aux, *args, **kwargs)

    return named_after(differentiated, "hessian", fun)


def _hessian(
    fun: Function, positions: Any, is_single: bool, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    if not is_tracing():
        return run_alone(_hessian, fun, positions, is_single, has_aux, *args, **kwargs)
    first = functools.partial(_jacobian, fun, positions, is_single, has_aux)
    return _jacobian(first, positions, is_single, has_aux, *args, **kwargs)


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """The function that calls `fun` on each item of a batch, and stacks the results.

    in_axes
        The axis along which the items of every argument lie, or a tuple with an entry for each
        positional argument. None passes an argument whole, and a container gives each of its
        parts an entry. Keyword arguments are mapped along their first axis.
    out_axes
        The axis of each result that gets the items, in the same forms.
    """
    _require_function(fun, "vmap")
    if not (in_axes is None or isinstance(in_axes, (int, tuple, list))):
        raise TypeError(f"`in_axes` is an int, None or a tuple, not a {type(in_axes).__name__}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return _vmap(fun, in_axes, out_axes, *args, **kwargs)

    return named_after(mapped, "vmap", fun)


def _vmap(fun: Function, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs one call of a function that `vmap` returned."""
    if not is_tracing():
        return run_alone(_vmap, fun, in_axes, out_axes, *args, **kwargs)
    axes = in_axes if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
    if len(axes) != len(args):
        raise ValueError(f"`in_axes` has {len(axes)} entries, for {len(args)} positional arguments")
    given = [x if axis is None else _copied(x) for x, axis in zip(args, axes, strict=True)]
    return transforms.vmap(
        function=lambda items: _copied(fun(*items[:-1], **items[-1])),
        args=(*given, _copied(kwargs)),
        in_axes=(*_copied(axes), 0),
        out_axes=_copied(out_axes),
    )


def stop_gradient(x: Any) -> Any:
    """A copy of `x` that every derivative treats as a constant. `x` may be a container."""
    return copied_tree(x, transforms.stopped)


def custom_vjp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> Any:
    """`fun`, with a method `defvjp(fwd, bwd)` that replaces its reverse rule.

    `fwd(*args)` returns `(result, residuals)`. `bwd(*fixed, residuals, cotangent)` returns a tuple
    with a cotangent, or None, for each argument other than the `fixed` ones at `nondiff_argnums`.
    """
    _require_function(fun, "custom_vjp")
    fixed = positions_in(tuple(nondiff_argnums), "nondiff_argnums")
    rule: Any = None

    def defvjp(fwd: Function, bwd: Function) -> None:
        nonlocal rule
        _require_function(fwd, "defvjp")
        _require_function(bwd, "defvjp")
        rule = fwd, bwd

    @functools.wraps(fun, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        if rule is None:
            raise AttributeError("this `custom_vjp` function has no rule yet: call its `defvjp`")
        args = transforms.positional_arguments(function=fun, args=args, kwargs=kwargs)
        if is_tracing():
            return _with_rule(fun, rule, fixed, *args)
        if all(tensor.stop_gradient for tensor in _recorded_tensors(args)):
            return fun(*args)
        return run_alone(_with_rule, fun, rule, fixed, *args)

    with_rule.defvjp = defvjp  # type: ignore[attr-defined]
    return with_rule


def _with_rule(fun: Function, rule: Any, fixed: Any, /, *args: Any) -> Any:
    """Traces a `custom_vjp` call: by its rule if it may be differentiated, or else as `fun`."""
    fwd, bwd = rule

    def forward(given: Any) -> Any:
        pair = fwd(*given)
        if not (isinstance(pair, (tuple, list)) and len(pair) == 2):
            raise TypeError(
                "the forward half of a `custom_vjp` rule must return (result, residuals)"
            )
        return _copied(pair[0]), pair[1]

    copies = tuple([x if position in fixed else _copied(x) for position, x in enumerate(args)])
    call = transforms.CustomCall(function=fun, args=copies, nondiff_argnums=fixed)
    if not call.needs_rule():
        return fun(*args)
    return call.run(forward=forward, backward=lambda given: _copied(bwd(*given)))


def checkpoint(fun: Function, *, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, with its intermediate values recomputed in the backward pass to save memory.

    `static_argnums` is accepted as in JAX. It is not needed, since any argument may steer a branch.
    """
    _require_function(fun, "checkpoint")

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return _checkpointed(fun, *args, **kwargs)
        if _recorded_tensors((args, kwargs)):  # the weights may have gradients, if these have none
            return run_alone(_checkpointed, fun, *args, **kwargs)
        return fun(*args, **kwargs)

    return checkpointed


def _checkpointed(fun: Function, /, *args: Any, **kwargs: Any) -> Any:
    return transforms.call_checkpointed(function=fun, args=args, kwargs=kwargs)
