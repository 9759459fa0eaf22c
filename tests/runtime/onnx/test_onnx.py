"""Exported functions pass the checker, and ONNX Runtime computes what NumPy does."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.special

import tostatic
from support import workloads
from support.samples import each, numbers
from tostatic import InputSpec

VECTOR = InputSpec([None], "float64")
WEIGHTS = numbers(3, 3) / 8


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.anything"


@pytest.fixture
def exported(path):
    def export(function, specs):
        tostatic.onnx.export(function, path, specs)
        assert [*path.parent.iterdir()] == [path]
        onnx.checker.check_model(onnx.load(path, "protobuf"), full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(path, options)
        names = [each.name for each in session.get_inputs()]
        return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))

    return export


def assert_agrees(got, wanted, tolerance=1e-12):
    for ours, theirs in zip(got, workloads.leaves(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def settle(x, tolerance):
    steps, sizes = 0, []
    while np.abs(x).sum() > tolerance:
        if x[0, 0] > 0:
            x = np.tanh(x @ WEIGHTS) / 2
        else:
            x = -x / 3
        sizes.append(np.abs(x).max())
        steps += 1
    return {"positive": x[x > 0], "history": (steps, np.array(sizes))}


def test_loops_branches_dynamic_dimensions_and_names(exported, path):
    run = exported(settle, [InputSpec([None, 3], "float64", "points"), InputSpec([], "float64")])
    for rows, tolerance in [(4, 1e-3), (1, 0.5), (0, 1.0), (2, 100.0)]:
        x = numbers(rows, 3)
        assert_agrees(run(x, np.array(tolerance)), settle(x, tolerance))
    graph = onnx.load(path, "protobuf").graph
    assert [each.name for each in graph.input] == ["points", "tolerance"]
    assert [each.name for each in graph.output] == ["positive", "history_0", "history_1"]
    assert [x.dim_param or x.dim_value for x in graph.input[0].type.tensor_type.shape.dim] == [
        "points_size_0",
        3,
    ]
    (loop,) = [node for node in graph.node if node.op_type == "Loop"]
    assert "If" in [node.op_type for node in loop.attribute[0].g.node]


@pytest.mark.parametrize("name", ["conjugate_gradient", "greedy_decode", "kmeans", "viterbi"])
def test_workloads(exported, name):
    workload = workloads.load(name)
    inputs = workload.make_inputs("test")
    arrays = workloads.leaves([x for x in inputs if isinstance(x, np.ndarray | dict)])
    got = exported(workload.run, inputs)(*arrays)
    assert_agrees(got, workload.run(*inputs), max(workload.RTOL, 1e-9))


@each(
    lambda x: x.transpose(1, 0, 2).reshape(x.shape[1], -1),
    lambda x: x.reshape(-1, 2, 2).transpose(2, 0, 1)[1],
    lambda x: (x[::-1, 1:, ::2], x[-1], x[:, None, 0] * x[:, :, :1]),
    lambda x: (x[[1, 0]], x[:, np.array([[2], [0]])], x[[0, 1], [2, 1]], x[..., [3]]),
    lambda x: np.concatenate([x, x[:, :1] * 2], axis=1),
    lambda x: (x @ x[0].T, np.einsum("bij,bkj->bik", x, x)),
    lambda x: (np.sort(x, axis=1), np.argsort(x, kind="stable"), x.cumsum(axis=0)),
    lambda x: (x.std(axis=(0, 2)), (x > 0).sum(), x.astype(int).sum(axis=1), x.argmin(axis=1)),
    lambda x: (x, 3, len(x), x.astype(int) ** 3),
    lambda x: (x.cumprod(axis=1), np.minimum.accumulate(x[0, 0]), x[:, :0].cumprod(axis=1)),
    lambda x: (x.astype(int).prod(axis=(0, 2)), 3 ** np.arange(9 * len(x)), 2 ** len(x) << len(x)),
)
def test_array_expressions(exported, function):
    x = numbers(2, 3, 4)
    for spec in (x, InputSpec([None, None, 4], "float64")):
        assert_agrees(exported(function, [spec])(x), function(x))


def test_error_functions_in_float64(exported):
    def both(x):
        return scipy.special.erf(x), scipy.special.erfc(x)

    x = np.concatenate([np.linspace(-7, 26, 3001), [1e-300, 0, np.inf, -np.inf, np.nan]])
    for got, wanted in zip(exported(both, [VECTOR])(x), (math.erf, math.erfc), strict=True):
        np.testing.assert_allclose(got, [*map(wanted, x)], 4e-15)


def test_a_long_float32_sum_stays_accurate(exported):
    x = np.full(2**21, 0.1, np.float32)
    assert_agrees(exported(np.sum, [InputSpec([None])])(x), x.sum(), 1e-6)


def test_a_failed_check_fails_the_run_and_names_the_line(exported):
    def pick(x, i):
        for _ in range(i):
            if x[0] < 0:
                raise ValueError("negative")
        return x[i]

    run = exported(pick, [VECTOR, InputSpec([], "int64")])
    assert run(np.array([1.0, 2.0]), np.array(1)) == [2.0]
    line = pick.__code__.co_firstlineno
    with pytest.raises(Exception, match=f"ValueError at test_onnx.py:{line + 3}"):
        run(np.array([-1.0, 2.0]), np.array(1))
    with pytest.raises(Exception, match=f"at test_onnx.py:{line + 4}"):
        run(np.array([1.0, 2.0]), np.array(-3))


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: scipy.special.gammaln(x), "`lgamma` on float64 has no ONNX form"),
        (lambda x: np.fft.fft(x).real, "`numpy.fft.fft` has no ONNX form"),
        (lambda x: x * 1j, "no complex numbers"),
        (lambda x: x.fill(0), "it writes to `x`"),
        (lambda x: x if x[0] else None, "a value whose type depends on the data"),
    ],
)
def test_what_has_no_form_is_refused_by_line(path, function, message):
    with pytest.raises(tostatic.TranslationError, match=message) as caught:
        tostatic.onnx.export(function, path, [VECTOR])
    if "type depends" not in message:
        assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno)
    assert not path.exists()


def test_a_result_may_be_an_argument_on_one_path_and_a_scalar_on_another(exported):
    run = exported(lambda n: n if n < 2 else n - 1, [InputSpec([], "int64")])
    assert [run(np.array(n)) for n in (1, 5)] == [[1], [4]]


def test_recursion_is_refused_by_name(path):
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    with pytest.raises(tostatic.TranslationError, match="fib` has no ONNX form: it is recursive"):
        tostatic.onnx.export(fib, path, [InputSpec([], "int64")])
