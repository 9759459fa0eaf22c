"""`try`, `with` and `raise` around code that fails on some data only."""

import contextlib
import gc
import math
import os

import numpy as np
import pytest

import tostatic
from support.agreement import assert_calls_agree
from support.python_cases import M, X, Y, agrees, refused, scenario

SINGULAR = np.ones((2, 2))
INDICES = ((X, np.array(1)), (X, np.array(7)), (X, np.array(-2)))
WITH_ZEROS = ((X,), (np.array([1.0, 0.0, 2.0, 0.0]),), (np.zeros(4),))
LONG = ((np.arange(1.0, 31),), (np.arange(-9.0, 21),), (np.arange(30.0),))


@agrees(*INDICES, cpu=True, programs=1, merged_numbers=True)
def test_index_with_default(x, i):
    try:
        return x[i]
    except IndexError:
        return -1.0


@agrees((1.0, 2.0), (1.0, 0.0), programs=1)
def test_all_four_clauses(a, b):
    try:
        print("dividing")
        ratio = a / b
        print("divided")
    except ZeroDivisionError as error:
        print(f"{type(error).__name__}: {error}", repr(error), error.args[0])
        ratio = math.inf
    else:
        ratio += 1
    finally:
        print("done", ratio)
    return ratio


@agrees((M,), (SINGULAR,), (-M,), cpu=True, programs=1)
def test_cholesky_with_jitter(a):
    jitter = 0.0
    for _ in range(12):
        try:
            factor = np.linalg.cholesky(a + jitter * np.eye(2))
            break
        except np.linalg.LinAlgError:
            jitter = max(jitter * 10, 1e-6)
    else:
        return None
    return factor, jitter


@agrees((M, X[:2]), (SINGULAR, X[:2]), programs=1)
def test_solve_or_least_squares(a, b):
    result = {}
    try:
        result["x"] = np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        result["x"] = np.linalg.pinv(a) @ b
    return result


@agrees((M,), (SINGULAR,), raises=RuntimeError, programs=1)
def test_raise_from(a):
    try:
        return np.linalg.inv(a)
    except Exception as error:
        raise RuntimeError(f"no inverse: {error}") from error


def test_raise_while_handling():
    @tostatic.to_static(backend="reference")
    def f(x):
        try:
            return 1 / float(x[1])
        except ZeroDivisionError:
            raise ValueError("zero")  # noqa: B904

    with pytest.raises(ValueError, match="zero") as caught:
        f(np.zeros(2))
    assert type(caught.value.__context__) is ZeroDivisionError


@agrees(*LONG, cpu=True, programs=1)
def test_try_in_a_loop(x):
    logs, skipped = [], 0
    for value in x.tolist():
        try:
            logs.append(math.log(value) / (value - 5))
        except ValueError:
            skipped += 1
            continue
        except ZeroDivisionError:
            logs.append(0.0)
        x[0] += 1
    return logs, skipped


@agrees(*LONG, cpu=True, programs=1)
def test_loop_in_a_try_keeps_its_progress(x):
    total, seen = 0.0, []
    try:
        for i in range(len(x)):
            seen.append(i)
            for j in range(8):
                x[i] += 0.0 * j
                total += 1 / float(x[i])
            x[i] = -x[i]
    except ZeroDivisionError as error:
        return "failed", i, total, seen, str(error)
    return "ok", total


class NotConverged(RuntimeError):
    def __init__(self, steps, last):
        super().__init__(f"no luck after {steps} steps")
        self.steps, self.last = steps, last


def _iterate(x):
    for step in range(20):
        x = x * x
        if x.max() > 1e3:
            raise NotConverged(step, x)
    return x


@agrees((X,), (X / 10,), cpu=True, programs=1)
def test_own_exception_from_a_helper(x):
    try:
        y = _iterate(x)
    except NotConverged as error:
        print(error)
        return error.last / error.steps
    return y + 1


def _validated(x):
    if x.sum() < 0:
        raise ValueError(f"negative: {x.sum()}")
    if x[0] > 1:
        raise ArithmeticError("too large")
    return x


