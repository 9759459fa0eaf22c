"""Instruction selection for innermost loops: the spellings that a C compiler can vectorise."""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels.analysis import access_of, operands_of
from tostatic.kernels.builder import INT64
from tostatic.kernels.index import symbols_in
from tostatic.kernels.ir import Apply, Let, Loop, Statement

_SELECT_BY_MASK = "({2} ^ (({1} ^ {2}) & -(ts_i64){0}))"


def select_vector_forms(loop: Loop) -> list[Statement]:
    """Gives each function its `vector_code`, and makes a choice between subscripts by a bit mask.

    gcc would make that choice a branch, so as to reuse a load.
    """
    offsets = [access.offset for access in map(access_of, loop.body) if access]
    addressing = set(symbols_in(offsets))
    body = []
    for statement in reversed(loop.body):
        if isinstance(statement, Let) and isinstance(call := statement.value, Apply):
            code = call.function.vector_code
            if statement.target in addressing:
                addressing.update(operands_of(statement))
                if call.function.name == "where" and call.function.result == INT64:
                    code = _SELECT_BY_MASK
            if code is not None:
                value = Apply(replace(call.function, code=code), call.operands)
                statement = replace(statement, value=value)
        body.append(statement)
    return [replace(loop, body=body[::-1])]
