"""The optimisation pipeline: the order in which the passes run."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tostatic.kernels.cost import CPU, Target
from tostatic.kernels.verifier import verifying
from tostatic.runtime.ir.program import Program
from tostatic.runtime.ir.verifier import verify

from .broadcasts import delay_broadcasts
from .chosen_arrays import read_chosen_arrays
from .common_subexpressions import merge_common_subexpressions
from .constants import fold_constants
from .dead_code import remove_dead_code
from .early_reads import read_before_writing
from .grouped_sums import sum_groups_at_once
from .half_products import narrow_half_products
from .if_conversion import flatten_short_branches
from .last_values import recompute_last_values
from .local_stencils import localize_stencils
from .long_products import regroup_long_products
from .loop_invariants import hoist_loop_invariants
from .loop_unswitching import unswitch_loops
from .masked_reductions import reduce_without_gathering
from .pooling_scatters import gather_pooling_gradients
from .reciprocals import multiply_by_reciprocals
from .short_sorts import unroll_short_sorts
from .simplification import simplify
from .sliding_windows import carry_windows
from .sparse_scatters import scatter_sparse_columns

Pass = Callable[[Program], bool]
"""A pass, which changes a Program in place and returns whether it did."""

_CLEANUPS: tuple[Pass, ...] = (
    flatten_short_branches,
    simplify,
    delay_broadcasts,
    reduce_without_gathering,
    fold_constants,
    merge_common_subexpressions,
)
"""The passes that are repeated after a larger rewrite, since each gives the others more to do."""
_MAXIMUM_ROUNDS = 3


def optimize(program: Program, target: Target = CPU) -> Program:
    """An optimized copy of a Program, with the same inputs, outputs and effects."""
    program = program.clone()

    def run(*passes: Pass) -> bool:
        changed = False
        for each in passes:
            changed |= each(program)
            if verifying():
                verify(program)
        return changed

    def clean_up() -> None:
        for _ in range(_MAXIMUM_ROUNDS):
            if not run(*_CLEANUPS):
                break
            run(remove_dead_code)

    run(remove_dead_code, unroll_short_sorts)
    clean_up()
    if target.fast_math and run(multiply_by_reciprocals):
        clean_up()
    if target.is_gpu and run(
        narrow_half_products,
        regroup_long_products,
        scatter_sparse_columns,
        gather_pooling_gradients,
    ):
        run(remove_dead_code)
    if run(unswitch_loops):
        clean_up()
    if run(
        read_before_writing, functools.partial(carry_windows, target=target), read_chosen_arrays
    ):
        run(remove_dead_code)
        clean_up()
    if target.is_gpu and run(localize_stencils):
        clean_up()
    if run(hoist_loop_invariants):
        run(merge_common_subexpressions, remove_dead_code)
    if not target.is_gpu and run(sum_groups_at_once, recompute_last_values):
        clean_up()
        run(hoist_loop_invariants, remove_dead_code)
    return program
