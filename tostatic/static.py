"""Programs, and running them by name."""

from tostatic.runtime.executor import Executor
from tostatic.runtime.ir.program import Program
from tostatic.runtime.scope import Scope, global_scope
from tostatic.translator.exporting import data, program_guard
from tostatic.translator.input_spec import InputSpec

__all__ = ["Executor", "InputSpec", "Program", "Scope", "data", "global_scope", "program_guard"]
