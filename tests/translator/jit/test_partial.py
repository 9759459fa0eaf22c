"""`full_graph=False`: which lines are compiled, and what a split must not break.

A line that ends in `# C` must be compiled, and every other line must be Python.
"""

import concurrent.futures
import contextlib
import io
import pickle
import traceback
import warnings

import numpy as np
import pytest
from scipy import integrate, optimize

import tostatic
from support.partial import assert_partly_agrees, check, compiled_lines, partly, unknown

pytestmark = pytest.mark.filterwarnings("ignore:.*is compiled in part")
X = np.linspace(0.5, 2, 300)


def time_loop(x):
    log = io.StringIO()
    for step in range(6):
        for i in range(1, len(x)):  # C
            x[i] = 0.5 * (x[i] + x[i - 1]) + step  # C
        log.write(str(unknown(step)))
    return x, log.getvalue()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_loop_around_a_refused_line_stays_python(backend):
    assert check(time_loop, (X,), (X * 2,), backend=backend).cache_info().misses == 1


def jumps(x, limit):
    seen = []
    for k in range(8):
        seen.append(unknown(k))
        total = 0.0  # C
        for v in x:  # C
            total += v * k  # C
        if k == 1:  # C
            continue  # C
        if total > limit:  # C
            break  # C
        if total > 2 * limit - 800:  # C
            return "early", total  # C
        unknown(total > 0)
    else:
        return "ended", total, seen
    return "broke", total, seen


def test_break_continue_and_return_leave_a_region():
    check(jumps, (X, 1000.0), (X, 700.0), (X, 1e9), merged_numbers=True)


def assigned_before_raising(x, places):
    unknown(x.size)
    total, last = 0.0, -1
    try:
        unknown(total)
        for k in range(len(places)):  # C
            last = k  # C
            total += x[places[k]]  # C
    except IndexError:
        unknown(last)
    return total, last


def test_a_handler_sees_what_a_region_assigned_before_it_raised():
    places = np.arange(300)
    check(assigned_before_raising, (X, places), (X, places * 2), (X, places + 1))


def maybe_unbound(x, level):
    unknown(level)
    for i in range(len(x)):  # C
        if x[i] > level:  # C
            found = i  # C
    unknown(level)
    return found


def test_a_name_that_a_region_may_leave_unbound():
    check(maybe_unbound, (X, 1.0), (X, 9.0), (X, 0.7), raises=UnboundLocalError)


def bound_by_an_earlier_turn(x):
    out = []
    for k in range(3):
        out.append(unknown(k))
        for v in x:  # C
            if k > 0:  # C
                previous = previous * 0.5 + v  # noqa: F821  # C
            else:  # C
                previous = v  # C
    return previous, out


def test_a_name_that_is_unbound_only_at_first():
    check(bound_by_an_earlier_turn, (X,))


def closure_cells(x):
    count = 0.0

    def bump():
        nonlocal count
        count += 1.0

    def read():
        return count + unknown()

    first = read()
    for v in x:  # C
        bump()  # C
        count += v  # C
    return first, read()


def test_regions_and_closures_share_their_cells():
    check(closure_cells, (X,), (X + 1,))


def identities(x, box):
    unknown()
    same, view, made = x, x[1:], [x * 2]  # C
    twin = made  # C
    for i in range(1, len(x)):  # C
        made[0][i] += made[0][i - 1]  # C
        box["made"] = made  # C
    unknown()
    view[0] = unknown()
    return same is x, twin is made, box["made"] is made, x[1], made


def test_objects_keep_their_identities():
    check(identities, (X, {}))


class Base:
    def rate(self):
        return 0.5


class Decay(Base):
    def __init__(self, x):
        self.__state = unknown()
        for v in x:  # C
            self.__state += v  # C

    def __call__(self, x):
        total = float(unknown())
        for v in x:  # C
            total = total * super().rate() + v + self.__state  # C
        return total  # C


def stream(x):
    for k in range(3):
        total = 0.0  # C
        for v in x:  # C
            total += v**k  # C
        sent = yield total, unknown(k)
        x = x + (sent or 0)


def objects_and_generators(x):
    items = stream(x)
    return unknown(), Decay(x)(x), next(items), items.send(2), list(items)


def test_methods_and_generators_are_split_too():
    check(objects_and_generators, (X,), helpers=(Decay, stream))


