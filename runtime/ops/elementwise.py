"""The elementwise ops. The helpers that their code calls are in `kernels/scalar/headers`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.kernels.scalar import DTYPES, suffix, type_name
from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.ir.program import BOOL, FLOAT32, FLOAT64, INT64

from .elementwise_record import ELEMENTWISE as ELEMENTWISE
from .elementwise_record import Elementwise as Elementwise
from .elementwise_record import Loops, define, from_ufunc, loops_of, part_dtype

_POSITIVE = (0.01, 100.0)
_UNIT = (-1.0, 1.0)
_COUNTS = (0.0, 70.0)


def _moderate(name: str, excluded: str, kind: str = "real") -> dict[str, tuple[str, str]]:
    """The `fast_paths` of an op whose helper has a variant for operands of moderate size."""
    return {kind: (f"{name}_moderate", excluded)}


def _division(ufunc: np.ufunc) -> Elementwise:
    fast_paths = _moderate(ufunc.__name__, "is_huge_quotient")
    return from_ufunc(ufunc, every=ufunc.__name__, cost=20, fast_paths=fast_paths)


# Arithmetic

add = from_ufunc(np.add, every="add", bool="(ts_bool)({0} | {1})", real="{0} + {1}")
subtract = from_ufunc(np.subtract, every="subtract", real="{0} - {1}")
multiply = from_ufunc(np.multiply, every="multiply", bool="(ts_bool)({0} & {1})", real="{0} * {1}")
divide = from_ufunc(np.divide, real="{0} / {1}", complex="divide", cost=4)
floor_divide = _division(np.floor_divide)
remainder = _division(np.remainder)
fmod = _division(np.fmod)
negative = from_ufunc(np.negative, every="negative", half="-{0}", real="-{0}")
positive = from_ufunc(np.positive, every="{0}", half="{0}")
absolute = from_ufunc(np.absolute, every="absolute", bool="{0}", real="fabs")
fabs = from_ufunc(np.fabs, real="fabs")
sign = from_ufunc(np.sign, every="sign", cost=2)
conjugate = from_ufunc(np.conjugate, every="{0}", half="{0}", complex="conjugate")
square = from_ufunc(np.square, every="ts_multiply_$T({0}, {0})", real="{0} * {0}")
_COMPLEX_RECIPROCAL = "reciprocal" if numpy_is_before(2, 6) else "reciprocal_or_infinity"
reciprocal = from_ufunc(
    np.reciprocal, every="reciprocal", real="1 / {0}", complex=_COMPLEX_RECIPROCAL, cost=4
)
sqrt = from_ufunc(np.sqrt, every="sqrt", cost=6, samples=(_POSITIVE,))
heaviside = from_ufunc(np.heaviside, real="heaviside", cost=3)
gcd = from_ufunc(np.gcd, integer="gcd", cost=100)
lcm = from_ufunc(np.lcm, integer="lcm", cost=120)

# NumPy divides the constants in the loop's own precision.
_TO_DEGREES = "{0} * (180 / (ts_$T)3.141592653589793)"
_TO_RADIANS = "{0} * ((ts_$T)3.141592653589793 / 180)"
degrees = from_ufunc(np.degrees, real=_TO_DEGREES)
rad2deg = from_ufunc(np.rad2deg, real=_TO_DEGREES)
radians = from_ufunc(np.radians, real=_TO_RADIANS)
deg2rad = from_ufunc(np.deg2rad, real=_TO_RADIANS)

# Bits

bitwise_and = from_ufunc(np.bitwise_and, every="(ts_$T)({0} & {1})")
bitwise_or = from_ufunc(np.bitwise_or, every="(ts_$T)({0} | {1})")
bitwise_xor = from_ufunc(np.bitwise_xor, every="(ts_$T)({0} ^ {1})")
invert = from_ufunc(np.invert, bool="(ts_bool)({0} ^ 1)", integer="(ts_$T)~{0}")
left_shift = from_ufunc(np.left_shift, integer="left_shift", samples=((-99, 99), _COUNTS))
right_shift = from_ufunc(np.right_shift, integer="right_shift", samples=((-99, 99), _COUNTS))
bitwise_count = from_ufunc(np.bitwise_count, integer="bitwise_count", cost=8)

# Comparisons and truth


def _comparison(ufunc: np.ufunc, operator: str) -> Elementwise:
    plain = f"(ts_bool)({{0}} {operator} {{1}})"

    def on_integers(left: DType, right: DType) -> str:
        if left == right:
            return plain
        return f"(ts_bool)(ts_compare_{suffix(left)}_{suffix(right)}({{0}}, {{1}}) {operator} 0)"

    return from_ufunc(ufunc, every=plain, integer=on_integers, complex=ufunc.__name__)


def _logical(ufunc: np.ufunc, operator: str) -> Elementwise:
    return from_ufunc(
        ufunc,
        bool=f"(ts_bool)({{0}} {operator} {{1}})",
        every=f"(ts_bool)(({{0}} != 0) {operator} ({{1}} != 0))",
        complex=f"(ts_bool)(ts_nonzero_$T({{0}}) {operator} ts_nonzero_$T({{1}}))",
    )


equal = _comparison(np.equal, "==")
not_equal = _comparison(np.not_equal, "!=")
less = _comparison(np.less, "<")
less_equal = _comparison(np.less_equal, "<=")
greater = _comparison(np.greater, ">")
greater_equal = _comparison(np.greater_equal, ">=")
logical_and = _logical(np.logical_and, "&")
logical_or = _logical(np.logical_or, "|")
logical_xor = _logical(np.logical_xor, "^")
logical_not = from_ufunc(
    np.logical_not, every="(ts_bool)({0} == 0)", complex="(ts_bool)!ts_nonzero_$T({0})"
)
# Of two zeros NumPy's float16 loops give the first, and the others the second.
maximum = from_ufunc(
    np.maximum, every="maximum", bool="(ts_bool)({0} | {1})", half="ts_maximum_f32({1}, {0})"
)
minimum = from_ufunc(
    np.minimum, every="minimum", bool="(ts_bool)({0} & {1})", half="ts_minimum_f32({1}, {0})"
)
fmax = from_ufunc(np.fmax, every="fmax", bool="(ts_bool)({0} | {1})", integer="maximum")
fmin = from_ufunc(np.fmin, every="fmin", bool="(ts_bool)({0} & {1})", integer="minimum")

# Rounding, and the parts of a float

isnan = from_ufunc(np.isnan, every="(ts_bool)0", real="(ts_bool)({0} != {0})", complex="isnan")
isinf = from_ufunc(np.isinf, every="(ts_bool)0", real="isinf", complex="isinf")
isfinite = from_ufunc(np.isfinite, every="(ts_bool)1", real="isfinite", complex="isfinite")
signbit = from_ufunc(np.signbit, real="signbit")
copysign = from_ufunc(np.copysign, real="copysign")
floor = from_ufunc(np.floor, every="{0}", real="floor")
ceil = from_ufunc(np.ceil, every="{0}", real="ceil")
trunc = from_ufunc(np.trunc, every="{0}", real="trunc")
rint = from_ufunc(np.rint, real="rint", complex="rint")
_HALF_NEXTAFTER = "nextafter_or_stay" if numpy_is_before(2, 5) else "nextafter"
nextafter = from_ufunc(np.nextafter, half=_HALF_NEXTAFTER, real="nextafter", cost=20)
spacing = from_ufunc(np.spacing, half="spacing", real="spacing", cost=4)
ldexp = from_ufunc(np.ldexp, real="ldexp", cost=20, samples=((-10, 10), (-1100, 1100)))


def _output(name: str, ufunc: np.ufunc, output: int, code: str, cost: int) -> Elementwise:
    return define(name, lambda x: ufunc(x)[output], loops_of(ufunc, output), real=code, cost=cost)


frexp_mantissa = _output("frexp_mantissa", np.frexp, 0, "frexp_mantissa", cost=20)
frexp_exponent = _output("frexp_exponent", np.frexp, 1, "frexp_exponent", cost=20)
modf_fraction = _output("modf_fraction", np.modf, 0, "modf_fraction", cost=4)
modf_integer = _output("modf_integer", np.modf, 1, "trunc", cost=1)

# Transcendental functions

_rounded = functools.partial(from_ufunc, cost=20, ulps=4)


def _pow(base: Any, exponent: Any) -> Any:
    """C's `pow`. NumPy may take a square root for 0.5, which differs at -0.0 and minus infinity."""
    if np.result_type(base).kind == "f":
        base = np.where((exponent == 0.5) & ((base == 0) | np.isinf(base)), np.abs(base), base)
    return np.power(base, exponent)


