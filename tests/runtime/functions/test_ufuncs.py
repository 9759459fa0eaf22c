import functools

import numpy as np
import pytest
import scipy.special

from support.agreement import assert_agrees, compiled
from support.comparison import assert_same_outcome, observe
from support.samples import DTYPES, each, numbers, raised_by, raising

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)


def _has_loop(ufunc, operands):
    try:
        ufunc.resolve_dtypes((*(x.dtype for x in operands), *[None] * ufunc.nout))
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("ufunc", [*UFUNCS, scipy.special.erf, scipy.special.expit], ids=repr)
def test_every_ufunc(ufunc):
    for dtype in ("?", "u1", "i4", "f4", "c16")[: 4 if ufunc not in UFUNCS else 5]:
        operands = (numbers(2, 3, dtype=dtype), numbers(3, dtype="i2"))[: ufunc.nin]
        error = () if _has_loop(ufunc, operands) else TypeError
        terms = {"raises": error, "other_messages": True}
        assert_agrees(lambda *xs: ufunc(*xs), *operands, run_time_sizes=False, **terms)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion(dtype):
    def mixed(x, i, f, z, b, s):
        return x + i, x * f, x + z, x * b, x + s, x * 2, x / 2.5, x**2, x[0] * i, x > i, x == 300

    assert_agrees(mixed, numbers(3, dtype=dtype), 3, 0.1, 1j, True, np.float32(2))


@pytest.mark.parametrize("number", [5, 255, 256, -1, 2**40])
@each(
    lambda x, k: x + k,
    lambda x, k: (x < k, k <= x, x != k, x / k),
    lambda x, k: np.where(x > 2, x, k),
    lambda x, k: np.clip(x, 1, k),
    lambda x, k: np.clip(x, -k, None),
    lambda x, k: np.full(2, k, x.dtype),
    lambda x, k: x.fill(k),
    lambda x, k: np.array([k, 1], np.int8),
    lambda x, k: np.uint8(k),
    lambda x, k: x.astype(np.int64) ** (k % 7 - 4),
)
def test_python_int_and_small_dtype(function, number):
    terms = {
        "may_raise": (OverflowError, ValueError) if number != 5 else (),
        "other_messages": True,
    }
    assert_agrees(function, numbers(4, dtype="u1"), number, run_time_sizes=False, **terms)


@pytest.mark.parametrize(
    "shapes",
    [((2, 3), (3,)), ((2, 1), (1, 3)), ((0, 3), (1,)), ((2, 3), (2,)), ((), ()), ((1,), (0,))],
    ids=str,
)
@each(
    lambda a, b: (a * b + a - b, b + a),
    lambda a, b: np.add(a, b, out=a) is a,
    lambda a, b: np.multiply(b, 2, a, where=b > 0),
    lambda a, b: np.where(a > 0, b, 0.5),
    lambda a, b: np.subtract.outer(a, b),
    lambda a, b: np.copyto(a, b, where=a < 1),
)
def test_broadcasting(function, shapes):
    fits = shapes in [((2, 3), (3,)), ((0, 3), (1,)), ((), ())]
    terms = {} if fits else {"may_raise": ValueError, "other_messages": True}
    assert_agrees(function, *(numbers(*shape) for shape in shapes), **terms)


def add_in_place(a, b):
    a += b


