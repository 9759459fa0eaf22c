"""SelectedRows and lookup_sparse_table."""

import copy
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tostatic
from tostatic import static
from tostatic.runtime.sparse import id_index, row_kernels

EXTREMES = [-(2**63), 2**63 - 1, 0, -1, 2**40]


def empty(width=4, dtype=np.float32):
    return static.SelectedRows([], np.zeros((0, width), dtype))


def table(shape, **options):
    return static.create_parameter(shape, name="W", type=static.VarType.SELECTED_ROWS, **options)


def test_the_program_that_crashed_paddle(native_session, compilations):
    weights = table([100, 8])
    user_feats = static.data("user_feats", [1], "int64", lod_level=1)
    label = static.data("label", [1], "int64")
    block = static.default_main_program().global_block()
    out = block.create_var(name="out", dtype="float32")
    op = block.append_op(
        type="lookup_sparse_table", inputs={"Ids": user_feats, "W": weights}, outputs={"Out": out}
    )
    assert op.type == "lookup_sparse_table" and op in block.ops
    feed = static.DataFeeder([user_feats, label], tostatic.CPUPlace()).feed([([1, 2, 3], 1)])
    native_session.start()
    (rows,) = native_session.run(feed, out)
    assert (rows.shape, rows.dtype) == ((3, 8), np.float32) and len(np.unique(rows)) == 24
    for _ in range(2):
        (again,) = native_session.run(feed, out, program=native_session.main.clone())
        np.testing.assert_array_equal(again, rows)
    assert compilations == ["cpu"]
    assert native_session.scope["W"].rows().tolist() == [1, 2, 3]
    assert native_session.run(feed, out, return_numpy=False)[0].lod() == [[0, 3]]


@pytest.mark.parametrize("kind", [id_index.IdIndex, id_index._SortedIndex])
@settings(max_examples=60, deadline=None)
@given(st.lists(st.lists(st.sampled_from(EXTREMES) | st.integers(-40, 40), max_size=40)))
def test_the_index_numbers_ids_as_a_dict_would(kind, batches):
    index, expected = kind(), {}
    for batch in batches:
        ids = np.array(batch, np.int64)
        slots, unknown = index.find(ids)
        assert slots.tolist() == [expected.get(id, 0) for id in batch]
        assert unknown == sum(id not in expected for id in batch)
        slots = index.insert(ids)
        assert slots.tolist() == [expected.setdefault(id, len(expected) + 1) for id in batch]
        items, offsets = index.grouped(slots, np.arange(len(ids)))
        assert items.tolist() == np.argsort(slots, kind="stable").tolist()
        assert np.diff(offsets).tolist() == np.bincount(slots, minlength=index.size + 1).tolist()
    assert index.ids.tolist() == list(expected)


def test_a_row_depends_only_on_the_seed_and_the_id():
    ids = np.array(EXTREMES)
    first, second = empty(), empty()
    static.lookup_sparse_table(second, np.arange(5, 5000))
    rows = static.lookup_sparse_table(first, ids, seed=7)
    np.testing.assert_array_equal(static.lookup_sparse_table(second, ids[::-1], seed=7), rows[::-1])
    np.testing.assert_array_equal(static.lookup_sparse_table(first, ids, seed=8), rows)
    other_seed = static.lookup_sparse_table(empty(), ids, seed=8)
    assert len(np.unique([rows, other_seed])) == 2 * rows.size


def test_new_rows_follow_splitmix64():
    """Saved tables go on growing by this rule, so it is spelled out here a second time."""

    def mixed(bits):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    golden = 0x9E3779B97F4A7C15
    state = mixed(12345 ^ mixed(3 + golden))
    expected = [(mixed((state + k * golden) % 2**64) >> 11) / 2**53 for k in (1, 2)]
    rows = static.lookup_sparse_table(empty(2, np.float64), [12345], 0, 1, seed=3)
    assert rows.tolist() == [expected]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rows_are_uniform_in_the_half_open_range(dtype):
    rows = static.lookup_sparse_table(empty(4, dtype), np.arange(20000) << 32, 0.1, 0.3)
    assert rows.dtype == dtype and 0.1 <= float(rows.min()) and float(rows.max()) < 0.3
    assert np.histogram(rows.astype(float), 5, (0.1, 0.3))[0] == pytest.approx([16000] * 5, 0.04)
    assert abs(np.corrcoef(rows.T.astype(float)) - np.eye(4)).max() < 0.03


