"""Runs a Program that is fed and fetched by name."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.arrays import is_dense, store_changes
from tostatic.runtime.backends.selection import BACKENDS, Runner, compile_program, require_known
from tostatic.runtime.base import transfers
from tostatic.runtime.base.places import CPUPlace, CUDAPlace, on, require_place
from tostatic.runtime.interpreter import reference
from tostatic.runtime.ir import program as ir
from tostatic.runtime.ir.program import Variable, variables_in
from tostatic.runtime.ir.verifier import EscapedValueError, verify
from tostatic.runtime.passes import optimize
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.sparse.table import Table, transaction
from tostatic.runtime.staging.context import no_staging
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of
from tostatic.runtime.tensor.tensor import Tensor

from .feeding import checked, given_for, named_inputs, require_feedable
from .fetching import Fetch, Results, set_results
from .programs import Program, Revision, default_main_program
from .scope import Scope, global_scope


class _Plan(NamedTuple):
    """A Program cut down to what one list of fetches needs."""

    program: ir.Program
    inputs: list[Variable]
    results: Results
    runners: dict[str, Runner]


class Executor:
    """Runs Programs. It compiles each, with its clones, once for each list of fetches.

    It runs on `cuda` for a `CUDAPlace`, or with no place if an input is on a GPU, and otherwise on
    `cpu`. `backend="reference"` runs the ops one by one on NumPy.
    """

    def __init__(
        self, place: CPUPlace | CUDAPlace | None = None, *, backend: str | None = None
    ) -> None:
        require_place(place)
        require_known(backend)
        if (type(place), backend) in ((CPUPlace, "cuda"), (CUDAPlace, "cpu")):
            raise ValueError(f"the back end {backend!r} cannot run on {place}")
        self._place = place
        self._backend = backend or {CPUPlace: "cpu", CUDAPlace: "cuda"}.get(type(place))
        self._plans: weakref.WeakKeyDictionary[Revision, dict[Hashable, _Plan]]
        self._plans = weakref.WeakKeyDictionary()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Any] | None = None,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Run `program`, and give the final values of the variables or names in `fetch_list`.

        They are NumPy arrays, or else Tensors and LoDTensors; a table is its `SelectedRows`. A
        Program that writes to an input writes to the array that is fed. If the run fails, the
        Scope is as it was before.
        """
        program = default_main_program() if program is None else program
        scope = global_scope() if scope is None else scope
        feed = {} if feed is None else feed
        for name, value, kind in (("program", program, Program), ("scope", scope, Scope)):
            if not isinstance(value, kind):
                raise TypeError(f"`{name}` is a {kind.__name__}, not a {type(value).__name__}")
        if not isinstance(feed, Mapping):
            raise TypeError("`feed` is a dict by name: make one from rows with `DataFeeder.feed`")
        require_feedable(program._ir.global_block(), feed)
        fetches = fetch_list if isinstance(fetch_list, list | tuple | None) else [fetch_list]
        plan = self._plan(program, tuple(map(Fetch.of, fetches or ())), not return_numpy)
        given = {variable: given_for(variable, feed, scope) for variable in plan.inputs}
        backend = self._backend or ("cuda" if any(map(_is_on_device, given.values())) else "cpu")
        with on(self._place), no_staging(), transaction():
            outputs, written = _run(plan, given, backend)
            results = plan.results
            values = [*map(_presented, results.fetched + results.stored, outputs)]
            stored = zip(results.stored, values[len(results.fetched) :], strict=True)
            scope.update({variable.name: value for variable, value in (*written.items(), *stored)})
        fetched = values[: len(results.fetched)]
        if return_numpy:
            return [transfers.to_host(value) for value in fetched]
        offsets = iter(outputs[len(values) :])
        return [
            _as_tensor(value, [*itertools.islice(offsets, levels)])
            for value, levels in zip(fetched, results.levels, strict=True)
        ]

    def _plan(self, program: Program, fetches: tuple[Fetch, ...], with_offsets: bool) -> _Plan:
        """The cached plan for these fetches: a copy of the Program, pruned and optimised."""
        plans = self._plans.setdefault(program._current_revision(), {})
        if (fetches, with_offsets) not in plans:
            pruned = _verified(program._ir).clone()
            results = set_results(pruned, fetches, with_offsets)
            if not _only_initialises(pruned, fetches):
                pruned = optimize(pruned)
            _drop_unused_inputs(pruned)
            plan = _Plan(pruned, named_inputs(pruned.global_block()), results, {})
            if _only_initialises(pruned, fetches):
                interpreted = functools.partial(reference.run, pruned)
                plan.runners.update(dict.fromkeys(BACKENDS, interpreted))
            plans[fetches, with_offsets] = plan
        return plans[fetches, with_offsets]


