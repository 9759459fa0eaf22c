"""Builds a Program by hand that looks a ragged list of ids up in a sparse table."""

import numpy as np

import tostatic
from tostatic import static


def main():
    table = static.create_parameter([100, 8], "float32", "W", type=static.VarType.SELECTED_ROWS)
    user_feats = static.data("user_feats", [None, 1], "int64", lod_level=1)
    label = static.data("label", [None, 1], "int64")

    program = static.default_main_program()
    block = program.global_block()
    out = block.create_var(name="out")
    block.append_op(
        type="lookup_sparse_table", inputs={"Ids": user_feats, "W": table}, outputs={"Out": out}
    )
    print(program, end="\n\n")

    place = tostatic.CPUPlace()
    executor = static.Executor(place)
    executor.run(static.default_startup_program())
    feed = static.DataFeeder([user_feats, label], place).feed([([1, 2, 3], 1)])
    (rows,) = executor.run(program, feed=feed, fetch_list=[out])
    (rows_of_clone,) = executor.run(program.clone(), feed=feed, fetch_list=[out])

    print(np.round(rows, 2))
    print("shape:", rows.shape)
    print("the clone gives the same rows:", np.array_equal(rows, rows_of_clone))
    print("W:", static.global_scope()["W"])


if __name__ == "__main__":
    main()
