"""The primitives that factorise stacks of small square matrices, in float64 or complex128.

None of them raises. Whoever builds a `solve` or a `cholesky` adds the check that does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.ir.program import COMPLEX128, FLOAT64, Type

from .structure import Array
from .table import Primitive, require

LARGEST_ORDER = 16
"""The most rows of a matrix for these ops. Past that, LAPACK is worth its call from Python."""


def _infer_factor(a: Type) -> Type:
    require(a.dtype in (FLOAT64, COMPLEX128), "the matrices are float64 or complex128")
    require(len(a.shape) >= 2 and a.shape[-2] == a.shape[-1], "the matrices are square")
    require(isinstance(a.shape[-1], int) and a.shape[-1] > 0, "their order is a positive constant")
    return a


def _infer_determinant(a: Type) -> Type:
    return Type(a.dtype, _infer_factor(a).shape[:-2])


def _infer_solve(a: Type, b: Type) -> Type:
    require(_infer_factor(a).dtype == b.dtype, "dtypes differ")
    require(a.shape[:-1] == b.shape[:-1], "batch sizes or rows differ")
    return b


def _solve(a: Array, b: Array) -> Any:
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.full_like(b, np.nan)


def _cholesky(a: Array) -> Any:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.zeros_like(a)


det = Primitive("det", _infer_determinant, np.linalg.det)

det_sign = Primitive("det_sign", _infer_determinant, lambda a: np.linalg.slogdet(a).sign)
"""The first result of `slogdet`. It is 0 exactly where `np.linalg.solve` finds `a` singular."""

log_abs_det = Primitive(
    "log_abs_det",
    lambda a: Type(FLOAT64, _infer_determinant(a).shape),
    lambda a: np.linalg.slogdet(a).logabsdet,
)
"""The second result of `slogdet`."""

solve = Primitive("solve", _infer_solve, _solve)
"""The matrices `x` for which `a @ x == b`. They are unspecified if any of `a` is singular."""

cholesky = Primitive("cholesky", _infer_factor, _cholesky)
"""The lower Cholesky factors, from the lower triangles of `a`.

If any matrix is not positive definite, some diagonal holds a 0 and the rest is unspecified.
"""

FACTORIZATIONS = (det, det_sign, log_abs_det, solve, cholesky)
