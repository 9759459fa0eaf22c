"""Decorators, closures, callbacks, and code from other modules and installed libraries."""

import collections
import contextlib
import dataclasses
import functools
import importlib.util
import logging
import math
import sys
import time
import warnings

import numpy as np
import pytest

import tostatic
from support.python_cases import M, X, Y, agrees, refused, scenario

LABELS = ((np.array([2, 0, 2, 1, 1]),), (np.array([3, 3, 1, 3, 1]),), (np.array([4, 5, 5, 4, 0]),))


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"needs {module}")


def checked(*, finite):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            result = function(*map(np.asarray, args), **kwargs)
            if finite and not np.isfinite(result).all():
                raise FloatingPointError(f"{function.__name__} gave {result!r}")
            return result

        return wrapper

    return decorate


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function, self.calls = function, 0

    def __call__(self, *args):
        self.calls += 1
        return self.function(*args)

    def __get__(self, instance, owner):
        return functools.partial(self, instance)


class Announce(contextlib.ContextDecorator):
    def __enter__(self):
        print("in")

    def __exit__(self, *exception):
        print("out")


@contextlib.contextmanager
def announcing(name):
    print(name)
    yield


@checked(finite=True)
@np.errstate(invalid="ignore")
@Announce()
@announcing("root")
def root(x, *, shift=0):
    return np.sqrt(x + shift)


@agrees(raises=FloatingPointError)
def test_stacked_decorators(x):
    return root(x, shift=2), np.errstate(all="ignore")(np.log)(x), root.__name__


@scenario
def test_class_as_decorator(jit):
    class Solver:
        @Counted
        def residual(self, x):
            return x * x - 2

    @jit
    def solve(x):
        residual = Counted(Solver().residual)
        while abs(residual(x)) > 1e-9:
            x -= residual(x) / (2 * x)
        return x, residual.calls

    yield solve(1.0), solve(30.0), vars(Solver)["residual"].calls


def _compose(*functions):
    return functools.reduce(lambda f, g: lambda x: g(f(x)), functions)


def _adam(rate):
    mean, steps = 0.0, 0

    def update(gradient):
        nonlocal mean, steps
        steps += 1
        mean = 0.9 * mean + 0.1 * gradient
        return rate * mean / (1 - 0.9**steps)

    return update


@agrees(cpu=True)
def test_closures(x):
    update, late = _adam(0.1), [lambda: k * x for k in range(3)]  # noqa: B023
    activation = {"up": np.exp, "down": lambda v: -v}["up" if x[0] > 0 else "down"]
    for _ in range(20):
        x = x - update(2 * x)
    return _compose(activation, np.abs, lambda v: v + 1)(x), [each() for each in late]


@agrees()
def test_function_chosen_by_the_data(x):
    if x.sum() > 0:
        scale = x.max()

        def f(v):
            return v / scale
    else:
        f = functools.partial(np.multiply, x.min())
    return f(x)


@agrees()
def test_closure_made_in_each_iteration(x):
    for k in range(30):
        step = functools.partial(lambda rate, v: v - rate * v, 1 / (k + 2))
        x = step(x)
    return x, step(x)


def _tree_map(function, *trees):
    if isinstance(trees[0], dict):
        return {key: _tree_map(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], list | tuple):
        return type(trees[0])(_tree_map(function, *items) for items in zip(*trees, strict=True))
    return function(*trees)


@agrees(({"w": [X, (Y, 2.0)], "b": M},))
def test_nested_parameters(tree):
    for _ in range(10):
        tree = _tree_map(lambda a, b: a - 0.1 * b, tree, _tree_map(np.tanh, tree))
    return tree


@dataclasses.dataclass
class Result:
    x: np.ndarray
    message: str
    history: list


@agrees((X, 1e-3), (X, 1e-30), programs=1)
def test_result_objects_and_messages(x, tolerance):
    history = collections.defaultdict(list)
    for step in range(40):
        x = x / 2
        history["norm"].append(np.linalg.norm(x))
        if history["norm"][-1] < tolerance:
            message = f"converged in {step} steps"
            break
    else:
        message = "gave up"
    return Result(x, message, history["norm"])


@agrees((X, 1e-3), (X, 1e-30), programs=1)
def test_text_made_in_a_loop(x, tolerance):
    status = "not started"
    while x.max() > tolerance:
        x = x / 2
        status = f"peak {x.max():.2e}"
    print(status.upper())
    return status


@agrees((X,), (Y,), merged_numbers=True)
def test_optional_entries(x):
    report = {"mean": x.mean()}
    if x.min() < -2:
        report["outlier"] = x.min()
    return report, "outlier" in report, report.get("outlier", 0.0)


@agrees(*LABELS, programs=1)
def test_distinct_values(labels):
    return len(set(labels)), sorted(set(labels.tolist())), 3 in set(labels), set(labels)


@agrees(*LABELS, programs=1)
def test_votes(labels):
    votes = collections.Counter(labels[k] for k in (4, 3, 2, 1))
    best, count = votes.most_common(1)[0]
    return best, count, votes[1], len(votes), collections.Counter(labels).most_common()


def _batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


@agrees((np.arange(40.0),))
def test_generator_of_batches(x):
    total = 0
    for _ in range(10):
        for k, batch in enumerate(_batches(x, 16)):
            total += k * batch.mean()
    return total


def _newton_steps(x):
    while True:
        x = (x + 2 / x) / 2
        yield x


@agrees((1.0,), (50.0,), programs=1)
def test_endless_generator_stopped_by_the_data(x):
    for steps, guess in enumerate(_newton_steps(x)):  # noqa: B007
        if abs(guess * guess - 2) < 1e-9:
            break
    return guess, steps


