"""The functions with Paddle's signatures: eagerly, compiled for any size, and differentiated."""

import numpy as np
import pytest
import scipy.special

import tostatic as paddle
from support.differences import assert_close, by_differences, by_tape
from tostatic import static
from tostatic.runtime.tensor.array_functions import METHODS

X = np.random.default_rng(0).uniform(0.5, 2, (4, 3))
ELEMENTWISE = "abs sign floor ceil square sqrt exp log log1p sin cos tanh isnan isfinite"
BINARY = "add subtract multiply divide maximum minimum equal not_equal less_equal greater_equal pow"

CASES = {
    "elementwise": (
        lambda x: [getattr(paddle, name)(x) for name in ELEMENTWISE.split()] + [x.rsqrt()],
        lambda x: [getattr(np, name)(x) for name in ELEMENTWISE.split()] + [x**-0.5],
    ),
    "binary": (
        lambda x: [getattr(paddle, name)(x, x[0] * 0.9) for name in BINARY.split()],
        lambda x: [getattr(np, name)(x, x[0] * 0.9) for name in BINARY.split()],
    ),
    "logic": (
        lambda x: [
            paddle.logical_and(paddle.less_than(x, 1.5), paddle.greater_than(x, 1)),
            paddle.logical_or(paddle.logical_not(x > 1), x > 1.5),
            paddle.all(x > 1, 1),
            paddle.any(x > 1, keepdim=True),
            paddle.allclose(x, x + 1e-9),
            paddle.where(x > 1, x, -x),
            paddle.clip(x, max=1.5),
            paddle.cast(x, "int32"),
        ],
        lambda x: [
            (x < 1.5) & (x > 1),
            (x <= 1) | (x > 1.5),
            (x > 1).all(1),
            np.ones((1, 1), bool),
            np.True_,
            np.where(x > 1, x, -x),
            np.minimum(x, 1.5),
            x.astype(np.int32),
        ],
    ),
    "reductions": (
        lambda x: [
            *(each(x, [0], keepdim=True) for each in (paddle.mean, paddle.sum, paddle.prod)),
            *(each(x, 1) for each in (paddle.max, paddle.min, paddle.argmax, paddle.argmin)),
            paddle.var(x, 0),
            paddle.std(x, unbiased=False),
            paddle.logsumexp(x * 900, -1),
            paddle.logsumexp(x),
            paddle.cumsum(x),
            x.sum(axis=[0, 1], keepdim=True),
        ],
        lambda x: [
            *(each(x, 0, keepdims=True) for each in (np.mean, np.sum, np.prod)),
            *(each(x, 1) for each in (np.max, np.min, np.argmax, np.argmin)),
            x.var(0, ddof=1),
            x.std(),
            scipy.special.logsumexp(x * 900, -1),
            scipy.special.logsumexp(x),
            x.cumsum(),
            x.sum(keepdims=True),
        ],
    ),
    "products": (
        lambda x: [x.matmul(x, transpose_y=True), x.matmul(x, True), paddle.einsum("ij->j", x)],
        lambda x: [x @ x.T, x.T @ x, x.sum(0)],
    ),
    "shapes": (
        lambda x: [
            paddle.shape(x),
            x.numel(),
            paddle.reshape(x, [0, 1, -1]),
            paddle.reshape(x, [paddle.shape(x)[0] * 3]),
            paddle.transpose(x, [1, 0]),
            paddle.squeeze(x.unsqueeze([0, -1]), 0),
            paddle.flatten(paddle.stack([x, x]), 1),
            x.expand([2, -1, 3]),
            paddle.tile(x, [1, 2]),
            paddle.flip(x, [0]),
            paddle.concat([x, x], axis=-1),
            *paddle.split(x, 3, axis=1),
            *paddle.split(x, [1, -1, 1]),
        ],
        lambda x: [
            np.array(x.shape),
            np.array(x.size),
            x[:, None],
            x.ravel(),
            x.T,
            x[..., None],
            np.stack([x.ravel()] * 2),
            np.stack([x, x]),
            np.hstack([x, x]),
            x[::-1],
            np.hstack([x, x]),
            *np.hsplit(x, 3),
            *np.split(x, [1, -1]),
        ],
    ),
    "selections": (
        lambda x: [
            paddle.gather(x, paddle.to_tensor([[2], [0], [2]])),
            paddle.gather(x, paddle.to_tensor([1]), axis=1),
            paddle.tril(x, -1),
            paddle.triu(x),
            paddle.sort(x, 0, descending=True),
            paddle.argsort(x.floor(), 0, descending=True),
            *paddle.topk(x, 2, axis=0),
            *paddle.topk(x, paddle.to_tensor(1), largest=False),
        ],
        lambda x: [
            x[[2, 0, 2]],
            x[:, 1:2],
            np.tril(x, -1),
            np.triu(x),
            -np.sort(-x, 0),
            np.argsort(-np.floor(x), 0, kind="stable"),
            -np.sort(-x, 0)[:2],
            np.argsort(-x, 0)[:2],
            x.min(1, keepdims=True),
            x.argmin(1, keepdims=True),
        ],
    ),
    "creation": (
        lambda x: [
            paddle.zeros(paddle.shape(x)),
            paddle.ones([x.shape[0]], "int32"),
            paddle.full([2], x[0, 0], x.dtype),
            paddle.full_like(x, 2),
            paddle.eye(x.shape[0]),
            paddle.arange(x.shape[0]),
            paddle.linspace(0, 1, 5),
            paddle.assign(x * 2, paddle.zeros_like(x)),
            paddle.assign(x) + paddle.ones_like(x),
        ],
        lambda x: [
            np.zeros(x.shape, np.float32),
            np.ones(len(x), np.int32),
            x[0, [0, 0]],
            x * 0 + 2,
            np.eye(len(x), dtype=np.float32),
            np.arange(len(x)),
            np.linspace(0, 1, 5, dtype=np.float32),
            x * 2,
            x + 1,
        ],
    ),
}