@agrees((X,), (Y,), (X * 4,), raises=ArithmeticError, programs=1)
def test_only_matching_clauses_catch(x):
    try:
        try:
            x = _validated(x)
        except (KeyError, TypeError):
            print("never")
        finally:
            print("inner")
    except ValueError as error:
        print("outer", error)
        x = -x
    return x


@agrees(*INDICES, raises=IndexError)
def test_reraise(x, i):
    try:
        x[i] = 0
    except IndexError:
        print("bad index", i)
        x[0] = 9
        raise


@agrees(*INDICES, merged_numbers=True)
def test_failure_in_a_handler(x, i):
    try:
        try:
            return x[i + 3]
        except IndexError:
            return x[i] * 10
    except LookupError:
        return 0.0


@agrees(*WITH_ZEROS, (np.array([1.0, 2, 3, 0]),))
def test_many_places_that_may_fail(x):
    stage = 0
    try:
        inverses = [1 / value for value in x.tolist()]
        stage = 1
        more = {k: 1 / (value - 1) for k, value in enumerate(x.tolist())}
    except ZeroDivisionError:
        return stage
    return inverses, more


@agrees()
def test_exceptions_that_do_not_depend_on_the_data(x):
    items = iter([1, 2])
    total = 0
    while True:
        try:
            total += next(items)
        except StopIteration:
            break
    try:
        import a_module_that_is_not_there  # noqa: F401
    except ImportError:
        total += 1
    try:
        x @ np.ones(3)
    except ValueError:
        total += {"a": 1}.get("b", 5)
    try:
        return len(x[0])
    except TypeError:
        return x * total


@agrees(*INDICES, merged_numbers=True)
def test_certain_failure_after_a_possible_one(x, i):
    try:
        y = x[i]
        return {}["missing"]
    except KeyError:
        return y
    except IndexError:
        return 0.0


class Counter:
    def __init__(self):
        self.depth, self.log = 0, []

    def __enter__(self):
        self.depth += 1
        return self

    def __exit__(self, kind, error, traceback):
        self.depth -= 1
        self.log.append("failed" if kind is not None else "left")
        return False


@contextlib.contextmanager
def _scaled(x, factor):
    x *= factor
    try:
        yield x
    finally:
        x /= factor
        print("restored")


@agrees(*[(*args, Counter()) for args in INDICES], raises=IndexError, cpu=True, programs=1)
def test_clean_ups_run_on_the_way_out(x, i, counter):
    with counter as entered, _scaled(x, 2.0), np.errstate(all="ignore"):
        try:
            return x[i] * entered.depth
        finally:
            x[0] += 1


@agrees(*[(*args, Counter()) for args in INDICES])
def test_clean_ups_run_on_the_way_to_a_handler(x, i, counter):
    try:
        with counter, _scaled(x, 2.0):
            value = x[i]
    except IndexError:
        value = x[0]
    return value, counter.depth


@agrees((M,), (SINGULAR,), raises=np.linalg.LinAlgError)
def test_finally_around_a_host_op(a):
    try:
        return np.linalg.inv(a)
    finally:
        print("cleaned up")


def _checked_root(x):
    if (x < 0).any():
        raise KeyError("negative")
    return np.sqrt(x)


@agrees((X,), (X * X,))
def test_what_py_func_raises(x):
    try:
        return tostatic.py_func(_checked_root, x, out=tostatic.InputSpec([None], "float64"))
    except LookupError as error:
        print(repr(error))
        return x


@agrees(*INDICES, merged_numbers=True)
def test_suppress(x, i):
    value = 0.0
    with contextlib.suppress(IndexError):
        value = x[i]
        print("found")
    return value


@scenario
def test_writes_before_a_caught_failure(jit):
    state = {"calls": 0, "failures": 0}

    @jit
    def f(x, i):
        try:
            state["calls"] += 1
            value = x[i]
            state["calls"] += 10
            return value
        except IndexError:
            state["failures"] += 1

    for args in INDICES:
        yield f(*args), state


def test_overflow_of_a_staged_int_is_never_caught():
    @tostatic.to_static(backend="reference")
    def f(x):
        try:
            return int(x[0]) ** 2 * int(x[1])
        except Exception:  # noqa: BLE001
            return 0

    assert f(np.array([2, 3])) == 12
    with pytest.raises(OverflowError):
        f(np.array([2**40, 3]))