power = define(
    "power",
    _pow,
    loops_of(np.power),
    every="pow",
    integer="power",
    cost=60,
    samples=(_POSITIVE, (-8, 8)),
    ulps=4,
)
float_power = _rounded(np.float_power, every="pow", cost=60, samples=(_POSITIVE, (-8, 8)))
cbrt = _rounded(np.cbrt, real="cbrt", cost=45)
hypot = _rounded(np.hypot, real="hypot", cost=12)
exp = _rounded(np.exp, every="exp", cost=15, fast_paths=_moderate("exp", "is_huge", "complex"))
exp2 = _rounded(np.exp2, every="exp2", cost=15)
expm1 = _rounded(np.expm1, every="expm1")
log = _rounded(np.log, every="log", samples=(_POSITIVE,))
log2 = _rounded(np.log2, every="log2", samples=(_POSITIVE,))
log10 = _rounded(np.log10, every="log10", samples=(_POSITIVE,))
log1p = _rounded(np.log1p, every="log1p", samples=((-1, 10),))
logaddexp = _rounded(np.logaddexp, real="logaddexp", cost=45, samples=(_POSITIVE, _POSITIVE))
logaddexp2 = _rounded(np.logaddexp2, real="logaddexp2", cost=45, samples=(_POSITIVE, _POSITIVE))
sin = _rounded(np.sin, every="sin", cost=30, fast_paths=_moderate("sin", "is_huge"))
cos = _rounded(np.cos, every="cos", cost=30, fast_paths=_moderate("cos", "is_huge"))
tan = _rounded(np.tan, every="tan", cost=35, fast_paths=_moderate("tan", "is_huge"))
arcsin = _rounded(np.arcsin, every="asin", cost=30, samples=(_UNIT,))
arccos = _rounded(np.arccos, every="acos", cost=30, samples=(_UNIT,))
arctan = _rounded(np.arctan, every="atan", cost=30)
arctan2 = _rounded(np.arctan2, real="atan2", cost=35)
sinh = _rounded(np.sinh, every="sinh", cost=30)
cosh = _rounded(np.cosh, every="cosh", cost=25)
tanh = _rounded(np.tanh, every="tanh")
arcsinh = _rounded(np.arcsinh, every="asinh", cost=40)
arccosh = _rounded(np.arccosh, every="acosh", cost=40, samples=((1, 100),))
arctanh = _rounded(np.arctanh, every="atanh", cost=30, samples=(_UNIT,))


