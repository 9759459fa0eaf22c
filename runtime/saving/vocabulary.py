"""The allowlist of all that a saved file can name. A loaded Program calls nothing else.

Files outlive releases, so entries are only ever added. If a primitive is renamed or changes its
attributes, its entry stays, and `reading` translates it. The lists repeat those of the tracer on
purpose: what the tracer accepts may shrink, and what a file may name may not.
"""

from __future__ import annotations

import builtins
import cmath
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError

FORMAT = "tostatic"
VERSION = 2

DTYPES = {
    name: np.dtype(name)
    for name in """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128""".split()
}

_ELEMENTWISE = """
    absolute add add_overflows arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_count bitwise_or bitwise_xor cbrt ceil conjugate copy copysign cos cosh deg2rad degrees
    divide equal erf erfc exp exp2 expit expm1 fabs float_power floor floor_divide fmax fmin fmod
    frexp_exponent frexp_mantissa gamma gcd greater greater_equal heaviside hypot imag invert
    isfinite isinf isnan lcm ldexp left_shift left_shift_overflows less less_equal lgamma log log10
    log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor make_complex
    maximum minimum modf_fraction modf_integer multiply multiply_overflows negative nextafter
    not_equal positive power power_overflows rad2deg radians real reciprocal remainder right_shift
    rint sign signbit sin sinh spacing sqrt square stop_gradient
    subtract subtract_overflows tan tanh trunc where divide_exactly from_bits to_bits
""".split()
_WINDOWS = {"strides": "shape", "padding": "shape", "size": "shape"}

OPS: dict[str, Mapping[str, str]] = {
    **{name: {} for name in _ELEMENTWISE},
    "cast": {"dtype": "dtype"},
    "constant": {"value": "array"},
    "empty": {"dtype": "dtype", "shape": "shape"},
    "index": {"expression": "position", "shape": "shape"},
    "bounded": {"lower": "optional size", "upper": "optional size"},
    "view": {"map": "map", "shape": "shape"},
    "write": {"map": "map", "shape": "shape"},
    "gather": {},
    "scatter": {"combine": "optional op"},
    "append": {},
    "reduce": {"axes": "axes", "combine": "op"},
    "arg_reduce": {"axis": "axis", "combine": "op"},
    "scan": {"axis": "axis", "combine": "op"},
    "matmul": {},
    **{name: {} for name in "det det_sign log_abs_det solve cholesky".split()},
    "sort": {"positions": "flag"},
    "nonzero": {"count": "size"},
    "segment_reduce": {"combine": "op"},
    "segment_spread": {"count": "size"},
    "sparse_product": {"rows": "size", "by_rows": "flag"},
    **{
        name: {**_WINDOWS, "dilations": "shape", "groups": "size"}
        for name in "convolution convolution_transpose convolution_filters".split()
    },
    "max_pool": {**_WINDOWS, "window": "shape", "positions": "flag"},
    "average_pool": {**_WINDOWS, "window": "shape", "exclusive": "flag"},
    "check": {"error": "failure"},
    "host": {"function": "function"},
    "call": {"callee": "callee"},
    "cond": {},
    "while": {"count": "optional size"},
}
"""The attributes of each op, and how each is encoded."""

_ROW = ("width", "dtype")
_SKIPPING = ("padding_idx", "is_test")
NAMED_OPS: dict[str, tuple[str, ...]] = {
    "lookup_sparse_table": (*_ROW, "min", "max", "seed", *_SKIPPING),
    "lookup_sparse_table_sum": (*_ROW, "min", "max", "seed", *_SKIPPING),
    "add_sparse_gradient": (*_ROW, *_SKIPPING),
    "sparse_gradient": _ROW,
    "clear_sparse_gradient": (),
    "sparse_sgd": (),
    "assign_sparse_rows": _ROW,
}
"""The named host ops, each with the names of its settings."""

NEVER_SAVED = frozenset({"engine", "create_sparse_table", "collect_sparse_gradient"})
"""The ops that the lists above leave out on purpose. A test checks that there are no others.

They belong to one machine, to a startup Program or to the eager tape.
"""

EXCEPTIONS: dict[str, type[BaseException]] = {
    **{
        name: getattr(builtins, name)
        for name in """ArithmeticError AssertionError AttributeError EOFError Exception
        FloatingPointError IndexError KeyError LookupError MemoryError NameError
        NotImplementedError OSError OverflowError RecursionError RuntimeError StopIteration
        SystemExit TimeoutError TypeError UnboundLocalError ValueError ZeroDivisionError""".split()
    },
    "AxisError": np.exceptions.AxisError,
    "LinAlgError": np.linalg.LinAlgError,
    "TranslationError": TranslationError,
}