def _safely(x, i):
    try:
        yield x[i]  # refused
    except IndexError:
        yield 0.0


@refused("yield", *INDICES[0])
def test_try_that_holds_a_yield(x, i):
    return list(_safely(x, i))


@agrees((np.arange(9.0), Counter()))
def test_write_that_is_undone_after_a_print(x, counter):
    for value in x:
        counter.depth = 1
        print(value)
        counter.depth = 0


@agrees(*LONG)
def test_variable_that_only_the_handler_reads(x):
    stage = "start"
    try:
        stage, count = "inverting", 0
        for value in x.tolist():
            count += 1 / value > 0
    except ZeroDivisionError:
        print(stage, count)


def logged_multiples(x, log):
    try:
        for k in range(3):
            yield x * k
    finally:
        log.append("closed")


def printed_multiples(x, log):
    try:
        yield from (x, x * 2)
    finally:
        print("closed")


def erased_multiples(x, log):
    try:
        yield from (x, x * 2)
    finally:
        x[:] = 0


@pytest.mark.parametrize("source", [logged_multiples, printed_multiples, erased_multiples])
def test_the_clean_up_of_an_unfinished_generator_is_not_lost(source):
    def first(x):
        log = []
        return next(source(x, log)), log

    with pytest.raises(tostatic.TranslationError, match="left unfinished") as caught:
        tostatic.to_static(first, backend="reference")(X)
    assert caught.value.location.function == source.__name__


class Reader:
    def __enter__(self):
        self.is_open = True

    def __exit__(self, *error):
        self.is_open = False


def multiples_under(manager, x):
    work = x.copy()
    try:
        with manager:
            yield from (work * 2, work * 3)
    finally:
        work[:] = 0
        assert x.size


@pytest.mark.parametrize(
    "make_manager",
    [
        lambda: Reader(),
        lambda: tostatic.no_grad(),
        lambda: np.printoptions(precision=2),
        lambda: open(os.devnull, "w"),
    ],
)
def test_an_unfinished_generator_may_clean_up_what_the_caller_cannot_see(make_manager):
    options = np.get_printoptions()
    assert_calls_agree(lambda x: next(multiples_under(make_manager(), x)), [(X,)])
    assert np.get_printoptions() == options


def test_an_unfinished_generator_may_not_leave_gradients_off():
    first = tostatic.to_static(lambda x: next(multiples_under(tostatic.no_grad(), x.numpy())) + x)
    with pytest.raises(tostatic.TranslationError, match="left unfinished"):
        first(tostatic.to_tensor(X, stop_gradient=False))


@agrees()
def test_generators_that_are_closed_or_finished_clean_up(x):
    log = []
    items = logged_multiples(x, log)
    total = next(items)
    items.close()
    for _ in range(2):
        for item in logged_multiples(2, log):
            total = total + item
    return total, log


def guarded_multiples(x):
    try:
        yield from (x, x * 2)
    except KeyError:
        return


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_unfinished_generator_does_not_outlive_its_trace():
    tostatic.to_static(lambda x: next(guarded_multiples(x)), backend="reference")(X)
    gc.collect()


class CodedError(Exception):
    __slots__ = ("code",)


def coded_error(x):
    error = CodedError("failed")
    error.code = x[0]
    return error


@pytest.mark.parametrize(
    ("make_error", "name"),
    [
        (lambda x: FileNotFoundError(2, "No such file", "weights.npy"), "filename"),
        (lambda x: ImportError("it is missing", name="plots"), "name"),
        (lambda x: x.sum(axis=3), "axis"),
        (coded_error, "code"),
    ],
)
def test_an_exception_keeps_the_fields_that_are_not_in_its_args(make_error, name):
    def fail(x):
        if x[0] > 0:
            raise make_error(x)

    def outcome(function):
        with pytest.raises((OSError, ImportError, IndexError, CodedError)) as caught:
            function(X)
        return type(caught.value), str(caught.value), getattr(caught.value, name)

    assert outcome(tostatic.to_static(fail, backend="reference")) == outcome(fail)