def test_the_table_grows_past_its_first_capacity(each_session):
    ids = static.data("ids", [None, 2], "int32")
    rows = static.lookup_sparse_table(table([3, 4]), ids)
    each_session.start()
    fed = np.arange(3000, dtype=np.int32).reshape(-1, 2)
    (few,), (many,) = (each_session.run({"ids": x}, rows) for x in (fed[:1], fed))
    assert many.shape == (3000, 4) and len(each_session.scope["W"]) == 3000
    np.testing.assert_array_equal(many[:2], few)
    np.testing.assert_array_equal(many, static.lookup_sparse_table(empty(), fed))


def test_is_test_and_padding_give_zeros_and_add_nothing(session):
    weights, ids = table([2, 1], initializer=[[5], [6]]), static.data("ids", [None], "int64")
    rows = static.lookup_sparse_table(weights, ids, 9, 9, padding_idx=0)
    session.start()
    testing = session.main.clone(for_test=True)
    assert session.run({"ids": [0, 1, 7]}, rows, program=testing)[0].tolist() == [[0], [6], [0]]
    assert session.scope["W"].rows().tolist() == [0, 1]
    assert session.run({"ids": [0, 1, 7]}, rows)[0].tolist() == [[0], [6], [9]]
    assert session.run({"ids": [0, 1, 7]}, rows, program=testing)[0].tolist() == [[0], [6], [9]]
    fresh = empty()
    assert not static.lookup_sparse_table(fresh, [-1, 3], padding_idx=-1)[0].any()
    assert fresh.rows().tolist() == [3]


def test_a_lookup_that_is_only_summed_gathers_no_rows(each_session):
    ids = static.data("ids", [None, 1], "int64", lod_level=1)
    rows = static.lookup_sparse_table(table([10, 4]), ids, padding_idx=5)
    average = static.sequence_pool(rows, "average")
    each_session.start()
    feed = {"ids": static.create_lod_tensor([[1, 5, 1], [], [2**40]], [[3, 0, 1]])}
    (alone,) = each_session.run(feed, average)
    (plans,) = [x for x in each_session.executor._plans.values() if any(key[0] for key in x)]
    (plan,) = plans.values()
    lookups = [op.type for op in plan.program.global_block().ops if "lookup" in op.type]
    assert lookups == ["lookup_sparse_table_sum"]
    gathered, both = each_session.run(feed, rows, average)
    np.testing.assert_allclose(alone, [gathered[:3].mean(0), np.zeros(4), gathered[3]], rtol=1e-6)
    np.testing.assert_array_equal(both, alone)


def test_a_sum_sees_the_table_as_its_lookup_did(session):
    weights, ids = table([10, 1]), static.data("ids", [None], "int64", lod_level=1)
    known = static.lookup_sparse_table(weights, ids, is_test=True)
    static.lookup_sparse_table(weights, ids, 2, 2)
    total = static.sequence_pool(known, "sum")
    session.start()
    feed = {"ids": static.LoDTensor([4, 9], [[0, 2]])}
    assert [session.run(feed, total)[0].item() for _ in range(2)] == [0, 4]


def test_a_compiled_function_looks_rows_up_in_a_loop():
    def walk(rows, start, steps):
        total = np.zeros(4, np.float32)
        for step in range(steps):
            total += static.lookup_sparse_table(rows, start + step * 2**33).sum(0)
        return total

    compiled, start = tostatic.to_static(walk), np.array([1, 2])
    for _ in range(3):
        ours, plain = empty(), empty()
        np.testing.assert_allclose(compiled(ours, start, 40), walk(plain, start, 40), atol=1e-5)
        assert ours.rows().tolist() == plain.rows().tolist() and len(ours) == 80
    assert compiled.cache_info().misses == 1
    with pytest.raises(tostatic.TranslationError, match="only through `lookup_sparse_table`"):
        tostatic.to_static(lambda rows: rows.numpy())(ours)