@each(
    raising(TypeError, lambda x, n: add_in_place(n, x)),
    lambda x, n: add_in_place(x, n),
    lambda x, n: add_in_place(x[1:], x[:-1]),
    raising(ValueError, lambda x, n: add_in_place(np.broadcast_to(x, (2, 4)), 1)),
    lambda x, n: np.add(x, 0.5, out=n, casting="unsafe"),
    lambda x, n: np.add(n, n, dtype=np.float32),
    raising(TypeError, lambda x, n: np.sqrt(n, dtype=np.int64)),
    lambda x, n: np.divmod(n, 3, out=(n, None)),
    raising(TypeError, lambda x, n: np.add(x, 1, x, out=x)),
    raising(TypeError, lambda x, n: np.add(x, 1, out=x[0])),
    raising(TypeError, lambda x, n: np.add(x, 1, out=x, where=n)),
    lambda x, n: (x**0.5, x**-1, x**3, x**4, 2**x, n**3, (n > 0) ** 2, x[0] ** 2),
    lambda x, n: (x == None, x != "a", x == object(), x[0] == None),  # noqa: E711
    lambda x, n: (x[0] == "a", b"a" != x[0], float(x[0]) == "a", np.array_equal(x, [[1], [1, 2]])),
    lambda x, n: ([1, 2, 3, 4] * x, x + range(4), (x[0], 1) + x[1], [x[0]] * np.int64(2)),
    lambda x, n: (-x, +x, abs(x), ~n, divmod(x, 2), 1j * x[0], x[0] * 1j),
    raising(TypeError, lambda x, n: -(n > 0)),
    raising(TypeError, lambda x, n: x + None),
    lambda x, n: (n[0] * 2**62 * 8, n[0] // 0, n.argmax() + 1, -n.argmin(), n.argmax() >= 0),
    lambda x, n: (x.round(), (x / 7).round(2), np.round(n * 13, -1), np.round(x * 0.3j, 1)),
    lambda x, n: (x.clip(0), x.clip(max=n), np.clip(n, 0.5, 2), np.clip(x, 3, 1), np.clip(2, 0, n)),
    raising(TypeError, lambda x, n: np.copyto(n, x)),
    raising(TypeError, lambda x, n: np.copyto(n, 1.5)),
    lambda x, n: np.copyto(x, 2),
)
def test_options_and_operators(function):
    assert_agrees(
        function,
        numbers(4),
        numbers(4, dtype="i8"),
        raises=raised_by(function),
        other_messages=True,
    )


@each(
    lambda x, i: np.add.at(x, i, 1),
    lambda x, i: np.maximum.at(x, (i, i), x[:, 0]),
    lambda x, i: np.multiply.at(x.T, (slice(1, None), i), 2),
    lambda x, i: np.subtract.at(x, 1, i),
    lambda x, i: np.add.at(x.ravel(), i * 3, i),
    raising(IndexError, lambda x, i: np.add.at(x, i + 2, 1)),
)
@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_at(function, dtype):
    assert_agrees(
        function,
        numbers(3, 3, dtype=dtype),
        np.array([0, -1, 2]),
        raises=raised_by(function),
        other_messages=True,
    )


def _every_use(ufunc, x, y, i):
    """Each item is one way to call the ufunc."""
    operands = (x, y)[: ufunc.nin]
    # What NumPy makes of a float that uint32 cannot hold depends on which of its loops runs.
    outs = [x.astype("i8" if x.dtype == "u4" else x.dtype) for _ in range(ufunc.nout)]
    yield lambda: ufunc(*operands)
    yield lambda: ufunc(*operands, *outs, where=i[0] > 1, casting="unsafe")
    yield lambda: ufunc.reduce(x, axis=1)
    yield lambda: ufunc.accumulate(x.T)
    yield lambda: ufunc.outer(x, y)
    yield lambda: (ufunc.at(x, (i[0] // 2, i[1]), *operands[1:]), x)


REDUCE = 2
WRONGLY_REDUCED = (np.power, np.arctan2)
"""On AVX-512, NumPy 2.4's `reduce` of these gives wrong values, so it is no oracle for them."""


def _left_fold(ufunc, x):
    """What `ufunc.reduce(x, axis=1)` means. NumPy's gives only the dtype, or the exception."""
    return functools.reduce(ufunc, x.T.astype(ufunc.reduce(x, axis=1).dtype))


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(x, marks=[] if x == "f4" else [pytest.mark.slow], id=str(x)) for x in DTYPES],
)
@pytest.mark.parametrize("ufunc", UFUNCS, ids=repr)
def test_every_use_of_every_ufunc(ufunc, dtype):
    def use(x, y, i, which):
        return [*_every_use(ufunc, x, y, i)][len(which)]()

    arguments = numbers(2, 3, dtype=dtype), numbers(3, dtype=dtype), np.array([[2, 0, 2]] * 2)
    # Only a loop from one dtype to itself can serve every use. An int has no negative powers.
    is_closed = f"{dtype.char * ufunc.nin}->{dtype.char * ufunc.nout}" in ufunc.types
    errors = (TypeError,) * (not is_closed or dtype.kind == "b") + (ValueError,) * (
        ufunc is np.power
    )
    terms = {"may_raise": errors, "other_messages": True}
    for which in range(6 if ufunc.nin == 2 and ufunc.nout == 1 else 2):
        if which == REDUCE and ufunc in WRONGLY_REDUCED:
            given = (*arguments, "." * which)
            expected = observe(lambda x, *_: _left_fold(ufunc, x), given)
            assert_same_outcome(observe(compiled(use), given), expected, **terms)
        else:
            assert_agrees(use, *arguments, "." * which, run_time_sizes=False, **terms)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_sign_of_a_zero_in_a_tie(dtype, backend):
    def signs(x):
        results = np.maximum(x, -x), np.minimum(x, 0), np.clip(x, 0, 1), np.clip(x, -1, -0.0)
        return [np.signbit(each) for each in results]

    if np.signbit(np.maximum(-0.0, 0.0)) or not np.signbit(np.maximum(0.0, -0.0)):
        pytest.skip("on this processor NumPy does not pick the second of two zeros")
    assert_agrees(signs, np.array([0.0, -0.0] * 9, dtype), run_time_sizes=False, backend=backend)
