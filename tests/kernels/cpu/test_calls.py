"""Control flow, the arena, handlers and failures."""

import gc
import sys
import weakref

import numpy as np
import pytest

from support.schedules import INT64, Builder, assert_same, constant, sum_of_squares
from tostatic.kernels import ir


def test_scalar_control_flow():
    builder = Builder()
    limit = builder.size()
    number = builder.let(builder.scalar("i8"), "i8", mutable=True)
    proceed, steps = builder.variable(True, "?"), builder.variable(0, "i8")
    with builder.repeat(limit, proceed) as step:
        with builder.when(builder.apply("equal", builder.index(number % 2), 0)):
            builder.assign(number, builder.index(number // 2))
        with builder.otherwise():
            builder.assign(number, builder.index(3 * number + 1))
        builder.assign(proceed, builder.apply("not_equal", number, 1))
        builder.assign(steps, builder.index(step + 1))
    builder.returns(steps, number, constant(2.5, "f4"))
    compiled = builder.compile()
    assert compiled(1000, 27) == (111, 1, 2.5)
    assert compiled(2, 27) == (2, 41, 2.5)
    assert compiled(0, 27) == (0, 27, 2.5)


def test_swapped_buffers_carry_a_value_round_a_loop():
    builder = Builder()
    steps = builder.size()
    now, later = builder.arena("i8", 100), builder.arena("i8", 100)
    with builder.loop(100) as i:
        builder.store(now, i, i)
    with builder.repeat(steps):
        with builder.loop(100) as i:
            builder.store(later, i, builder.load(now, (i + 1) % 100))
        builder.add(ir.Swap(now, later))
    builder.returns(ir.Region(now, (10, 10)))
    compiled = builder.compile()
    (first,), (second,) = compiled(3), compiled(8)
    assert_same(first.ravel(), np.roll(np.arange(100), -3))
    assert_same(second.ravel(), np.roll(np.arange(100), -8))


def test_a_growing_buffer_keeps_its_contents():
    builder = Builder()
    size, items = builder.size(), builder.arena("i8")
    with builder.repeat(size) as step:
        builder.add(ir.Allocate(items, step + 1, keep=True))
        builder.store(items, step, step)
    builder.returns(ir.Region(items, (size,)))
    compiled = builder.compile()
    for size in (0, 1, 2_000_000):
        assert_same(compiled(size)[0], np.arange(size))


@pytest.mark.parametrize("role", ["arena", "output", "private"])
def test_impossible_allocations_raise_memory_error(role):
    builder = Builder()
    rows, columns = builder.size(), builder.size()
    with builder.loop(20) if role == "private" else builder.inside(builder.statements):
        buffer = getattr(builder, role)("f8", rows, columns)
        builder.store(buffer, 0, constant(1, "f8"))
        builder.store(buffer, 1, builder.load(buffer, rows - 2))  # an unread buffer is dropped
    compiled = builder.compile()
    for shape in [(2**25, 2**25), (2**32, 2**32), (2**61, 1), (2**62, 2**62)]:
        with pytest.raises(MemoryError):
            compiled(*shape)
    compiled(2, 2)


def test_a_handler_takes_copies_and_returns_results_of_any_size():
    seen = []

    def positives(array, threshold):
        seen.append((array.copy(), threshold))
        kept = array[array > threshold]
        array[...] = 0
        return kept, np.int64(len(kept))

    builder = Builder()
    x, threshold = builder.input("f4", 2, 3), builder.scalar("f2")
    count, kept = ir.Local("count", INT64, 0), builder.arena("f4")
    builder.call(positives, [ir.Region(x, (2, 3)), threshold], [ir.Region(kept, (count,)), count])
    builder.returns(ir.Region(kept, (count,)), ir.Region(x, (6,)))
    x = np.arange(6, dtype="f4").reshape(2, 3)
    kept, same = builder.compile()(x, 2.5)
    assert_same(kept, x[x > 2.5])
    assert_same(same, np.arange(6, dtype="f4"))
    assert_same(seen[0][0], x)
    assert type(seen[0][1]) is np.float16


@pytest.mark.parametrize(
    ("returned", "error"),
    [(None, TypeError), ((), TypeError), ((np.zeros(2),), ValueError), ((1j,), TypeError)],
)
def test_a_handler_that_returns_the_wrong_thing(returned, error):
    builder = Builder()
    builder.call(lambda: returned, [], [ir.Region(builder.arena("f8"), (3,))])
    with pytest.raises(error):
        builder.compile()()


def test_a_raising_handler_ends_the_run_keeps_earlier_writes_and_leaks_nothing():
    given = []

    def fail(step, array):
        given.append(weakref.ref(array))
        raise IndexError(step)

    builder = Builder()
    x = builder.input("i8", 5)
    builder.output("f8", 1000)
    with builder.repeat(5) as step:
        with builder.when(builder.apply("equal", step, 3)):
            builder.call(fail, [step, ir.Region(x, (5,))], raises=True)
        builder.store(x, step, step)
    compiled, x = builder.compile(), np.full(5, -1)
    references = sys.getrefcount(x)
    with pytest.raises(IndexError, match="3"):
        compiled(x)
    assert_same(x, np.array([0, 1, 2, -1, -1]))
    assert given[0]() is None and sys.getrefcount(x) == references


def test_a_handler_may_call_the_same_schedule():
    builder = Builder()
    depth, mine = builder.size(), builder.arena("i8", 1)
    builder.store(mine, 0, depth)
    below = ir.Local("below", INT64)
    builder.call(lambda depth: compiled(depth - 1) if depth else (depth,), [depth], [below])
    builder.returns(builder.apply("add", below, builder.load(mine, 0)))
    compiled = builder.compile()
    assert compiled(50) == (1275,)


def test_a_handler_that_lists_all_objects_meets_no_half_filled_tuple():
    kept = []
    builder = Builder()
    builder.call(lambda: kept.extend(x for x in gc.get_objects() if type(x) is tuple))
    builder.returns(constant(7, "i8"))
    assert builder.compile()() == (7,)


def test_handlers_live_as_long_as_the_callable():
    builder = Builder()
    builder.call(lambda: None)
    compiled, handler = builder.compile(), weakref.ref(builder.handlers[0])
    del builder
    gc.collect()
    assert compiled() == () and handler() is not None
    del compiled
    assert handler() is None


def test_large_outputs_are_ordinary_arrays_whose_memory_is_reused_only_once_they_die():
    builder = Builder()
    value, result = builder.scalar("f8"), builder.output("f8", 100_000)
    with builder.loop(100_000) as i:
        builder.store(result, i, value)
    compiled = builder.compile()
    (first,), view = compiled(1), compiled(2)[0][::2]
    addresses = {compiled(3)[0].ctypes.data for _ in range(50)}
    assert len(addresses) < 20 and (first == 1).all() and (view == 2).all()
    assert first.flags.owndata and first.flags.writeable and first.base is None
    first.resize(300_000, refcheck=False)
    assert_same(first, np.repeat([1.0, 0.0, 0.0], 100_000))
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_wrong_inputs_are_refused():
    compiled, x = sum_of_squares().compile(), np.ones(8, "f4")
    for inputs in [(8,), (8, list(x)), (4, x[::2]), (8, x.astype("f8")), (None, x), (x, x)]:
        with pytest.raises(TypeError):
            compiled(*inputs)
    with pytest.raises(OverflowError):
        compiled(2**70, x)
