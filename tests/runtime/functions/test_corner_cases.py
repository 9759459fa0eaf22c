"""Unusual arguments, at which a function's simplest composition would differ from NumPy."""

import cmath
import math
import operator

import numpy as np
import pytest

import tostatic
from support.agreement import assert_agrees, compiled, defined
from tostatic.runtime.base.numpy_release import numpy_is_before

VALUES = {
    "x": np.array([3.0, -1.0, 2.5, 0.0, 7.0, 2.5]),
    "m": np.arange(12.0).reshape(3, 4),
    "i": np.array([3, 0, 2]),
    "s": np.float64(2.5),
    "inf": np.float64("inf"),
    "k": np.int64(2),
    "far": np.int64(2**62 + 1),
    "byte": np.uint8(5),
    "huge": np.uint64(2**63 + 5),
}
MODULES = {"np": np, "math": math, "cmath": cmath, "operator": operator}
NAN_AMONG_BINS = (
    (tostatic.TranslationError, "do not increase")
    if numpy_is_before(2, 6)
    else (ValueError, "monotonically")
)


def case(expression):
    used = compile(expression, "", "eval").co_names
    names = [name for name in VALUES if name in used]
    return defined(expression, names, MODULES), *(VALUES[name].copy() for name in names)


@pytest.mark.parametrize(
    "expression",
    [
        "np.arange(0, s, inf), np.arange(0, -s, inf), np.arange(s, s, inf), np.arange(1, byte)",
        "np.arange(k, 100, 300, dtype=np.uint8), np.arange(-k, -9, dtype=np.uint8)",
        "cmath.rect(inf, 0), cmath.rect(0, inf), cmath.rect(-s, 0), cmath.rect(s, 1)",
        "np.gradient(1 / x, np.arange(6.0)), np.gradient(1 / x, np.arange(6.0) ** 2)",
        "np.triu(m, byte - 5), np.triu_indices(3, byte - 5), np.var(x, ddof=byte + 3)",
        "np.tril_indices(3, far), np.triu_indices(3, -far), x[:huge].copy()",
        "np.rot90(m, 1.0).copy(), np.linalg.norm(m, axis=0.0), x.reshape(None).copy()",
        "np.tensordot(m, m, np.array([0, 0])), np.take(x, [1, 2], out=i[:2]).copy()",
        "np.matmul(m, m.T, out=np.zeros((2, 3, 3))), np.matmul(x, x, out=np.zeros(3))",
        "np.matmul(m[None], m[0], out=(np.zeros((2, 3)),)), np.dot(x, x, out=np.zeros(()))",
        "np.matmul(m[None], m.T, out=np.zeros((3, 3)))",
        "s.flags.writeable, x.flags.writeable",
    ],
)
def test_agrees(expression):
    assert_agrees(*case(expression))


@pytest.mark.parametrize("bins", ["[0, s, np.nan]", "[np.nan, s, 0]"])
def test_a_nan_among_the_bins(bins):
    error = () if numpy_is_before(2, 6) else ValueError
    assert_agrees(*case(f"np.digitize(x, {bins})"), raises=error)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("np.arange(k, 1000, 300, dtype=np.uint8)", OverflowError),
        ("np.fill_diagonal(m.astype(np.uint8), [300])", OverflowError),
        ("np.interp(x, [0, 3], [0, 1], left=x)", TypeError),
        ("np.argmax(m, 0, out=x[:4])", TypeError),
        ("np.sum(m, True)", TypeError),
        ("np.matmul(np.stack([m, m]), m.T, out=np.zeros((3, 3)))", ValueError),
        ("operator.imatmul(m[:, :3], x[:3])", ValueError),
        ("np.random.normal(**{'lambda': s})", TypeError),
    ],
)
def test_raises_as_numpy_does(expression, error):
    assert_agrees(*case(expression), raises=error, other_messages=True)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("operator.index(huge)", OverflowError, "out of bounds for int64"),
        ("list(range(huge - 2, huge))", OverflowError, "out of bounds for int64"),
        ("math.lcm(huge, 1)", OverflowError, "out of bounds for int64"),
        ("np.arange(byte, 0, -1)", tostatic.TranslationError, "wraps around in uint8"),
        ("np.digitize(x, [s, np.nan])", *NAN_AMONG_BINS),
        ("x[[0, 9]]", IndexError, "index 9 is out of bounds"),
    ],
)
def test_names_the_cause(expression, error, message):
    function, *args = case(expression)
    with pytest.raises(error, match=message):
        compiled(function)(*args)


def test_a_gradient_through_bytes_is_refused():
    def loss(x):
        return np.frombuffer(x.tobytes()).sum()

    with pytest.raises(tostatic.TranslationError, match="through the bytes of a float"):
        compiled(tostatic.grad(loss))(VALUES["x"])
