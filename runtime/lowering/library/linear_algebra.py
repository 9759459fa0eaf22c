"""Recipes for `numpy.linalg`, as calls of the loops by which NumPy itself reaches its LAPACK.

SciPy's LAPACK is another build, with threads of its own, and may choose other signs for vectors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.index import Index, Shape, at_least, maximum, minimum, product
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64

from .ufunc_loops import ALWAYS_SHARED, NEVER_SHARED, run_loop
from .writer import CallWriter, Strided, expect, flag

_COMPLEX128 = np.dtype(np.complex128)
_ZERO = ir.Constant.of(0, FLOAT64)
_CALL_WORK, _WORK_PER_CUBE = 2000, 10
_MOST_ITEMS_SHARED = 32 * 32
"""The size of the largest matrices whose stack our threads share. Beyond it, BLAS uses its own."""


def _matrices(call: CallWriter, a: Any) -> tuple[Strided, Shape, Index, Index]:
    """The argument, with its batch and its numbers of rows and columns, which are not 0."""
    array = call.array(a)
    expect(array.ndim >= 2 and array.dtype != np.float16)
    *batch, rows, columns = array.shape
    call.require_at_least(rows, 1)
    call.require_at_least(columns, 1)
    return array, tuple(batch), rows, columns


def _wide(*arrays: Strided) -> ir.DType:
    """The dtype in which NumPy computes, whatever that of the result."""
    expect(all(array.dtype != np.float16 for array in arrays))
    return _COMPLEX128 if any(array.dtype.kind == "c" for array in arrays) else FLOAT64


def _run(
    call: CallWriter, name: str, form: str, inputs: Sequence[Strided], outputs: Sequence[Strided]
) -> None:
    """Runs the loop `name` of NumPy's linear algebra.

    `form` gives the loop's types, with T for the dtype that `_wide` chooses, and then its core
    dimensions.
    """
    types, core = form.replace("T", _wide(*inputs).char).split()
    loop = ir.Entry("loop", "numpy.linalg._umath_linalg", name, types, core)
    shape = inputs[0].shape
    items = product(shape[-2:])
    work = product(shape[:-2]) * (_CALL_WORK + _WORK_PER_CUBE * items * shape[-1])
    is_small = at_least(_MOST_ITEMS_SHARED, items)
    run_loop(call, loop, inputs, outputs, work, ALWAYS_SHARED if is_small else NEVER_SHARED)


def _solve(call: CallWriter, /, a: Any, b: Any) -> None:
    (matrices, batch, order, _), sides = _matrices(call, a), call.array(b)
    expect(sides.ndim)
    if sides.ndim == 1:
        result = call.result((*batch, order))
        return _run(call, "solve1", "TT->T (m,m),(m)->(m)", [matrices, sides], [result])
    call.require_at_least(sides.shape[-1], 1)
    result = call.result((*max(batch, sides.shape[:-2], key=len), *sides.shape[-2:]))
    return _run(call, "solve", "TT->T (m,m),(m,n)->(m,n)", [matrices, sides], [result])


def _square(name: str, call: CallWriter, /, a: Any) -> None:
    matrices = _matrices(call, a)[0]
    _run(call, name, "T->T (m,m)->(m,m)", [matrices], [call.result(matrices.shape)])


def _cholesky(call: CallWriter, a: Any, /, *, upper: Any = False) -> None:
    _square("cholesky_up" if flag(upper) else "cholesky_lo", call, a)


def _det(call: CallWriter, /, a: Any) -> None:
    matrices, batch, _, _ = _matrices(call, a)
    _run(call, "det", "T->T (m,m)->()", [matrices], [call.result(batch)])


def _slogdet(call: CallWriter, /, a: Any) -> None:
    matrices, batch, _, _ = _matrices(call, a)
    results = [call.result(batch), call.result(batch)]
    _run(call, "slogdet", "T->Td (m,m)->(),()", [matrices], results)


def _hermitian(name: str, call: CallWriter, /, a: Any, UPLO: Any = "L") -> None:
    matrices, batch, order, _ = _matrices(call, a)
    expect(UPLO in ("L", "l", "U", "u"))
    results, form = [call.result((*batch, order))], "T->d (m,m)->(m)"
    if name == "eigh":
        results, form = [*results, call.result(matrices.shape)], "T->dT (m,m)->(m),(m,m)"
    _run(call, f"{name}_{'lo' if UPLO in 'Ll' else 'up'}", form, [matrices], results)


def _general(name: str, call: CallWriter, /, a: Any) -> None:
    """`eig` or `eigvals`. Before NumPy 2.5, the op may first say whether the values are real."""
    matrices, batch, order, _ = _matrices(call, a)
    expect(not batch and matrices.dtype == _wide(matrices))
    call.require_finite(matrices)
    is_real = call.result(()) if call.next_dtype == BOOL else None
    expect(call.next_dtype == _COMPLEX128)
    results, form = [call.result((order,))], "T->D (m,m)->(m)"
    if name == "eig":
        results, form = [*results, call.result(matrices.shape)], "T->DD (m,m)->(m),(m,m)"
    _run(call, name, form, [matrices], results)
    if is_real is not None:
        so_far = call.variable(ir.Constant.of(True, BOOL))
        with call.loop(order) as i:
            part = call.apply("imag", call.item(results[0], [i]))
            is_zero = call.apply("equal", part, _ZERO)
            call.assign(so_far, call.apply("logical_and", so_far, is_zero))
        call.fill(is_real, lambda _: call.snapshot(so_far))


def _svd(
    call: CallWriter,
    /,
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    hermitian: Any = False,
) -> None:
    matrices, batch, m, n = _matrices(call, a)
    expect(not flag(hermitian))
    p, is_full = minimum(m, n), flag(full_matrices)
    if not flag(compute_uv):
        return _run(call, "svd", "T->d (m,n)->(p)", [matrices], [call.result((*batch, p))])
    shapes = [(m, m), (p,), (n, n)] if is_full else [(m, p), (p,), (p, n)]
    results = [call.result((*batch, *shape)) for shape in shapes]
    if is_full:
        return _run(call, "svd_f", "T->TdT (m,n)->(m,m),(p),(n,n)", [matrices], results)
    return _run(call, "svd_s", "T->TdT (m,n)->(m,p),(p),(p,n)", [matrices], results)


def _qr(call: CallWriter, /, a: Any, mode: Any = "reduced") -> None:
    matrices, batch, m, n = _matrices(call, a)
    expect(mode in ("reduced", "r"))
    p, wide = minimum(m, n), _wide(matrices)
    packed, scales = (
        call.copy(matrices, call.new(wide, matrices.shape)),
        call.new(wide, (*batch, p)),
    )
    _run(call, "qr_r_raw", "T->T (m,n)->(p)", [packed], [scales])  # it overwrites `packed`
    if mode == "reduced":
        q = call.result((*batch, m, p))
        _run(call, "qr_reduced", "TT->T (m,n),(k)->(m,k)", [packed, scales], [q])

    def upper(position: Sequence[Index]) -> ir.Operand:
        is_kept = call.apply("less_equal", *map(call.index, position[-2:]))
        return call.apply("where", is_kept, call.item(packed, position), ir.Constant.of(0, wide))

    call.fill(call.result((*batch, p, n)), upper)


def _lstsq(call: CallWriter, /, a: Any, b: Any, rcond: Any = None) -> None:
    (matrix, batch, m, n), sides = _matrices(call, a), call.array(b)
    expect(not batch and sides.ndim in (1, 2))
    count = sides.as_columns().shape[1]
    call.require_at_least(count, 1)
    if rcond is None:
        epsilon = ir.Constant.of(np.finfo(FLOAT64).eps, FLOAT64)
        largest = call.cast(call.index(maximum(m, n)), FLOAT64)
        cutoff = Strided(call.apply("multiply", epsilon, largest))
    else:
        cutoff = call.array(rcond)
        expect(not cutoff.ndim and cutoff.dtype.kind in "if")
    solution = call.result((n, *sides.shape[1:])).as_columns()
    residuals, rank = call.new(FLOAT64, (count,)), call.new(np.dtype(np.intc), ())
    values = call.new(FLOAT64, (minimum(m, n),))
    form = "TTd->Tdid (m,n),(m,nrhs),()->(n,nrhs),(nrhs),(),(p)"
    inputs = [call.converted(x, _wide(matrix, sides)) for x in (matrix, sides.as_columns())]
    for array in inputs:  # LAPACK prints a complaint, which must not appear twice
        call.require_finite(array)
    inputs.append(call.converted(cutoff, FLOAT64))
    _run(call, "lstsq", form, inputs, [solution, residuals, rank, values])
    is_full = call.apply("equal", call.cast(call.item(rank), INT64), call.index(n))
    is_tall = call.apply("greater", call.index(m), call.index(n))
    has_residuals = call.apply("logical_and", is_full, is_tall)
    kept = call.apply("where", has_residuals, call.index(count), call.index(0))
    kept.lower = 0
    call.copy(residuals, call.result((kept,)))
    call.copy(rank, call.result(()))
    call.copy(values, call.result(values.shape))


def _singular_values(call: CallWriter, a: Any) -> Strided:
    """The singular values of one finite matrix in double precision, from the largest down."""
    matrix, batch, m, n = _matrices(call, a)
    expect(not batch and matrix.dtype == _wide(matrix))
    call.require_finite(matrix)
    values = call.new(FLOAT64, (minimum(m, n),))
    _run(call, "svd", "T->d (m,n)->(p)", [matrix], [values])
    return values


def _norm(call: CallWriter, /, x: Any, ord: Any = None) -> None:
    expect(type(ord) is int and ord == 2)
    values = _singular_values(call, x)
    call.fill(call.result(()), lambda _: call.item(values, [0]))


def _cond(call: CallWriter, /, x: Any, p: Any = None) -> None:
    expect(p is None or type(p) is int and p == 2)
    values = _singular_values(call, x)
    largest, least = (call.item(values, [k]) for k in (0, values.shape[0] - 1))
    call.require(call.apply("greater", least, _ZERO))
    call.fill(call.result(()), lambda _: call.apply("divide", largest, least))


def thin_svd(call: CallWriter, matrix: Strided) -> list[Strided]:
    """The three factors of one real matrix, in new arrays."""
    (m, n), p = matrix.shape, minimum(*matrix.shape)
    factors = [call.new(FLOAT64, shape) for shape in ((m, p), (p,), (p, n))]
    _run(call, "svd_s", "T->TdT (m,n)->(m,p),(p),(p,n)", [matrix], factors)
    return factors


def multiply(call: CallWriter, left: Strided, right: Strided, result: Strided) -> None:
    """Multiplies two real matrices with the roundings of NumPy's BLAS."""
    loop = ir.Entry("loop", "numpy", "matmul", "dd->d", "(n?,k),(k,m?)->(n?,m?)")
    run_loop(
        call, loop, [left, right], [result], product(left.shape) * right.shape[1], NEVER_SHARED
    )