def _special(name: str, scipy_name: str, code: str, cost: int, ulps: int = 4) -> Elementwise:
    def evaluate(x: Any) -> Any:
        return getattr(importlib.import_module("scipy.special"), scipy_name)(x)

    loops: Loops = {(dtype,): dtype for dtype in (FLOAT32, FLOAT64)}
    return define(name, evaluate, loops, real=code, cost=cost, ulps=ulps)


erf = _special("erf", "erf", "erf", cost=35)
erfc = _special("erfc", "erfc", "erfc", cost=40, ulps=8)
gamma = _special("gamma", "gamma", "tgamma", cost=200, ulps=16)
lgamma = _special("lgamma", "gammaln", "log_gamma", cost=150, ulps=16)
expit = _special("expit", "expit", "expit", cost=20)

# Casts, selection and complex parts


def _cast(x: Any, *, dtype: DType) -> Any:
    drops_imaginary_part = x.dtype.kind == "c" and dtype.kind not in "bc"
    return (x.real if drops_imaginary_part else x).astype(dtype)  # NumPy would warn


def _cast_code(source: DType, dtype: DType, value: str = "{0}") -> str:
    """The C expression that converts `value` from `source` to `dtype`, as `astype` does."""
    if source == dtype:
        return value
    if dtype.kind == "c":
        part = part_dtype(dtype)
        if source.kind == "c":
            re, im = (_cast_code(part_dtype(source), part, f"{value}.{x}") for x in ("re", "im"))
        else:
            re, im = _cast_code(source, part, value), "0"
        return f"ts_make_{suffix(dtype)}({re}, {im})"
    if source.kind == "c":
        if dtype == BOOL:
            return f"ts_nonzero_{suffix(source)}({value})"
        return _cast_code(part_dtype(source), dtype, f"{value}.re")
    if dtype == BOOL:
        return f"(ts_bool)({value} != 0)"
    if source == BOOL and dtype.kind == "f":  # GCC does not vectorise the plain conversion
        return f"({value} ? ({type_name(dtype)})1 : 0)"
    if source == INT64 and dtype in (FLOAT32, FLOAT64):
        return f"ts_i64_to_{suffix(dtype)}({value})"
    if dtype == np.float16 and source.kind in "iu":  # a float32 holds all that stay finite
        return f"ts_f32_to_f16({_cast_code(source, FLOAT32, value)})"
    if source.kind == "f" and (dtype == np.float16 or dtype.kind in "iu"):
        return f"ts_{'f64' if source == FLOAT64 else 'f32'}_to_{suffix(dtype)}({value})"
    return f"({type_name(dtype)}){value}"


