"""Records, dates, durations and bytes, an expression at a time. The corpus has whole functions."""

import ast
import copy
import gc

import numpy as np
import pytest

import tostatic
from support.agreement import assert_agrees, assert_calls_agree, assert_same, compiled, defined
from support.backends import backends
from support.expressions import lines
from support.host_device import emulated_gpu

MIXED = np.dtype([("id", "i4"), ("at", "f8", (2,)), ("day", "M8[D]"), ("name", "U3"), ("ok", "?")])
PAIR = np.dtype([("x", "f8"), ("n", "i2")], align=True)
DATES = np.array(["2020-02-29T23:59", "1969-12-31T12", "NaT", "1600-03-01", "2021"], "M8[m]")
PAIRS = np.array([(2, 1), (1, 5), (2, 0), (-1, 3), (7, 7)], PAIR)
VALUES = {
    "d": DATES,
    "t": np.array([7, -7, 3, "NaT", 0], "m8[h]"),
    "s": DATES[0],
    "u": np.timedelta64(7, "h"),
    "q": PAIRS,
    "rec": PAIRS.view(np.recarray),
    "r": np.array([(k % 3, (k, -k), 90 * k, "cab"[k:], k % 2) for k in range(5)], MIXED),
    "b": b"the quick brown fox \xff\x00\x80!",
    "ba": bytearray(b"hello world!"),
    "x": np.array([1.5, -2, 0, np.nan, 3]),
    "k": np.array([2, -2, 0, 1, 3]),
    "i": 2,
}

AGREEING = lines("""
d + t, d - t, t + d, d - d[::-1], t - t[0], d + 1, d - k, t + k, 3 + t, -t, abs(t), +t
t * k, k * t, t * x, x * t, t * 2.5, t / 2, t / k, t // k, t // 2, t / x, t // 2.5
t / t[::-1], t // t[::-1], t % t[::-1], divmod(t, t[::-1]), t / np.timedelta64(1, 's')
d < s, d <= d[::-1], d == d, d != d, d > np.datetime64('2020'), t >= 0, s == None
np.isnat(d), np.isnat(s), np.minimum(d, s), np.maximum(d, s), np.fmin(d, s), np.fmax(d, s)
[t.astype(f'm8[{z}]') for z in ('Y', 'ms', '2h')], d.astype('M8'), s.astype('M8[D]')
d.astype('i8'), t.astype(float), t.astype(bool), u.astype(int), np.asarray(d, np.int64)
k.astype('m8[s]'), x.astype('m8[s]'), k.view('M8[s]'), d.view('i8'), k[0].astype('m8[D]')
d.min(), d.max(), d[:2].min(), np.max(d[:2]), d.argmin(), d.argmax(), np.ptp(d[:2])
t.sum(), t[:3].sum(), t.cumsum(), t[1:3].mean(), np.mean(t), np.median(t[1:3]), np.median(t)
np.sort(d), np.argsort(d), np.unique(t, return_counts=True), d.sort(), np.searchsorted(d, s)
np.diff(t, 2), np.diff(d, prepend=s), u / u, np.zeros_like(t)
np.where(k > 0, d, s), np.clip(t, -u, np.timedelta64(90, 'm'))
d[k > 0], d[k], d[1:], d[i], d[None].T, d.reshape(5, 1), d.copy(), len(d), d.dtype, d
s + u, s - s, u * i, np.timedelta64(1, 'D') * k, np.timedelta64(i, 'h'), np.datetime64(s, 'D')
np.zeros(3, 'm8[s]'), np.full(3, s), np.full(2, 'NaT', 'M8[s]'), np.array([s, d[1]])
np.arange('2020-01', '2020-04', dtype='M8[M]'), np.arange(s, s + u, np.timedelta64(100, 'm'))
np.append(d, d.astype('M8[D]')), np.roll(d, 1), np.flip(d), np.isin(d, d[:3]), np.lexsort((k, d))
max(d[0], d[1]), min(d), sum(t[:3]), [z for z in d if z > d[1]], bool(u), s in d, f'{s} {u!r}'
r, r['id'], r['day'], r[1:], r[i], r[i]['at'], r['at'][i], r[i]['day'], r[::-1]['id']
r[r['ok']], r[k], r.copy(), r.reshape(5, 1).T, np.append(r, r[0]), np.repeat(r, 2), np.take(r, k)
q[['n', 'x']], q[i][0], q[i].item(), len(q[0]), [a + n for a, n in q], q.dtype.names, print(q[0])
np.sort(q, order='n'), np.argsort(q), q.sort(order='x'), np.argsort(r[['id', 'name']])
np.zeros((2, i), MIXED), np.ones(2, q.dtype), np.array([(x[0], i), (2, k[1])], q.dtype)
np.array([(z, (1, z), s, 'ab', z > 1) for z in k if z > 0], MIXED)
q.astype([('a', 'f4'), ('c', 'i8')]), copy.deepcopy(r), isinstance(q[0], np.void), type(s)
r == r[::-1], r[0] != r[i], q[1] == q, np.where(k > 0, r, r[0]), np.nanmin(d), np.nanmax(d)
b'ab' * k[0], [a + c for a, c in [b[i : i + 2]]], ba.reverse()
rec.x, rec[i].n, rec[1:], rec[rec.n > 1], rec.copy(), rec[i], np.sort(rec, order='n'), rec.size
np.asarray(rec), np.asarray(rec) == np.asarray(rec)[::-1], hasattr(rec, 'x'), hasattr(rec, 'y')
len(b), b[i], b[-1], b[1:5], b[::-1], b[k[0]], list(b), sum(b), b + b'x', b'x' + b, b * 2
b == b'the', b[:3] == b'the', b != 'a', b.startswith(b'the'), b.endswith(b'x'), b'fox' in b
b.count(32), b.find(b'ow'), b.find(111, 13), b.find(b'zz'), b'0123'[k[0]], k[0] in b'abc'
int.from_bytes(b[i : i + 4], 'little'), int.from_bytes(b[-4:-1], 'big', signed=True)
np.frombuffer(b, '<i4', 2, 1) + 0, np.frombuffer(ba, 'u2'), np.frombuffer(b'abcd', 'u1')
np.frombuffer(b, [('a', 'u1'), ('c', 'i2'), ('v', 'u1', 3)]).copy()
bytes(ba), bytearray(b), bytearray(i), bytes(z ^ 1 for z in b), k.tobytes(), b''.join([b, ba]), ba
""")
RAISING = {
    "d + d": TypeError,
    "d.sum()": TypeError,
    "r['none']": ValueError,
    "q[7]": IndexError,
    "b[100]": IndexError,
    "np.frombuffer(b, 'i4', offset=1)": ValueError,
    "bytes(z + 200 for z in b)": ValueError,
}
REFUSED = lines("""
d == x
np.datetime64('now') > s
np.busday_count(d, d)
d[0].item()
r['name']
q == 1
np.copy(rec)
rec == rec
np.array(ba)
ba.insert(0, 1)
np.frombuffer(b, '>i2')
""")