def _verified(program: ir.Program) -> ir.Program:
    try:
        verify(program)
    except EscapedValueError as error:
        raise ValueError(
            "the Program uses a variable of another Program: build it under one `program_guard`"
            + (f"\n{error.location}" if error.location else "")
        ) from None
    return program


def _only_initialises(program: ir.Program, fetches: Sequence[Fetch]) -> bool:
    """Whether this is a startup Program, which runs once and so is quicker to interpret."""
    block = program.global_block()
    return not (fetches or block.parameters or any(op.blocks for op in block.ops))


def _drop_unused_inputs(program: ir.Program) -> None:
    """Removes the inputs that the fetches do not need, so that they need not be fed."""
    block = program.global_block()
    used = set(block.results).union(*(op.uses() for op in block.ops))
    kept: set[Variable] = set()
    for variable in named_inputs(block):
        arrays = (variable, *variable.lod)
        group = variables_in([size for array in arrays for size in array.shape]).union(arrays)
        kept.update(() if used.isdisjoint(group) else group)
    written = {output.home for op in block.walk() for output in op.outputs}
    block.parameters = [variable for variable in block.parameters if variable in kept]
    for parameter in block.parameters:
        parameter.home = parameter if parameter in written else None


def _is_on_device(value: Any) -> bool:
    if isinstance(value, SelectedRows):
        return value._table.on_device
    return transfers.is_on_device(data_of(value.values if isinstance(value, LoDTensor) else value))


def _run(
    plan: _Plan, given: Mapping[Variable, Any], backend: str
) -> tuple[tuple[Any, ...], dict[Variable, Any]]:
    """Runs a plan. Gives its results, and the persistable arrays that were written or moved."""
    arrays = {x: array for pair in given.items() for x, array in checked(*pair).items()}
    for variable, array in arrays.items():
        is_fed = variable.home is not None and not variable.persistable
        if is_fed and not getattr(array.flags, "writeable", True):
            raise ValueError(f"the Program writes to {variable.name!r}: feed it a writeable copy")
    if backend not in plan.runners:
        plan.runners[backend] = compile_program(plan.program, backend)
    values: dict[Any, Any] = {}
    replaced: dict[Variable, Any] = {}
    for variable, array in arrays.items():
        values.update(zip(variable.shape, array.shape, strict=True))
        value = transfers.moved(array, backend == "cuda") if variable.shape else array
        value = value if backend == "cuda" else transfers.to_host(value)
        # A Program assumes that its inputs do not alias, so it writes to copies until the end.
        if not is_dense(value) or (variable.home is not None and value is array):
            value = value.copy()
        values[variable] = value
        if variable.persistable and variable.table is None and value is not array:
            replaced[variable] = value
    fed = {x: values[x].copy() for x in arrays if x.home is not None and not x.persistable}
    try:
        parameters = plan.program.global_block().parameters
        return plan.runners[backend](*(values[variable] for variable in parameters)), replaced
    finally:
        for variable, before in fed.items():
            on_device = transfers.is_on_device(arrays[variable])
            copies = (transfers.moved(x, on_device) for x in (before, values[variable]))
            store_changes(arrays[variable], *copies)


def _presented(variable: Variable, value: Any) -> Any:
    """A run's output as an array or, for a table's handle, as its `SelectedRows`."""
    if variable.table is not None:
        return SelectedRows._of(Table.of(value))
    return value if transfers.is_on_device(value) else np.asarray(value)


def _as_tensor(value: Any, offsets: Sequence[Any]) -> Any:
    if isinstance(value, SelectedRows):
        return value
    return LoDTensor(value, offsets) if offsets else Tensor._wrap(value)
