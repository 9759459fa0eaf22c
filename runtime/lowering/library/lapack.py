"""Recipes for the factorisations and solvers of `scipy.linalg`, through `cython_lapack`.

Each makes the call that SciPy's function makes, in double precision.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.ir.program import FLOAT64

from .writer import CallWriter, Strided, expect, flag

_PREFIXES = {np.dtype(np.float64): "d", np.dtype(np.complex128): "z"}
_INT, _CHARACTER = np.dtype(np.intc), np.dtype(np.uint8)
_FORTRAN = (1, 0)
_LARGEST_SMALL, _WORKSPACE = 32, 2**13
"""The largest order of a small matrix, and the items of workspace that are enough for one."""
_LEAST_INVERSE_CONDITION = 1e-8


def _run(call: CallWriter, name: str, work: Index, *arguments: str | Index | Strided) -> None:
    """Calls a routine in the dtype of the first array, whose sizes are given as indices."""
    arrays = [x for x in arguments if isinstance(x, Strided) and x.ndim]
    entry = ir.Entry("capsule", "scipy.linalg.cython_lapack", _PREFIXES[arrays[0].dtype] + name)
    operands: list[ir.Operand | ir.Buffer | ir.Entry] = [entry]
    for argument in arguments:
        if isinstance(argument, str):
            operands.append(ir.Constant.of(ord(argument), _CHARACTER))
        elif isinstance(argument, Strided):
            operands.append(argument.source)
        else:
            call.require_at_least(np.iinfo(_INT).max, argument)
            operands.append(call.cast(call.index(argument), _INT))
    written = [x for x in arrays if x.buffer in call.own_buffers]
    call.routine("run_lapack", operands, [work, len(arguments)], written)


def _matrix(call: CallWriter, a: Any) -> tuple[Strided, Index]:
    """A square matrix that is not empty, and its order."""
    matrix = call.array(a)
    expect(matrix.ndim == 2)
    call.require_equal(matrix.shape[:1], matrix.shape[1:])
    call.require_at_least(matrix.shape[0], 1)
    return matrix, matrix.shape[0]


def _is_fortran(array: Strided) -> bool:
    return array.transposed(range(array.ndim)[::-1]).is_contiguous


def _operand(call: CallWriter, matrix: Strided, dtype: ir.DType) -> Strided:
    """A matrix that LAPACK only reads, with its columns contiguous. It must be finite."""
    if matrix.dtype != dtype or not _is_fortran(matrix):
        expect(np.can_cast(matrix.dtype, dtype))
        matrix = call.copy(matrix, call.new(dtype, matrix.shape, _FORTRAN))
    call.require_finite(matrix)
    return matrix


def _overwritten(call: CallWriter, array: Strided) -> Strided:
    """The op's next result, as a copy of `array` for LAPACK to overwrite. It must be finite."""
    result = call.result(array.shape)
    expect(result.dtype in _PREFIXES and _is_fortran(result))
    call.require_finite(call.copy(array, result))
    return result


def _sides(call: CallWriter, b: Any, order: Index) -> tuple[Strided, Index]:
    """The right-hand sides, which LAPACK turns into the op's result, and their number."""
    sides = call.array(b)
    expect(sides.ndim in (1, 2))
    rows, count = sides.as_columns().shape
    call.require_equal((rows,), (order,))
    call.require_at_least(count, 1)
    result = solution = call.result(sides.shape)
    expect(result.dtype in _PREFIXES)
    if not _is_fortran(result):
        solution = call.new(result.dtype, sides.shape, _FORTRAN)
        call.last_steps.append(lambda: call.copy(solution, result))
    call.require_finite(call.copy(sides, solution))
    return solution, count


def _triangle(is_lower: bool) -> str:
    return "L" if is_lower else "U"