def test_selected_rows_sums_duplicates_and_round_trips():
    rows = static.SelectedRows([3, 0, 3], [[1, 2], [3, 4], [5, 6.0]], height=4)
    assert rows.to_dense().tolist() == [[3, 4], [0, 0], [0, 0], [6, 8]]
    assert np.array(rows.get_tensor()).tolist() == rows.numpy().tolist() == [[6, 8], [3, 4]]
    for other in (
        static.SelectedRows.from_arrays(rows._to_arrays()),
        pickle.loads(pickle.dumps(rows)),
        copy.deepcopy(rows),
    ):
        assert other.to_dense().tolist() == rows.to_dense().tolist()
        static.lookup_sparse_table(other, [1])
        assert (len(other), len(rows)) == (3, 2)


def test_threads_share_a_table():
    shared, ids = empty(), np.arange(40000).reshape(4, -1) % 25000
    results = {}

    def look_up(number):
        results[number] = [static.lookup_sparse_table(shared, x) for x in np.split(ids[number], 50)]

    threads = [threading.Thread(target=look_up, args=(number,)) for number in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    found = np.concatenate([rows for number in range(4) for rows in results[number]])
    np.testing.assert_array_equal(found, static.lookup_sparse_table(empty(), ids))
    assert len(shared) == 25000


def test_memory_follows_the_rows_stored(session):
    static.lookup_sparse_table(table([10**12, 16]), static.data("ids", [None], "int64"))
    session.start()
    stored = session.scope["W"]._table
    assert stored.rows.nbytes + stored.index.nbytes < 2**20
    for step in range(10):
        session.run({"ids": (np.arange(10000) + 10000 * step) << 20})
    assert stored.rows.nbytes + stored.index.nbytes < 3 * 100000 * 16 * 4


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: static.SelectedRows([1, 2], np.ones((3, 2))), ValueError, "each of the 2 ids"),
        (lambda: static.SelectedRows([1.5], np.ones((1, 2))), TypeError, "ids are integers"),
        (lambda: static.SelectedRows([1], np.ones((1, 2), int)), TypeError, "holds floats"),
        (lambda: static.SelectedRows([9], np.ones((1, 2)), 4).to_dense(), ValueError, "id 9"),
        (lambda: static.SelectedRows.from_arrays({"ids": [1]}), ValueError, "not the arrays"),
        (lambda: static.lookup_sparse_table(empty(), [0.5]), TypeError, "make them int64"),
        (lambda: static.lookup_sparse_table(empty(), [2**63]), TypeError, "fit int64"),
        (lambda: static.lookup_sparse_table(empty(), [1], 2, 1), ValueError, "2 is above 1"),
        (lambda: static.lookup_sparse_table(empty(), [1], np.nan), ValueError, "finite"),
        (lambda: static.lookup_sparse_table(np.ones((2, 2)), [1]), TypeError, "no sparse table"),
    ],
)
def test_mistakes(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_tables_train_with_no_c_compiler(monkeypatch):
    def trained():
        layer = tostatic.nn.SparseEmbedding(4)
        ids = static.create_lod_tensor([[2**40, 3, 3], [], [7]], [[3, 0, 1]])
        (static.sequence_pool(layer(ids), "average") ** 2).sum().backward()
        tostatic.optimizer.SGD(0.5, layer.parameters()).step()
        return layer.table

    expected = trained()
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(id_index, "_library", id_index._library.__wrapped__)
    monkeypatch.setattr(row_kernels, "_loaded", row_kernels._loaded.__wrapped__)
    found = trained()
    assert type(found._table.index) is not type(expected._table.index)
    np.testing.assert_equal(found._to_arrays(), expected._to_arrays())