def _pinv(call: CallWriter, /, a: Any, rcond: Any = None) -> None:
    matrix, batch, m, n = _matrices(call, a)
    cutoff = call.array(1e-15 if rcond is None else rcond)
    expect(not batch and matrix.dtype == FLOAT64 and cutoff.dtype == FLOAT64 and not cutoff.ndim)
    u, values, vt = thin_svd(call, matrix)
    bound = call.apply("multiply", call.item(cutoff), call.item(values, [0]))

    def inverted(position: Sequence[Index]) -> ir.Operand:
        value = call.item(values, position)
        is_large = call.apply("greater", value, bound)
        return call.apply("where", is_large, call.apply("reciprocal", value), _ZERO)

    def scaled(position: Sequence[Index]) -> ir.Operand:
        return call.apply("multiply", call.item(values, position[1:]), call.item(u, position))

    call.fill(values, inverted)
    call.fill(u, scaled)
    multiply(call, vt.transposed((1, 0)), u.transposed((1, 0)), call.result((n, m)))


_BY_SHORT_NAME: dict[str, Callable[..., None]] = {
    "solve": _solve,
    "inv": functools.partial(_square, "inv"),
    "cholesky": _cholesky,
    "det": _det,
    "slogdet": _slogdet,
    "eigh": functools.partial(_hermitian, "eigh"),
    "eigvalsh": functools.partial(_hermitian, "eigvalsh"),
    "eig": functools.partial(_general, "eig"),
    "eigvals": functools.partial(_general, "eigvals"),
    "svd": _svd,
    "svdvals": lambda call, x, /: _svd(call, x, compute_uv=False),
    "qr": _qr,
    "lstsq": _lstsq,
    "norm": _norm,
    "cond": _cond,
    "pinv": _pinv,
}
RECIPES = {f"numpy.linalg.{name}": recipe for name, recipe in _BY_SHORT_NAME.items()}