def _call(expression):
    used = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    names = [name for name in VALUES if name in used]
    function = defined(expression, names, {"np": np, "copy": copy, "MIXED": MIXED})
    return function, [VALUES[name] for name in names]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", AGREEING)
def test_expression_agrees_with_nothing_made_constant(expression):
    function, args = _call(expression)
    static = compiled(function)
    assert_calls_agree(function, [args], static=static)
    assert "bytes and dates constants" not in str(static.explain(*copy.deepcopy(args)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", AGREEING)
def test_expression_agrees_in_native_code(expression):
    function, args = _call(expression)
    assert_calls_agree(function, [args], "cpu")


@pytest.mark.parametrize(("expression", "kind"), RAISING.items())
def test_expression_raises_as_it_does_plainly(expression, kind):
    function, args = _call(expression)
    assert_calls_agree(function, [args], raises=kind, other_messages=True)


@pytest.mark.parametrize("expression", REFUSED)
def test_what_is_not_modelled_is_refused_at_its_line(expression):
    function, args = _call(expression)
    with pytest.raises(tostatic.TranslationError) as caught:
        compiled(function)(*copy.deepcopy(args))
    assert expression in str(caught.value)


def test_calendar_over_two_cycles_of_leap_years():
    def convert(days):
        coarse = [days.astype(f"M8[{unit}]") for unit in ("Y", "M", "3M", "W")]
        return coarse, [x.astype("M8[h]") for x in coarse], coarse[1].astype("M8[W]")

    days = np.append(np.arange(-146_097, 146_097), [-(10**9), 10**9]).astype("M8[D]")
    assert_agrees(convert, days, run_time_sizes=False)


def test_bytearray_can_be_resized_straight_after_a_call():
    @compiled
    def flip(data):
        data[0] ^= 1

    data = bytearray(b"a")
    gc.disable()
    try:
        for _ in range(3):
            flip(data)
            data.append(0)
    finally:
        gc.enable()
    assert data == b"`\0\0\0"


def test_records_that_would_part_from_a_stored_view_are_refused():
    def set_up(state):
        state["all"] = np.zeros(3, PAIR)
        state["x"] = state["all"]["x"]

    with pytest.raises(tostatic.TranslationError, match="share memory"):
        compiled(set_up)({})


def _through_records(x):
    pairs = np.zeros(len(x), PAIR)
    pairs["x"] = x * x
    return (pairs["x"] * PAIRS["n"][:2]).sum() + (DATES[0] - DATES[1]) / np.timedelta64(1, "D")


def test_gradient_passes_through_fields():
    assert_same(tostatic.grad(_through_records)(np.array([1.0, 2.0])), np.array([2.0, 20.0]))


def test_saved_model_may_use_them_inside_but_not_at_its_boundary(tmp_path):
    x, path = np.array([1.0, 2.0]), tmp_path / "model"
    tostatic.jit.save(compiled(_through_records), path, input_spec=[x])
    assert_same(tostatic.jit.load(path)(x), _through_records(x))
    with pytest.raises(tostatic.TranslationError, match="timedelta64"):
        tostatic.jit.save(compiled(lambda x: x.astype("m8[s]")), path, input_spec=[x])
    with pytest.raises(TypeError, match="not supported"):
        tostatic.jit.save(compiled(lambda pairs: pairs["x"]), path, input_spec=[PAIRS])


@pytest.mark.parametrize("name", ["d", "b", "ba", "q"])
def test_recorded_call_is_not_saved_as_one_on_numbers(name, tmp_path):
    static = compiled(lambda value: len(value))
    static(VALUES[name])
    with pytest.raises((TypeError, ValueError)):
        tostatic.jit.save(static, tmp_path / "model")


@pytest.mark.slow
def test_cuda_back_end_writes_to_the_callers_memory():
    def step(records, dates, data):
        records["at"][:, 0] += records["id"]
        dates += np.timedelta64(1, "D")
        np.frombuffer(data, np.uint8)[:] ^= 1
        return records[records["ok"]], dates.max(), bytes(data)

    with emulated_gpu():
        assert_calls_agree(step, [(VALUES["r"], DATES, VALUES["ba"])], "cuda")


def test_a_loop_over_a_bytearray_that_it_extends_is_refused():
    def count(data):
        seen = 0
        for byte in data:
            seen += 1
            if byte == 97:
                data.append(1)
        return seen

    with pytest.raises(tostatic.TranslationError, match="while a loop runs over it"):
        compiled(count)(bytearray(b"abcabc"))


class Tally:
    calls = 0


def test_huge_int_from_bytes_before_an_effect():
    def checksum(data, tally, out):
        tally.calls += 1
        number = 0
        for byte in data:
            number = number * 256 + byte
        return number % 1000

    def checksum_in_place(data, tally, out):
        number = 0
        for byte in data:
            number = number * 256 + byte
        out[0] += number % 1000
        print(number % 7)

    for function in (checksum, checksum_in_place):
        static = tostatic.to_static(function, backend="reference")
        ours, plain = ((Tally(), np.zeros(1)) for _ in range(2))
        for data in (b"\0" * 20, b"\0" * 21, b"a" * 20, b"b" * 20):
            assert static(data, *ours) == function(data, *plain)
            assert (ours[0].calls, ours[1]) == (plain[0].calls, plain[1])


@pytest.mark.parametrize("backend", backends())
def test_huge_int_from_bytes_after_an_effect(backend):
    def checksum(data, out):
        print("summing")
        out += 1
        number = 0
        for byte in data:
            number = number * 256 + byte
        return number % 1000

    calls = [(data, np.zeros(2)) for data in (b"a" * 20, b"b" * 20, b"c" * 300)]
    assert_calls_agree(checksum, calls, backend)


def test_effects_of_a_recursion_happen_once_before_a_huge_int_from_bytes():
    def count_down(depth):
        if depth <= 0:
            return 0
        print(depth)
        return count_down(depth - 1) + count_down(depth - 2) + 1

    def checksum(data, depth):
        print("summing")
        count_down(depth)
        number = 0
        for byte in data:
            number = number * 256 + byte
        return number % 1000

    assert_calls_agree(checksum, [(data, np.int64(3)) for data in (b"abc", b"a" * 20)])


def test_bytes_stay_inputs_where_no_int_overflows():
    def digits(data, out):
        number = 0
        for position, byte in enumerate(data):
            number = 0 if byte == 32 else number * 10 + byte - 48
            out[position] = number

    calls = [(data * 6, np.zeros(24)) for data in (b"123 ", b"45 6", b" 789")]
    assert_calls_agree(digits, calls, programs=1)


@pytest.mark.parametrize(
    "round_trip", [lambda x: np.frombuffer(x.tobytes()), lambda x: x.view("i8").view("f8")]
)
def test_gradient_through_bytes_is_refused(round_trip):
    with pytest.raises(tostatic.TranslationError):
        tostatic.grad(lambda x: round_trip(x).sum())(np.ones(2))