TYPES: dict[str, type] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex)},
    **{f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()},
}
"""The classes that may be given as an option, as in `dtype=float`."""

NUMBER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "round": round,
    "pow": pow,
    **{f"math.{name}": getattr(math, name) for name in "comb perm fsum remainder ulp".split()},
    **{
        f"cmath.{name}": getattr(cmath, name)
        for name in "tan tanh asin acos atan asinh acosh atanh".split()
    },
}

# These modules hold numerical functions alone. Others also read files or run code, so their
# functions are named one by one.
_WHOLE_MODULES = {
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.scimath",
    *(
        f"numpy.polynomial.{basis}"
        for basis in "polynomial chebyshev hermite hermite_e laguerre legendre".split()
    ),
    "scipy.special",
    "scipy.linalg",
    "scipy.fft",
    "scipy.fftpack",
    "scipy.spatial.distance",
    "scipy.signal",
    "scipy.signal.windows",
    "scipy.ndimage",
}
_NUMPY_FUNCTIONS = """
    argpartition argsort array_equal array_equiv asarray_chkfinite bartlett bincount blackman
    choose compress convolve copyto corrcoef correlate cov cross delete digitize ediff1d extract
    fill_diagonal fix geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges
    histogramdd i0 insert interp intersect1d isin kaiser kron lexsort median nanmedian
    nanpercentile nanquantile packbits pad partition percentile place poly polyadd polyder polydiv
    polyfit polyint polymul polysub polyval put put_along_axis putmask quantile ravel_multi_index
    real_if_close repeat require resize roots searchsorted setdiff1d setxor1d sort sort_complex
    trapezoid trim_zeros union1d unique unique_all unique_counts unique_inverse unique_values
    unpackbits unravel_index unwrap vander
""".split()
_ARRAY_METHODS = "argpartition byteswap choose partition put searchsorted sort view".split()
_UFUNC_METHODS = "accumulate at outer reduce reduceat".split()
_DRAWS = """
    beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
    laplace logistic lognormal logseries multinomial multivariate_normal negative_binomial
    noncentral_chisquare noncentral_f normal pareto permutation poisson power rand randint randn
    random random_integers random_sample ranf rayleigh sample seed shuffle standard_cauchy
    standard_exponential standard_gamma standard_normal standard_t triangular uniform vonmises wald
    weibull zipf
""".split()
_LISTED_FUNCTIONS = {
    "numpy.testing": """assert_allclose assert_almost_equal assert_approx_equal
        assert_array_almost_equal assert_array_equal assert_array_less assert_equal""".split(),
    "scipy.integrate": "trapezoid cumulative_trapezoid simpson cumulative_simpson romb".split(),
    "scipy.optimize": "linear_sum_assignment nnls rosen rosen_der rosen_hess".split(),
    "scipy.stats": """rankdata zscore skew kurtosis moment sem variation entropy gmean hmean iqr
        median_abs_deviation trim_mean percentileofscore circmean circstd circvar mode
        wasserstein_distance energy_distance""".split(),
}
_DISTRIBUTION_METHODS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf".split()
_SETTINGS = """
    seterr geterr set_backend skip_backend set_global_backend register_backend get_workers
    set_workers test
""".split()
"""The functions that are left out of the modules that are otherwise allowed whole."""


def array_function(name: str) -> Callable[..., Any] | None:
    """The NumPy or SciPy function of this full name, if a loaded Program may call it."""
    module, _, short = name.rpartition(".")
    if module == "numpy.ndarray":
        return getattr(np.ndarray, short) if short in _ARRAY_METHODS else None
    if module == "numpy.random":
        return getattr(np.random, short, None) if short in _DRAWS else None
    if module == "numpy":
        found = vars(np).get(short)
        return found if short in _NUMPY_FUNCTIONS or isinstance(found, np.ufunc) else None
    if short in _LISTED_FUNCTIONS.get(module, ()):
        return getattr(importlib.import_module(module), short, None)
    if short in _UFUNC_METHODS and module.count(".") < 3:
        ufunc = array_function(module)
        return getattr(ufunc, short) if isinstance(ufunc, np.ufunc) else None
    package, _, member = module.rpartition(".")
    if package == "scipy.stats" and short in _DISTRIBUTION_METHODS:
        stats = importlib.import_module(package)
        found = vars(stats).get(member)
        is_distribution = isinstance(found, stats.rv_continuous | stats.rv_discrete)
        return getattr(found, short, None) if is_distribution else None
    if module not in _WHOLE_MODULES or short in _SETTINGS:
        return None
    members = importlib.import_module(module)
    found = vars(members).get(short) if short in members.__all__ else None
    return found if callable(found) and not isinstance(found, type) else None