def assert_tensors_equal(found, expected):
    for tensor, array in zip(found, expected, strict=True):
        assert isinstance(tensor, paddle.Tensor)
        np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, oracle = CASES[name]
    spec = [paddle.InputSpec([None, 3], "float64")]
    compiled = paddle.to_static(function, input_spec=spec, backend="reference")
    for x in (X, X[:3]):
        for run in (function, compiled):
            assert_tensors_equal(run(paddle.to_tensor(x)), oracle(x))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    def total_of(function):
        return lambda x: sum((y * y).sum() * 1e-3 for y in function(x) if y.dtype == "float64")

    function, oracle = map(total_of, CASES[name])
    expected = by_differences(oracle, X)
    assert_close(by_tape(function, X), expected, 1e-5)
    assert_close([paddle.grad(function)(paddle.to_tensor(X)).numpy()], expected, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_on_the_variables_of_a_program(name):
    function, oracle = CASES[name]
    with static.program_guard(main := static.Program(), static.Program()):
        results = function(paddle.to_tensor(static.data("x", [None, 3], "float64")))
    found = static.Executor(backend="reference").run(main, {"x": X}, results, static.Scope())
    assert_tensors_equal(map(paddle.to_tensor, found), oracle(X))


def test_draws_repeat_under_a_seed_whether_or_not_they_are_compiled():
    def draw(count):
        return (
            paddle.randint(2, 5, [count]),
            paddle.randperm(count),
            paddle.uniform([count], min=3, max=4),
        )

    runs = []
    for run in (draw, paddle.to_static(draw, backend="reference")):
        paddle.seed(1)
        runs.append([each.tolist() for count in (40, 50) for each in run(count)])
    numbers, order, floats = runs[0][:3]
    assert runs[0] == runs[1]
    assert {*numbers} == {2, 3, 4} and 3 <= min(floats) < max(floats) < 4
    assert order != sorted(order) == [*range(40)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: paddle.split(x, [1, 1]), "total of 2 do not fit an axis of size 4"),
        (lambda x: paddle.split(x, [5, -1]), "total of 5 do not fit"),
        (lambda x: paddle.split(x, [-1, -1]), "only one"),
        (lambda x: paddle.split(x, [-2, 6]), "at least 0"),
        (lambda x: paddle.topk(x, 5, axis=0), "cannot take 5 of 4"),
        (lambda x: paddle.flatten(x, 1, 0), "comes after"),
    ],
)
def test_mistakes(mistake, message):
    spec = [paddle.InputSpec([None, 3], "float64")]
    for run in (mistake, paddle.to_static(mistake, input_spec=spec, backend="reference")):
        with pytest.raises(ValueError, match=message):
            run(paddle.to_tensor(X))


def test_every_extra_method_is_a_public_function():
    assert all(getattr(paddle, name) is function for name, function in METHODS.items())
