"""Inputs that change from call to call share a Program, and no change goes unnoticed."""

import copy

import numpy as np
import pytest

from support.agreement import assert_calls_agree, assert_scenario_agrees, compiled

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.random((30, 4))
X = np.arange(3.0)


def agrees(function, calls, programs=None, **terms):
    assert_calls_agree(function, calls, "reference", programs, **terms)


def embed(tokens):
    return TABLE[tokens].sum(axis=0)


def test_short_lists_of_ints():
    agrees(embed, [([*range(n)],) for n in range(5, 11)], programs=2)
    agrees(embed, [([*range(n)],) for n in range(2, 9)], programs=3)
    agrees(embed, [([k == j and 7 or 1 for k in range(6)],) for j in range(6)], programs=2)
    agrees(embed, [([1] * 5,), ([2] * 6,), ([1, 2, 99],), ([True] * 30,)], may_raise=IndexError)


def test_short_lists_of_ints_as_shapes_and_axes():
    def arrange(shape, axes):
        return np.ones(shape).transpose(axes)

    agrees(arrange, [([2, 3, 1, 2, 1][:n], [*range(n)][::-1]) for n in range(2, 6)])


def test_a_list_that_python_needs_leaves_the_other_numbers_inputs():
    def scale(sizes, factor):
        return np.ones(sizes) * factor

    calls = [([1] * n, 2.0) for n in (5, 6)] + [([1] * 6, 3.0), ([1] * 6, 4.0)]
    agrees(scale, calls, programs=2)


INT_USES = {
    "reshape": lambda k: np.ones(np.prod(k)).reshape(k),
    "tile": lambda k: np.tile(X, k),
    "split": lambda k: np.split(TABLE, k),
    "axes": lambda k: np.ones([2] * 7).sum(axis=tuple({*k})),
    "subscript": lambda k: np.ones([4] * 7)[tuple(k)],
    "repeat": lambda k: np.repeat(TABLE[: len(k)], k, axis=0),
    "delete": lambda k: np.delete(TABLE, k, axis=0),
    "layers": lambda k: [np.ones((a, b)) for a, b in zip(k, k[1:], strict=False)],
    "text": lambda k: f"{k} {max(k)}",
    "key": lambda k: {tuple(k): 1},
    "star": lambda k: np.ones((*k, 2)).shape,
}


@pytest.mark.parametrize("use", INT_USES)
def test_lists_of_ints_where_python_needs_them(use):
    agrees(INT_USES[use], [([1, 2, 1, 3, 2],), ([2, 1, 1, 3, 2, 2],), ([1, 1, 2, 2, 3, 3],)])


def column_sums(grid):
    return np.array(grid).sum(axis=0)


def test_lists_of_lists():
    agrees(column_sums, [((RANDOM.random((8, 8)) < 0.5).tolist(),) for _ in range(5)], programs=2)
    agrees(column_sums, [(RANDOM.random((n, 3)).tolist(),) for n in range(2, 7)], programs=2)
    tables = [[[1, 2], [3, 4]], [[1, 2], [3, 5]], [[1, 2], [3, 5.5]], [[1, 2], [3]], [[1], (2,)]]
    agrees(column_sums, [(table,) for table in tables], may_raise=ValueError)


def test_large_table_is_an_input_at_once():
    def gram(rows):
        products = [[0.0] * len(rows) for _ in rows]
        for i in range(len(rows)):
            for j in range(len(rows)):
                for k in range(len(rows[0])):
                    products[i][j] += rows[i][k] * rows[j][k]
        return np.array(products)

    assert_calls_agree(gram, [(RANDOM.random((100, 80)).tolist(),) for _ in range(2)], "cpu", 1)


def relax(grid):
    for i in range(len(grid)):
        for j in range(len(grid[0])):
            if grid[i][j] > 0.2:
                grid[i][j] = grid[i][j] / 2 + grid[i - 1][j]
    return grid[0][0], grid