def _positive(x):
    for value in x:
        if value > 0:
            yield value


@agrees()
def test_generator_that_filters(x):
    return sum(_positive(x)), list(_positive(x)), [2 * value for value in _positive(x)]


@needs("tqdm")
@agrees((np.arange(30.0),))
def test_progress_bar(x):
    from tqdm import tqdm, trange

    for _ in trange(50, disable=True):
        x = x * 0.9
    with tqdm(enumerate(x), total=30, file=sys.stderr) as bar:
        for k, value in bar:
            x[k] = value + k
            bar.set_postfix(value=value)
    return x


@needs("sklearn")
@agrees((M,))
def test_installed_library(m):
    from packaging.version import Version
    from sklearn.utils.extmath import squared_norm

    scale = 2 if Version(np.__version__) >= Version("2.0") else 3
    return squared_norm(m) * scale


@agrees()
def test_scipy_optimize_result(x):
    from scipy.optimize import OptimizeResult

    result = OptimizeResult(x=x * 2, success=x.sum() > 0)
    result.nit = 3
    return dict(result), result.x


@agrees()
def test_global_settings(x):
    old = np.seterr(all="ignore")
    logging.getLogger("unheard").debug("%s", x)
    warnings.filterwarnings("ignore", message="nothing in particular")
    time.sleep(0)
    np.seterr(**old)
    return np.log(x)


@scenario
def test_writing_a_file(jit):
    import tempfile

    @jit
    def f(x, path):
        with open(path, "w") as file:
            for value in x:
                file.write(f"{value:.1f}\n")
            print("end", file=file)

    with tempfile.NamedTemporaryFile("r") as file:
        f(X, file.name)
        yield file.read()


def test_wrong_call_raises_what_python_raises():
    f = tostatic.to_static(lambda x: _adam(x, 1), backend="reference")
    with pytest.raises(TypeError, match="takes 1 positional argument but 2"):
        f(X)


@refused("scipy.optimize.brentq")
def test_unknown_extension(x):
    from scipy.optimize import brentq

    return brentq(lambda t: t - x[0], -9, 9)  # refused


@refused("MaskedArray", np.ma.array(X))
def test_subclass_of_ndarray(x):
    return x.sum()  # refused


@scenario
def test_equal_results_are_separate_arrays(jit):
    def f(x):
        y = x + 1
        return y, y.copy(), x + 1, np.zeros(4), {"m": np.zeros(4)}["m"], y[::2]

    results = jit(f)(X)
    yield [[np.shares_memory(a, b) for a in results] for b in results]


@agrees((np.array([250, 7, 130], np.uint8),))
def test_a_python_int_that_meets_a_pixel_does_not_wrap(pixels):
    out = np.zeros(len(pixels))
    for position, pixel in enumerate(pixels):
        out[position] = min(pixel, 100) * 3
    return out


def euclid(a, b):
    return a if b == 0 else euclid(b, a % b)


def bisection(function, low, high, *, steps):
    middle = (low + high) / 2
    if high - low < 1e-9:
        return middle, steps
    if function(middle) > 0:
        return bisection(function, low, high=middle, steps=steps + 1)
    return bisection(function, middle, high, steps=steps + 1)


@agrees(programs=1)
def test_tail_calls_that_end_on_the_data(x):
    root = bisection(lambda z: z**3 - x[0], x.min() - 5, x.max() + 5, steps=0)
    return root, euclid(int(x[2] * 84), int(abs(x[3]) * 60))


def countdown(n):
    return n if n == 0 else countdown(n - 1)


def test_an_endless_tail_call_still_raises():
    with pytest.raises(RecursionError):
        tostatic.to_static(lambda x: countdown(x[0]), backend="reference")(np.array([0.5]))


def test_tail_calls_follow_a_change_of_the_recursion_limit():
    compiled = tostatic.to_static(lambda x: countdown(x[0]), backend="reference")
    limit = sys.getrecursionlimit()
    assert compiled(np.array([3])) == 0
    sys.setrecursionlimit(limit + 200)
    try:
        assert compiled(np.array([limit + 10])) == 0
    finally:
        sys.setrecursionlimit(limit)


def square_root(guess, x):
    return guess if abs(guess * guess - x) < 1e-12 else square_root((guess + x / guess) / 2, x)


def test_tail_calls_that_end_on_the_data_have_gradients():
    slope = tostatic.to_static(tostatic.grad(lambda x: square_root(x, x)), backend="reference")
    assert slope(np.float64(4)) == pytest.approx(0.25)


def series(x):
    total, product = np.zeros_like(x), 1
    for n in range(1, 30):
        product *= n
        total = total + x**n / math.factorial(n) + x / product + 1 / 8**n
    return total


def test_ints_that_outgrow_64_bits_in_a_short_loop():
    compiled = tostatic.to_static(series, backend="reference")
    for x in (X, -X, X / 2):
        np.testing.assert_allclose(compiled(x), series(x))
    assert compiled.cache_info().misses == 2


@agrees((X, 0), (-X, 0), (-X, 1), (-X, 2), raises=NameError)
def test_a_closure_reads_a_variable_that_may_be_unbound(x, reader):
    def scaled():
        return x * gain if x[0] else x

    if x.sum() > 0:
        gain = 2.0
    if reader == 0:
        return scaled()
    return (lambda: gain)() if reader == 1 else x * gain


@agrees()
def test_ranges_with_equal_items_are_told_apart(x):
    steps = range(0, 3, 2) if x.sum() > 0 else range(0, 4, 2)
    return x * steps.stop


@agrees()
def test_a_bare_annotation_evaluates_its_target(x):
    items = [x, x, x, x]
    items.pop().size: int
    items.pop()[: len(items.pop())]: int
    return len(items)
