"""Scans, scatters, masks and small products, which the GPU runs in ways of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tostatic import InputSpec, to_static
from tostatic.kernels import ir
from tostatic.kernels.cuda import plan, scans, scatters, uses
from tostatic.runtime.backends.selection import schedule_of

RANDOM = np.random.default_rng(0)


def longest_serial_run(function, *args):
    """The most iterations that one thread has to make in order."""
    schedule = plan.for_gpu(schedule_of(to_static(function).get_program(*args)))
    assert not any(isinstance(each, ir.Nonzero) for each in ir.walk(schedule.body))
    counts = [uses.iterations(loop) for loop in uses.loops_in(schedule.body) if loop.ordered]
    return max((count if isinstance(count, int) else scans.CHUNK for count in counts), default=0)


def assert_same(gpu, compiled, function, *args):
    results = compiled(*map(gpu.cupy.asarray, args))
    for actual, expected in zip(results, function(*args), strict=True):
        assert_array_equal(actual.get(), expected, strict=True)


def of_any_size(function, *args):
    return to_static(function, input_spec=[InputSpec([None] * x.ndim, x.dtype) for x in args])


def running(x):
    return (
        np.cumsum(x.ravel()[::-1] * 2),
        np.cumsum(x, axis=0),
        np.maximum.accumulate(np.where(x == 3, np.nan, x).T, axis=1),
        np.logical_xor.accumulate(x[:, :1].ravel() > 0),
        x[x > 1],
        np.cumsum(x - x.max(axis=0), axis=0).min(axis=0) + x.max(axis=0),
    )


def test_scans_and_masks(gpu):
    x = RANDOM.integers(-3, 4, (7001, 3)).astype(np.float32)
    assert longest_serial_run(running, x) <= 4 * scans.CHUNK
    assert_same(gpu, to_static(running), running, x)


def test_scans_and_masks_of_any_size(gpu):
    compiled = of_any_size(running, np.zeros((1, 1), np.int32))
    for shape in (1, 1), (64, 1), (65, 2), (4097, 2), (2, 0):
        assert_same(gpu, compiled, running, RANDOM.integers(-3, 4, shape, np.int32))


def test_what_cannot_be_regrouped_stays_in_order(gpu):
    def products(x):
        return np.cumprod(x), np.subtract.accumulate(np.sign(x))

    assert_same(gpu, to_static(products), products, np.array([0.0] + [1e200] * 999))


def updates(places, values):
    last, marks = np.zeros(40), np.zeros(40, bool)
    rows, largest = np.ones((40, 3), np.float32), np.zeros(40)
    counts = np.zeros(40, np.int32)
    last[places] = values
    marks[places] = True
    np.add.at(rows, places, (values[:, None] * np.arange(3)).astype(np.float32))
    np.maximum.at(largest, places, values)
    np.add.at(counts, places, -3)
    return last, marks, rows, largest, counts


def test_scatters_give_exactly_what_going_in_order_gives(gpu):
    places, values = RANDOM.integers(-30, 5, 5000), RANDOM.normal(size=5000)
    assert longest_serial_run(updates, places, values) == 0
    assert_same(gpu, to_static(updates), updates, places, values)


def test_scatters_of_any_size(gpu):
    compiled = of_any_size(updates, np.zeros(1, int), np.zeros(1))
    for size in 0, scatters.LONGEST_SERIAL, scatters.LONGEST_SERIAL + 1:
        assert_same(gpu, compiled, updates, RANDOM.integers(0, 40, size), RANDOM.normal(size=size))
    with pytest.raises(IndexError):
        compiled(gpu.cupy.asarray(np.arange(600)), gpu.cupy.asarray(np.ones(600)))


def test_loops_written_by_hand_keep_their_order(gpu):
    def by_hand(table, places):
        totals, last = np.zeros(40), np.zeros((40, 7))
        for row in range(40):
            running = 1.0
            for k in range(1100):
                running = table[row, k] + running if k == 0 else table[row, k]
                last[row, places[k] % 7] = running
            totals[row] = running
        return totals, last

    arguments = RANDOM.normal(size=(40, 1100)), RANDOM.integers(0, 99, 1100)
    assert_same(gpu, to_static(by_hand), by_hand, *arguments)


def test_counting_needs_no_sort(gpu):
    places = RANDOM.integers(0, 9, 6000)
    assert_array_equal(
        to_static(lambda x: np.bincount(x))(gpu.cupy.asarray(places)).get(), np.bincount(places)
    )
    assert "ts_add_atomically(&" in gpu.sources[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_products_of_every_layout(gpu, dtype):
    """The complex ones go to cuBLAS."""

    def products(a, b):
        return a[0] @ b, a[0, :, :7].T @ a[1], a[0, 3] @ b, b.T @ a[1, 2], a[::-1] @ a.mT, a @ b

    a, b = (RANDOM.normal(size=shape).astype(dtype) for shape in [(2, 20, 70), (70, 33)])
    results = to_static(products)(gpu.cupy.asarray(a), gpu.cupy.asarray(b))
    for actual, expected in zip(results, products(a, b), strict=True):
        assert_allclose(actual.get(), expected, rtol=1e-4, atol=1e-4, strict=True)


def test_nvrtc_takes_these_kernels(compiles_cleanly):
    def everything(x, places, values):
        return running(x), updates(places, values)

    specs = InputSpec([10**6, 3], "f4"), InputSpec([None], "i8"), InputSpec([None], "f8")
    schedule = schedule_of(to_static(everything).get_program(*specs))
    compiles_cleanly(plan.make_plan(schedule).launches.module.source(), ["sm_90"])
