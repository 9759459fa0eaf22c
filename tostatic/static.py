"""Programs: building them by hand, with ragged inputs and sparse tables, and running them."""

from tostatic.runtime.ir.program import VarType
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.static.building import set_context_factory as _set_context_factory
from tostatic.runtime.static.executor import Executor
from tostatic.runtime.static.feeding import DataFeeder
from tostatic.runtime.static.lookups import lookup_sparse_table
from tostatic.runtime.static.parameters import create_parameter
from tostatic.runtime.static.pooling import sequence_pool
from tostatic.runtime.static.programs import (
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from tostatic.runtime.static.scope import Scope, global_scope
from tostatic.runtime.static.variables import data
from tostatic.runtime.tensor.lod_tensor import LoDTensor, create_lod_tensor
from tostatic.runtime.tensor.metrics import accuracy
from tostatic.translator.export import trace_by_hand as _trace_by_hand
from tostatic.translator.input_spec import InputSpec

# The one place where the runtime is given a part of the translator.
_set_context_factory(_trace_by_hand)

__all__ = [
    "DataFeeder",
    "Executor",
    "InputSpec",
    "LoDTensor",
    "Program",
    "Scope",
    "SelectedRows",
    "VarType",
    "accuracy",
    "create_lod_tensor",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "lookup_sparse_table",
    "program_guard",
    "sequence_pool",
]