def _solve_triangular(
    call: CallWriter,
    /,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> None:
    (matrix, n), is_lower = _matrix(call, a), flag(lower)
    expect(type(trans) in (int, str) and trans in (0, 1, 2, "N", "T", "C"))
    how = trans if isinstance(trans, str) else "NTC"[trans]
    x, count = _sides(call, b, n)
    if not _is_fortran(matrix) and how != "C":
        matrix, is_lower, how = matrix.transposed(_FORTRAN), not is_lower, "NT"[how == "N"]
    options = _triangle(is_lower), how, "NU"[flag(unit_diagonal)]
    _run(call, "trtrs", n * n * count, *options, n, count, _operand(call, matrix, x.dtype), n, x, n)


def _factor(call: CallWriter, a: Any, lower: Any, always_cleans: bool) -> None:
    """The Cholesky factor. SciPy 1.18 makes it in C order, and always zeroes the other triangle."""
    matrix, n = _matrix(call, a)
    factor = call.result(matrix.shape)
    expect(factor.dtype in _PREFIXES)
    call.require_finite(call.copy(matrix, factor))
    is_by_rows = not _is_fortran(factor)
    columns = factor.transposed(_FORTRAN) if is_by_rows else factor
    _run(call, "potrf", n * n * n, _triangle(flag(lower) != is_by_rows), n, columns, n)

    def cleaned(position: Sequence[Index]) -> ir.Operand:
        is_kept = call.apply("greater_equal" if lower else "less_equal", *map(call.index, position))
        zero = ir.Constant.of(0, factor.dtype)
        return call.apply("where", is_kept, call.item(factor, position), zero)

    if always_cleans or is_by_rows:
        call.fill(factor, cleaned)


def _cholesky(call: CallWriter, /, a: Any, lower: Any = False, *, check_finite: Any = True) -> None:
    _factor(call, a, lower, always_cleans=True)


def _cho_factor(
    call: CallWriter, /, a: Any, lower: Any = False, *, check_finite: Any = True
) -> None:
    _factor(call, a, lower, always_cleans=False)
    call.copy(call.array(lower), call.result(()))


def _cho_solve(call: CallWriter, /, c_and_lower: Any, b: Any, *, check_finite: Any = True) -> None:
    expect(type(c_and_lower) in (list, tuple) and len(c_and_lower) == 2)
    (matrix, n), lower = _matrix(call, c_and_lower[0]), call.array(c_and_lower[1])
    expect(not lower.ndim and lower.dtype.kind == "b")
    letters = (ir.Constant.of(ord(letter), _CHARACTER) for letter in "LU")
    triangle = Strided(call.apply("where", call.item(lower), *letters))
    x, count = _sides(call, b, n)
    _run(call, "potrs", n * n * count, triangle, n, count, _operand(call, matrix, x.dtype), n, x, n)


def _shifted(call: CallWriter, pivots: Strided, offset: int, target: Strided) -> Strided:
    """Copies pivots to `target`, plus `offset`, since LAPACK counts from 1 and SciPy from 0."""
    step = ir.Constant.of(offset, pivots.dtype)
    call.fill(target, lambda position: call.apply("add", call.item(pivots, position), step))
    return target


def _lu_factor(call: CallWriter, /, a: Any, *, check_finite: Any = True) -> None:
    matrix, n = _matrix(call, a)
    factors, pivots = _overwritten(call, matrix), call.result((n,))
    expect(pivots.dtype == _INT)
    _run(call, "getrf", n * n * n, n, n, factors, n, pivots)
    _shifted(call, pivots, -1, pivots)


def _lu_solve(
    call: CallWriter, /, lu_and_piv: Any, b: Any, trans: Any = 0, *, check_finite: Any = True
) -> None:
    expect(type(lu_and_piv) in (list, tuple) and len(lu_and_piv) == 2)
    expect(type(trans) is int and trans in (0, 1, 2))
    (matrix, n), given = _matrix(call, lu_and_piv[0]), call.array(lu_and_piv[1])
    expect(given.dtype == _INT)
    call.require_equal(given.shape, (n,))
    x, count = _sides(call, b, n)
    factors, pivots = (
        _operand(call, matrix, x.dtype),
        _shifted(call, given, 1, call.new(_INT, (n,))),
    )
    _run(call, "getrs", n * n * count, "NTC"[trans], n, count, factors, n, pivots, x, n)


def _solve_banded(
    call: CallWriter, /, l_and_u: Any, ab: Any, b: Any, *, check_finite: Any = True
) -> None:
    expect(type(l_and_u) in (list, tuple) and [*map(type, l_and_u)] == [int, int])
    (below, above), bands = l_and_u, call.array(ab)
    expect(bands.ndim == 2 and below >= 0 and above >= 0)
    call.require_equal(bands.shape[:1], (below + above + 1,))
    n = bands.shape[1]
    call.require_at_least(n, 2)
    x, count = _sides(call, b, n)
    expect(bands.dtype == x.dtype)
    call.require_finite(bands)
    work = 20 * n * (below + above + 1) * (count + below)
    if below == above == 1:

        def diagonal(row: int, first: int, length: Index) -> Strided:
            items = call.new(x.dtype, (length,))
            call.fill(items, lambda position: call.item(bands, (row, first + position[0])))
            return items

        diagonals = diagonal(2, 0, n - 1), diagonal(1, 0, n), diagonal(0, 1, n - 1)
        return _run(call, "gtsv", work, n, count, *diagonals, x, n)

    def padded(position: Sequence[Index]) -> ir.Operand:
        row, column = position
        item = call.item(bands, (maximum(row - below, 0), column))
        is_band = call.apply("greater_equal", call.index(row), call.index(below))
        return call.apply("where", is_band, item, ir.Constant.of(0, x.dtype))

    rows = 2 * below + above + 1
    room, pivots = call.new(x.dtype, (rows, n), _FORTRAN), call.new(_INT, (n,))
    call.fill(room, padded)
    return _run(call, "gbsv", work, n, below, above, count, room, rows, pivots, x, n)


def _small_copy(call: CallWriter, a: Any) -> tuple[Strided, Index, Index]:
    """A finite real matrix for LAPACK to overwrite, and its numbers of rows and columns."""
    matrix = call.array(a)
    expect(matrix.ndim == 2 and matrix.dtype == FLOAT64)
    for size in matrix.shape:
        call.require_at_least(size, 1)
        call.require_at_least(_LARGEST_SMALL, size)
    copy = call.copy(matrix, call.new(FLOAT64, matrix.shape, _FORTRAN))
    call.require_finite(copy)
    return copy, *matrix.shape  # type: ignore[return-value]


def _workspace(call: CallWriter) -> tuple[Strided, Strided]:
    return call.new(FLOAT64, (_WORKSPACE,)), call.new(_INT, (_WORKSPACE,))


def _solve(call: CallWriter, /, a: Any, b: Any, *, check_finite: Any = True) -> None:
    """The recipe for `solve` on a small matrix, by LU factorisation.

    SciPy may use a matrix's symmetry, which changes only the rounding. It warns of a badly
    conditioned matrix, so those are left to it.
    """
    matrix, n, columns = _small_copy(call, a)
    call.require_equal((n,), (columns,))
    x, count = _sides(call, b, n)
    expect(x.dtype == FLOAT64)
    norm = call.variable(ir.Constant.of(0, FLOAT64))  # no less than the 1-norm
    with call.loop(n * n) as k:
        size = call.apply("absolute", call.load(matrix.buffer, k))
        call.assign(norm, call.apply("add", norm, size))
    call.require(call.apply("isfinite", norm))
    pivots, inverse_condition = call.new(_INT, (n,)), call.new(FLOAT64, (1,))
    _run(call, "gesv", n * n * (n + count), n, count, matrix, n, pivots, x, n)
    rest = Strided(call.snapshot(norm)), inverse_condition, *_workspace(call)
    _run(call, "gecon", n * n, "1", n, matrix, n, *rest)
    least = ir.Constant.of(_LEAST_INVERSE_CONDITION, FLOAT64)
    call.require(call.apply("greater", call.item(inverse_condition, [0]), least))


def _eigh(
    call: CallWriter,
    /,
    a: Any,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    check_finite: Any = True,
) -> None:
    matrix, n, columns = _small_copy(call, a)
    call.require_equal((n,), (columns,))
    values, (reals, integers) = call.result((n,)), _workspace(call)
    vectors = call.new(FLOAT64, (n, n)) if flag(eigvals_only) else call.result((n, n))
    expect(eigvals_only or _is_fortran(vectors))
    zero = Strided(ir.Constant.of(0, FLOAT64))
    problem = "VN"[eigvals_only], "A", _triangle(flag(lower)), n, matrix, n, zero, zero, 1, n, zero
    results = call.new(_INT, (1,)), values, vectors, n, call.new(_INT, (2 * n,))
    _run(call, "syevr", 30 * n * n * n, *problem, *results, reals, _WORKSPACE, integers, _WORKSPACE)


def _svd(
    call: CallWriter,
    /,
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    *,
    check_finite: Any = True,
) -> None:
    matrix, m, n = _small_copy(call, a)
    p, (reals, integers) = minimum(m, n), _workspace(call)
    left, right = (m, n) if flag(full_matrices) else (p, p)
    if flag(compute_uv):
        u, values, vt = (call.result(shape) for shape in ((m, left), (p,), (right, n)))
    else:
        u, values, vt = reals, call.result((p,)), reals
    # SciPy 1.18 gives the vectors in C order.
    written = [x if _is_fortran(x) else call.new(x.dtype, x.shape, _FORTRAN) for x in (u, vt)]
    job = "SA"[bool(full_matrices)] if compute_uv else "N"
    results = values, written[0], m, written[1], right
    _run(call, "gesdd", 30 * m * n * p, job, m, n, matrix, m, *results, reals, _WORKSPACE, integers)
    for columns, result in zip(written, (u, vt), strict=True):
        if columns is not result:
            call.copy(columns, result)


_BY_SHORT_NAME: dict[str, Callable[..., None]] = {
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "lu_factor": _lu_factor,
    "lu_solve": _lu_solve,
    "solve_banded": _solve_banded,
    "solve": _solve,
    "eigh": _eigh,
    "eigvalsh": lambda call, a, *, lower=True: _eigh(call, a, lower=lower, eigvals_only=True),
    "svd": _svd,
    "svdvals": lambda call, a: _svd(call, a, compute_uv=False),
}
RECIPES = {f"scipy.linalg.{name}": recipe for name, recipe in _BY_SHORT_NAME.items()}