def bump_rows(grid):
    for row in grid:
        row[0] += row[-1]
    grid[-1][20] = 0.0


@pytest.mark.parametrize("function", [relax, bump_rows])
def test_table_that_is_changed_in_place(function):
    calls = [(RANDOM.random((n, 6)).tolist(),) for n in (7, 9, 9, 12, 12)]
    agrees(function, calls, programs=2, may_raise=IndexError)


def write_through_a_copy(grid, other):
    grid[1][0] = 2.0
    list(grid)[0][1] = 9.0


def read_stored_row(grid, other):
    kept = [row for row in grid if row[0] >= 0]
    grid[0][1] = 9.0
    return kept[0][1]


def store_row_between_writes(grid, other):
    kept, total = [], 0.0
    for i in range(len(grid)):
        kept.append(grid[i])
        grid[0][1] += 1.0
        total += kept[0][1]
    return total


def read_row_by_another_name(grid, other):
    row = grid[0]
    for i in range(len(grid)):
        grid[i][0] = 3.0
    return other[0], row[0]


def read_copy_after_writes(grid, other):
    copy = grid[:]
    for i in range(len(grid)):
        grid[i][0] = 3.0
    return copy[0][0]


def return_copy_after_writes(grid, other):
    for i in range(len(grid)):
        grid[i][0] = 3.0
    return list(grid)


def swap_written_rows(grid, other):
    grid[0][0] = 3.0
    grid[0], grid[1] = grid[1], grid[0]


def write_another_type(grid, other):
    grid[0][0] = 3


def write_cell(grid, other):
    grid[0][1] = 9.0


def return_row(grid, other):
    return grid[1]


def return_heavy_rows(grid, other):
    return [row for row in grid if row[0] > 0.5]


def return_last_row(grid, other):
    last = grid[0]
    for row in grid:
        if row[0] > 0.5:
            last = row
    return last


def write_row_by_another_name(grid, other):
    other[0] = 5.0
    return grid[0][0]


def compare_row(grid, other):
    return grid[0] is other, id(grid[1]) == id(grid[1])


@pytest.mark.parametrize(
    "function",
    [
        write_cell,
        return_row,
        return_heavy_rows,
        return_last_row,
        write_row_by_another_name,
        compare_row,
        write_through_a_copy,
        read_stored_row,
        store_row_between_writes,
        read_row_by_another_name,
        read_copy_after_writes,
        return_copy_after_writes,
        swap_written_rows,
        write_another_type,
    ],
)
def test_rows_keep_their_identity(function):
    def steps(jit):
        static = jit(function)
        for k in range(5):
            grid = [[k + 1.0, 2.0], [3.0, 4.0 * k], *([k + 0.5, 1.0] for _ in range(4))]
            grid[1] = grid[0] if k == 4 else grid[1]
            rows = [*grid]
            result = static(grid, grid[0] if k == 3 else [0.0, 0.0])
            parts = [result, *grid, *(result if type(result) is list else [])]
            yield result, rows, [part is row for part in parts for row in rows]

    assert_scenario_agrees(steps, "reference")


def test_sizes_follow_one_that_varies():
    def update(state, spread, sightings):
        return spread @ state + sightings.sum()

    sizes = [(3, 3), (9, 3), (9, 4), (11, 3), (11, 2)]
    agrees(update, [(np.ones((n, 1)), np.ones((n, n)), np.ones((k, 3))) for n, k in sizes], 2)
    sizes = [(4, 20), (5, 20), (5, 30)]
    agrees(update, [(np.ones((n, 1)), np.ones((n, n)), np.ones((k, 3))) for n, k in sizes], 2)


def test_sizes_of_weights_stay_constant():
    static = compiled(lambda x, w, b: x @ w + b, backend="reference")
    for count in (5, 6):
        static(np.ones((count, 40)), np.ones((40, 20)), np.ones(20))
    assert "[40, 20]" in str(static.get_program(np.ones((7, 40)), np.ones((40, 20)), np.ones(20)))