def grow(x):
    if len(x) < 100 + unknown():
        return None
    best = -1.0  # C
    for i in range(1, len(x)):  # C
        best = max(best, x[i] - x[i - 1] / 2)  # C
    return unknown(), best, grow(x[: len(x) // 2]), grow(x[len(x) // 2 :])


def test_recursion_shares_the_regions_of_its_function():
    static = check(grow, (X,))
    assert static.cache_info().misses == 2 and "it is recursive" in static.explain()


def fitted(x):
    def model(t, rate, start):
        out, level = np.empty_like(t), start  # C
        for i in range(len(t)):  # C
            out[i] = level = level * rate + t[i]  # C
        return out  # C

    def stop(t, y):
        return y[0] - 0.5

    stop.terminal = True
    ended = integrate.solve_ivp(lambda t, y: -y, (0, 9), [1.0], events=stop).t[-1]
    return optimize.curve_fit(model, x, x * 2, maxfev=9, ftol=1.0)[0].round(5), ended


def test_a_library_cannot_tell_a_callback_from_the_plain_one():
    check(fitted, (X,))


def test_a_callback_is_pickled_as_the_plain_function():
    class Executor(concurrent.futures.Executor):
        def submit(self, function, *args):
            future = concurrent.futures.Future()
            future.set_result(pickle.loads(pickle.dumps(function))(*args))
            return future

    assert partly(lambda: list(Executor().map(unknown, [1, 2])))() == [unknown(1), unknown(2)]


def from_a_masked_array(field):
    x = field.filled(0.0)
    total = 0.0  # C
    for v in x:  # C
        total = total * 0.9 + v  # C
    return total, field.count()


def test_the_statement_that_unwraps_an_array_stays_python():
    static = check(from_a_masked_array, (np.ma.masked_less(X, 1),))
    assert "`field` is a MaskedArray" in static.explain()


def by_size(x):
    unknown()
    y = np.sin(x) * 2 + np.cos(x) * x
    return unknown(), y


def test_straight_code_is_compiled_once_its_arrays_are_large():
    static = assert_partly_agrees(by_size, *[(X,)] * 200)
    assert not compiled_lines(static)
    static(np.ones(100_000))
    assert compiled_lines(static) == ["y = np.sin(x) * 2 + np.cos(x) * x"]


def reads_a_long_list(items, x):
    unknown()
    for _ in range(1000):
        x = x * 0.5 + items[3]
    return unknown(), x


def test_a_region_whose_inputs_are_dear_to_check_stays_python():
    static = check(reads_a_long_list, ([0.5] * 5000, 1.0))
    assert "cost more to check" in static.explain()


def keeps_recompiling(x):
    totals = {}
    for name in "abcdefghijklmnop":
        unknown(name)
        for v in x:
            x[0] = v * len(name) + (name == "c")
        totals[name] = unknown(name)
    return x


def test_a_region_that_keeps_recompiling_goes_back_to_python():
    static = check(keeps_recompiling, (X,))
    assert "kept recompiling" in static.explain() and static.cache_info().misses <= 12


def long_product(factors, out):
    product = 1
    for k in range(len(factors)):
        product *= int(factors[k])
    out[0] = 1
    print("done")
    return product


def test_an_int_past_64_bits_restarts_a_whole_function_as_python(capsys):
    static = partly(long_product)
    assert static(np.ones(300, int), np.zeros(1)) == 1 and static.cache_info().misses == 1
    assert static(np.full(300, 3), np.zeros(1)) == 3**300
    assert capsys.readouterr().out == "done\n" * 2


class Tally:
    calls = 0


def counted_product(factors, tally):
    unknown()
    tally.calls += 1
    product = 1
    for k in range(len(factors)):
        product *= int(factors[k])
    return unknown(), product


def test_a_restart_repeats_no_write_to_an_object():
    static, tally = partly(counted_product), Tally()
    assert [static(np.full(300, k), tally)[1] for k in (1, 3, 1)] == [1, 3**300, 1]
    assert tally.calls == 3 and "product *= int(factors[k])" in compiled_lines(static)


def raising_errstate(x):
    with np.errstate(divide="raise"):
        unknown()
        for i in range(len(x)):
            x[i] = 1 / (x[i] - 2)


def warnings_as_errors(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        unknown()
        for i in range(len(x)):
            x[i] = 1 / (x[i] - 2)


@pytest.mark.parametrize(
    ("function", "error"), [(raising_errstate, FloatingPointError), (warnings_as_errors, Warning)]
)
def test_floating_point_errors_that_the_function_asks_for(function, error):
    with pytest.raises(error):
        partly(function)(X.copy())


def reads_its_frame(x):
    unknown()
    total = 0.0  # C
    for v in x:  # C
        doubled = 2 * v  # C
        total += doubled  # C
    return eval("doubled"), sorted(locals())


def test_eval_and_locals_see_the_variables_and_no_others():
    check(reads_its_frame, (X,))


def out_of_range(x, places):
    unknown()
    total = 0.0
    for k in range(len(places)):
        total += x[places[k]]
    return unknown(), total


def test_a_traceback_shows_the_line_that_raised():
    static = partly(out_of_range)
    with pytest.raises(IndexError) as caught:
        static(X, np.arange(301))
    shown = [frame.line for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert shown == ["static(X, np.arange(301))", "total += x[places[k]]"]
    assert compiled_lines(static)


def test_threads_share_one_plan():
    static = partly(time_loop)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: static(X[:150] + k)[0], range(4)))
    np.testing.assert_allclose(results, [time_loop(X[:150] + k)[0] for k in range(4)])
    assert static.cache_info().misses == 1


def on_the_tape(x):
    y = x * unknown(3)
    for _ in range(40):
        y = tostatic.tanh(y) * 1.1
    with contextlib.nullcontext(unknown()):
        return y.sum()


def test_gradients_pass_through_regions_and_python_parts():
    static, slopes = partly(on_the_tape), []
    for function in on_the_tape, static:
        x = tostatic.to_tensor(X / 100, stop_gradient=False)
        function(x).backward()
        slopes.append(x.grad.numpy())
    np.testing.assert_allclose(*slopes)
    assert "y = tostatic.tanh(y) * 1.1" in compiled_lines(static)


def test_the_one_warning_says_how_much_was_compiled():
    static = partly(time_loop)
    with pytest.warns(RuntimeWarning, match="2 of 7 lines in 2 functions are compiled") as seen:
        static(X.copy()), static(X.copy())
    assert len(seen) == 1 and seen[0].filename == __file__


def test_explain_before_any_call_runs_nothing():
    x = X.copy()
    text = partly(time_loop).explain(x)
    assert "it has not run yet" in text and (x == X).all()
    assert text.startswith("time_loop\n\nSummary:") and "call the function before" in text
    assert "\n    Fix: " in text


def test_a_refusal_names_the_way_out():
    with pytest.raises(tostatic.TranslationError, match=r"full_graph=False"):
        tostatic.to_static(time_loop)(X.copy())
