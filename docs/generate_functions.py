"""Writes `functions.md` from the registry: `python docs/generate_functions.py`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tostatic.runtime.functions.library import assertions, purity, randomness
from tostatic.runtime.functions.registry import FUNCTIONS, METHODS, PROPERTIES
from tostatic.runtime.ops.elementwise import ELEMENTWISE

PAGE = Path(__file__).with_name("functions.md")

_NEWER_IN_MATH = {"fma", "sumprod"}
"""Left out, so that every supported Python gives the same page."""

_LOOPS = "apply_along_axis broadcast fromiter ndenumerate ndindex nditer vectorize".split()
"""The translator turns these into loops."""

_NEVER_HOST_OPS = {
    f"numpy.{name}"
    for name in "from_dlpack frombuffer lib.stride_tricks.as_strided printoptions seterr".split()
}
"""Functions that may not run as pure host ops, but that compile by a handler of their own."""

_INTRODUCTION = """\
# Functions

Nearly every pure function of NumPy compiles, and so does much of SciPy. Each runs in one of two
ways:

- A **native** function is compiled to loops, which are fused with their neighbours.
- A **host op** calls NumPy or SciPy itself on every run, [from C](#host-ops-that-stay-in-c) or from
  Python. It is about as fast as in plain code, and is not fused.

A native function becomes a host op if it is given an option that is not native, such as
`np.pad(mode="mean")`, or `np.linalg.norm(a, 2)` of a matrix. A *pure* function is one whose result
depends only on its arguments, and that has no side effect. Anything that is not listed raises
`TranslationError`. CuPy's functions are treated like NumPy's of the same name.
[What compiles](what-compiles.md) covers records, dates, bytes, `np.errstate`, `np.seterr` and
`np.printoptions`.

`python docs/generate_functions.py` writes this page from the compiler's own tables.

## The list
"""

_NOTES = """\
## Sparse matrices

SciPy's and CuPy's `csr_array`, `csc_array`, `csr_matrix` and `csc_matrix` may be arguments, globals
or attributes. Their `data`, `indices` and `indptr` are inputs of the Program, so new entries, or
more of them, cause no compilation. Entries may be unsorted or repeated. If those arrays do not fit
the matrix's shape, the call raises `ValueError`. A saved model can hold a matrix that it reads from
a global or an attribute, but cannot take one as an argument.

These compile:

- `@` and `dot` with a dense vector or matrix on either side, and `*` of the `_matrix` classes;
- `T`, `transpose`, `tocsr`, `tocsc`, `copy`, `conj`, `-a`, and `*` or `/` by a number;
- `diagonal`, `toarray` and `sum`, which takes an axis only for the `_array` classes;
- `shape`, `dtype`, `ndim`, `nnz`, `size` and `format`;
- `data`, `indices` and `indptr` of the caller's own matrix;
- SciPy's `spsolve` with a dense right-hand side, as a host op.

Anything else is refused, such as building a matrix, indexing one, or the sum or product of two.

Products are native, and give the same result on any number of threads. The rows of a CSR matrix are
shared among the threads. A CSC matrix, or the transpose of a CSR one, uses at most eight
threads, and only one unless it is large and has more than six entries in an average row.

A product has a gradient for its dense operand, and none for the entries. That holds only in
compiled code, which is one of two [differences from SciPy](differences.md#sparse-matrices).

## BLAS and LAPACK

SciPy's wrappers overwrite the same arguments as in plain code, whether by default, as `daxpy` does,
or because an `overwrite_` flag is set. `get_blas_funcs` and `get_lapack_funcs` choose among them
while tracing. A call of a wrapper, or of `spsolve`, has no gradient and cannot be saved.

## Small matrices

`inv`, `solve`, `det`, `slogdet` and `cholesky` are native for matrices of up to 16 rows, alone or
in a stack of any length. They are host ops for larger matrices, and where the number of rows is
known only at run time. As in NumPy, they pivot by rows, compute in double precision whatever the
dtype, and raise `LinAlgError` for a matrix that is singular or not positive definite.

For a matrix that is nearly singular or barely positive definite, rounding decides whether NumPy
raises. To give the same answer, the `cpu` back end hands the call to NumPy if a pivot is NaN, or is
ten orders of magnitude smaller than the items that it was computed from. The `cuda` back end does
not, so there the answer may differ from NumPy's.

## Host ops

- While tracing, tostatic calls the function on stand-in arrays to learn the dtype and the number of
  axes of its results, and it checks those on each call. A call that gives others raises
  `TranslationError`. For example, `np.emath.power` turns complex for a negative base, which you can
  avoid by passing it a complex array.
- `np.linalg.eig`, `np.linalg.eigvals`, `np.roots`, `np.real_if_close` and the one-argument
  functions of `np.emath` are compiled for both real and complex results. For a stack of matrices,
  only one of the two is compiled.
- If all its arguments are constants, a pure function runs only once, while tracing.
- `out=` and in-place functions such as `np.put` write back, unless the call raises.
- A host op gives a copy where NumPy would give a view, as for `np.trim_zeros` of a matrix. So
  writing to one of the two arrays and then reading the other is refused.
- Polynomials (`np.poly1d`, the classes of `np.polynomial`), interpolators, k-d trees and the
  results of statistical tests can be made in the function, used and returned, but not changed. Each
  use is a host op, except a call of `np.poly1d(coefficients)`.
- A call is refused if it takes a callback, or if its result holds strings or other objects.
  `np.array2string` and the like give text that can be printed or raised.
- Random draws consume the same stream as the plain function. Tracing draws nothing.

## Host ops that stay in C

On the `cpu` back end these calls go straight to the library's C code, on the compiled function's
own memory. The results equal the plain function's to the bit, apart from the rounding of
`scipy.linalg.solve`. A call that would raise or warn, or that has options not listed here, such as
`out=`, goes through Python. Even then, the large arguments of a pure function are not copied.

- `Generator`, `RandomState` and `np.random`: uniform, normal, exponential and int64 draws,
  `lognormal`, `gamma`, `beta`, `chisquare`, `laplace`, `logistic`, `gumbel`, `poisson`, `binomial`,
  `dirichlet` and `multivariate_normal`; and `choice`, `permutation` and `shuffle` of a vector. A
  parameter is a number or has the shape of the result.
- `Generator` alone: `multinomial`, `geometric`, `standard_gamma`, `standard_t`, `standard_cauchy`,
  `f`, `pareto`, `power`, `rayleigh`, `vonmises`, `wald`, `weibull`.
- The standard library's `random`: `random`, `uniform`, `gauss`, `normalvariate`, `expovariate`,
  `randint`, `randrange` with no step, and `choice` from a sequence of a fixed length.
- `np.fft`: `fft`, `ifft`, `rfft` and `irfft`, and their forms for several axes.
- `scipy.fft`: those four, in double precision, with no `n` or `norm`, for up to 1,024 items; `fft`
  and `ifft` for longer powers of two as well.
- `np.linalg`: `eigh`, `eigvalsh`, `eig`, `eigvals`, `svd`, `svdvals`, `qr`, `lstsq`, `pinv`,
  `cond`, `norm(a, 2)`, and `inv`, `solve`, `det`, `slogdet` and `cholesky` of larger matrices.
- `scipy.linalg` in double precision: `cholesky`, `cho_factor`, `cho_solve`, `lu_factor`,
  `lu_solve`, `solve_triangular`, `solve_banded`. For real matrices of up to 32 rows, also `solve`,
  `eigh`, `eigvalsh`, `svd` and `svdvals`.
- `scipy.special`: every ufunc.

Long loops of special functions, and stacks of transforms or of small matrices, use several threads.

## Limits of native functions

| Function | Limit |
|---|---|
| `searchsorted`, `interp` | Unsorted points are refused, unless `searchsorted` is given one key. |
| `interp` | With no sample points it raises `ValueError`, even if `x` is empty too. |
| `broadcast_arrays`, `as_strided` | A write to a view whose items may overlap is refused. |
| `as_strided` | The array must have no gaps, and the view must stay inside it. |
| `matrix_power`, `pow(a, b, m)`, `int ** int` | A negative exponent from the data is refused. |
| `split` | The list that it returns is read-only if it has over 64 pieces, or if the data \
decides how many. |
| `flat` | Each loop over it starts at the first item, and `next` is refused. |
| `median`, `quantile` | `overwrite_input=True` leaves the input as it was. |
| `nditer` | Flags other than `multi_index`, and reversed arrays, are refused. |
| `vectorize` | It takes no `signature` or `cache`. Give `otypes` if a result may be an int. |
| `einsum`, `multi_dot` | The order of contractions, and so the rounding, is not NumPy's. |
| `bincount` | With `weights`, an input that turns out to be empty is refused, because NumPy's \
result then has another dtype. |
| `unique_values` | For integers and complex numbers it is a host op, to keep NumPy's order. |
| `fill_diagonal` | Values that are a view of the same array are refused. |
| `piecewise` | A function that prints, writes or may raise is refused. |
| `frombuffer` | Its argument must be `bytes` or a `bytearray`. |
"""


def _cell(names: Iterable[str]) -> str:
    """The names as one cell of a table, in alphabetical order."""
    return ", ".join(f"`{name}`" for name in sorted(set(names), key=lambda x: (x.lower(), x)))


def _functions_of(module: Any) -> dict[str, Any]:
    names = getattr(module, "__all__", None) or dir(module)
    members = {name: getattr(module, name) for name in names if not name.startswith("_")}
    return {name: x for name, x in members.items() if callable(x) and not isinstance(x, type)}


def _module_row(title: str, module: Any) -> str:
    """A table row that names the module's native functions, and sums up its host ops."""
    native, host = [], []
    for name, function in _functions_of(module).items():
        if isinstance(function, np.ufunc):
            continue
        full_name = f"{module.__name__}.{name}"
        if function in FUNCTIONS or full_name in purity.DESCRIBES_TYPES:
            native.append(name)
        elif full_name not in purity.REFUSED and name not in _LOOPS:
            host.append(name)
    # Naming only what the registry holds keeps the page the same for every NumPy release.
    rest = "The other pure functions" if native else "All"
    return f"| {title} | {_cell(native)} | {rest if host else ''} |"


def _supported_table() -> str:
    ufuncs = [name for name in ELEMENTWISE if isinstance(getattr(np, name, None), np.ufunc)]
    ufuncs += "divmod frexp modf matmul matvec vecdot vecmat".split()
    by_name = [key.rpartition(".") for key in FUNCTIONS if isinstance(key, str)]
    in_math = [name for name, function in _functions_of(math).items() if function in FUNCTIONS]
    as_functions = "repeat trace diagonal searchsorted".split()
    methods = [x for x in (*METHODS, *PROPERTIES) if hasattr(np.ndarray, x) and x[0] != "_"]
    pure_modules = [name for name in purity.PURE_MODULES if name.startswith("scipy")]
    rows = [
        "| Where | Native | Host op |",
        "|---|---|---|",
        f"| ufuncs, with `reduce`, `accumulate`, `outer`, `at` | {_cell(ufuncs)} | `reduceat` |",
        _module_row("`np`", np),
        f"| loops over a callback or an iterator | {_cell(_LOOPS)} | |",
        f"| index objects | {_cell('mgrid ogrid r_ c_ s_ index_exp'.split())} | |",
        f"| `ndarray` | {_cell(methods + as_functions)} | The other pure methods |",
        _module_row("`np.linalg`", np.linalg),
        _module_row("`np.lib.stride_tricks`", importlib.import_module("numpy.lib.stride_tricks")),
        _module_row("`np.fft`", np.fft),
        "| `np.emath`, `np.polynomial.*` | | All |",
        f"| `np.random`, `Generator`, `RandomState` | | {_cell(randomness.SUPPORTED)} |",
        f"| `np.testing` | | {_cell(assertions.SUPPORTED)} |",
        f"| `math` | {_cell(set(in_math) - _NEWER_IN_MATH)} | |",
    ]
    with_native = {module: "The other pure functions" for module, _, _ in sorted(by_name)}
    with_native["scipy.stats.norm"] = f"{_cell(purity.DISTRIBUTION_METHODS)} of any distribution"
    for module, rest in with_native.items():
        rows.append(f"| `{module}` | {_cell(x for m, _, x in by_name if m == module)} | {rest} |")
    rows.append(f"| {_cell(set(pure_modules) - set(with_native))} | | The pure functions |")
    rows += [f"| `{x}` | | {_cell(names)} |" for x, names in purity.PURE_FUNCTIONS.items()]
    rows.append("| `scipy.sparse.linalg` | | [`spsolve`](#sparse-matrices) |")
    rows.append(f"| {_cell(purity.WRAPPER_MODULES)} | | [All the wrappers](#blas-and-lapack) |")
    return "\n".join(rows) + "\n"


def _refused_section() -> str:
    rows = ["## Refused", "", "| It is refused because it | Functions |", "|---|---|"]
    for cause in dict.fromkeys(cause for cause, _ in purity.REFUSED.values()):
        names = [name for name, reason in purity.REFUSED.items() if reason[0] == cause]
        names = [name for name in names if name not in _NEVER_HOST_OPS]
        rows.append(f"| {cause} | {_cell(name.removeprefix('numpy.') for name in names)} |")
    return "\n".join(rows) + "\n"


def render() -> str:
    return "\n".join([_INTRODUCTION, _supported_table(), _NOTES, _refused_section()])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