def test_one_entry_of_a_large_dict():
    words = {f"w{k}": k for k in range(10_000)}
    static = compiled(lambda x: x * words["w5"], backend="reference")
    static(X)
    words["w6"], words["new"] = "changed", None
    assert static(X).tolist() == (X * 5).tolist() and static.cache_info().misses == 1
    (entry,) = static._cache.programs()
    assert len(entry.guards) < 20


def test_list_in_a_dict_that_is_only_appended_to():
    history = {"norms": []}
    static = compiled(lambda x: history["norms"].append(np.abs(x).sum(axis=0)), backend="reference")
    for k in range(6):
        static(np.full((2, 2), k))
    assert [x[0] for x in history["norms"]] == [0, 2, 4, 6, 8, 10]
    assert static.cache_info().misses <= 2


def assign(table, x):
    if x[1] > 0:
        table["a"] = table["a"] + 1
    return table["a"]


def add_key(table, x):
    table["b"] = 1


def append_and_read(table, x):
    table["log"].append(1)
    return len(table["log"])


def catch_missing(table, x):
    try:
        return x * table["b"]
    except KeyError:
        return -x


USES = {
    "subscript": lambda table, x: x * table["a"],
    "get": lambda table, x: x * table.get("b", 7),
    "in": lambda table, x: ("b" in table, "a" not in table, table is None),
    "len": lambda table, x: len(table),
    "nested": lambda table, x: x * table["inner"]["c"],
    "by data": lambda table, x: table["inner"]["numbers"].get(int(x[1]), -1),
    "keys": lambda table, x: [*table][-2:],
    "itself": lambda table, x: (table, isinstance(table, dict), bool(table)),
    "copy": lambda table, x: copy.deepcopy([table["inner"]]),
    "text": lambda table, x: f"{[table['inner']]}",
    "keywords": lambda table, x: dict(**table["inner"]),
    **{each.__name__: each for each in (assign, add_key, append_and_read, catch_missing)},
}


@pytest.mark.parametrize("use", USES)
def test_every_visible_change_of_a_dict_is_seen(use):
    def steps(jit):
        static = jit(USES[use])
        inner = {"c": 1.0, "numbers": dict.fromkeys(range(65), 2)}
        table = {**dict.fromkeys(map(str, range(65))), "a": 2, "log": [], "inner": inner}
        changes = [
            lambda: None,
            lambda: table.update(a=3, b=4),
            lambda: inner.update(c=2, d="new", numbers={1: 8}),
            lambda: (table.pop("b"), inner.update(d="newer")),
            lambda: table.update(a=0.5),
        ]
        for change in changes:
            change()
            yield static(table, X), table

    assert_scenario_agrees(steps, "reference")


def test_dict_that_is_written_by_another_name():
    def steps(jit):
        @jit
        def static(first, second):
            first["0"] = 5
            return second["0"]

        tables = [dict.fromkeys(map(str, range(65)), 1) for _ in range(3)]
        yield static(tables[0], tables[1])
        yield static(tables[2], tables[2])

    assert_scenario_agrees(steps, "reference")


@pytest.mark.parametrize("duplicate", [list, copy.copy, copy.deepcopy])
def test_a_write_to_a_row_through_a_copy_of_the_callers_list(duplicate):
    def write(table):
        other = duplicate(table)
        other[1][0] = -5.0
        return other[2][0]

    tables = [[[float(k + row), 1.0] for row in range(6)] for k in range(4)]
    tables[2][2] = tables[2][1]
    agrees(write, [(table,) for table in tables])


def test_deepcopy_keeps_an_array_that_is_now_there_twice_as_one():
    def write(pair):
        first, second = copy.deepcopy(pair)
        first += 1
        return second.sum()

    agrees(write, [([X, X + 1],), ([X, X],)])