def _vector_cast_code(source: DType, dtype: DType) -> str | None:
    """Before AVX-512, x86 has no vector instruction that converts floats to int64."""
    if source.kind not in "fc" or dtype != INT64:
        return None
    value = "{0}.re" if source.kind == "c" else "{0}"
    return f"ts_{'f64' if part_dtype(source) == FLOAT64 else 'f32'}_to_i64_by_halves({value})"


def _where_code(condition: DType, chosen: DType, other: DType) -> str:
    if chosen.kind == "c":
        return f"ts_where_{suffix(chosen)}({{0}}, {{1}}, {{2}})"
    return "{0} ? {1} : {2}"


def _make_complex(re: Any, im: Any) -> Any:
    re, im = np.broadcast_arrays(re, im)
    result = re.astype(f"c{2 * re.itemsize}")
    result.imag = im  # `re + 1j * im` would turn an infinite `im` into a NaN real part
    return result


_SAME: Loops = {(dtype,): dtype for dtype in DTYPES}
_PARTS: Loops = {(dtype,): part_dtype(dtype) for dtype in DTYPES}

cast = define(
    "cast", _cast, _SAME, every=_cast_code, half=_cast_code, vector_code=_vector_cast_code
)
copy = define("copy", lambda x: x.copy(), _SAME, every="{0}", half="{0}")
stop_gradient = define("stop_gradient", lambda x: x.copy(), _SAME, every="{0}", half="{0}")
where = define("where", np.where, {(BOOL, x, x): x for x in DTYPES}, bool=_where_code)
real = define("real", lambda z: z.real.copy(), _PARTS, every="{0}", half="{0}", complex="{0}.re")
imag = define("imag", lambda z: z.imag.copy(), _PARTS, every="(ts_$T)0", complex="{0}.im")
make_complex = define(
    "make_complex",
    _make_complex,
    {(part_dtype(dtype),) * 2: dtype for dtype in DTYPES if dtype.kind == "c"},
    real=lambda re, im: f"ts_make_c{16 * re.itemsize}({{0}}, {{1}})",
)

_BITS: dict[DType, DType] = {np.dtype(f"f{size}"): np.dtype(f"u{size}") for size in (2, 4, 8)}


def _from_bits_code(bits: DType) -> str:
    return f"ts_{'unpack' if bits.itemsize == 2 else 'from_bits'}_f{8 * bits.itemsize}({{0}})"


to_bits = define(
    "to_bits",
    lambda x: x.view(_BITS[x.dtype]).copy(),
    {(floats,): bits for floats, bits in _BITS.items()},
    real="bits",
    half="ts_pack_f16({0})",
)
from_bits = define(
    "from_bits",
    lambda x: x.view(f"f{x.itemsize}").copy(),
    {(bits,): floats for floats, bits in _BITS.items()},
    integer=_from_bits_code,
)

# Python's `int / int`, which is rounded once even where the ints are too long for a float


def _divide_exactly(a: Any, b: Any) -> Any:
    exact = np.frompyfunc(lambda x, y: int(x) / int(y) if y else np.float64(x) / 0, 2, 1)
    return np.asarray(exact(a, b), FLOAT64)


divide_exactly = define(
    "divide_exactly", _divide_exactly, {(INT64, INT64): FLOAT64}, integer="divide_exactly", cost=8
)

# Whether the result on Python ints needs more than 64 bits


def _overflow_test(name: str, exact: Callable[[int, int], int], **fields: Any) -> Elementwise:
    def overflows(a: int, b: int) -> bool:
        return not -(2**63) <= exact(int(a), int(b)) < 2**63

    def evaluate(a: Any, b: Any) -> Any:
        return np.asarray(np.frompyfunc(overflows, 2, 1)(a, b), BOOL)

    return define(name, evaluate, {(INT64, INT64): BOOL}, integer=name, **fields)


def _capped(count: int) -> int:
    """An exponent or shift limited to 64, which overflows alike but cannot fill the memory."""
    return min(max(count, 0), 64)


add_overflows = _overflow_test("add_overflows", lambda a, b: a + b, cost=3)
subtract_overflows = _overflow_test("subtract_overflows", lambda a, b: a - b, cost=3)
multiply_overflows = _overflow_test("multiply_overflows", lambda a, b: a * b, cost=3)
power_overflows = _overflow_test(
    "power_overflows", lambda a, b: int(a ** _capped(b)), cost=60, samples=((-9, 9), _COUNTS)
)
left_shift_overflows = _overflow_test(
    "left_shift_overflows", lambda a, b: a << _capped(b), cost=4, samples=((-9, 9), _COUNTS)
)
