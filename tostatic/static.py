"""Programs: building them by hand, with ragged inputs and sparse tables, and running them."""

from tostatic.runtime.authoring.parameters import create_parameter
from tostatic.runtime.authoring.programs import (
    default_main_program,
    default_startup_program,
    program_guard,
)
from tostatic.runtime.authoring.variables import data
from tostatic.runtime.executor import Executor
from tostatic.runtime.feeding import DataFeeder
from tostatic.runtime.ir.program import Program, VarType
from tostatic.runtime.lod.pooling import sequence_pool
from tostatic.runtime.lod.tensor import LoDTensor, create_lod_tensor
from tostatic.runtime.scope import Scope, global_scope
from tostatic.runtime.sparse.lookups import lookup_sparse_table
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.translator.input_spec import InputSpec

__all__ = [
    "DataFeeder",
    "Executor",
    "InputSpec",
    "LoDTensor",
    "Program",
    "Scope",
    "SelectedRows",
    "VarType",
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
