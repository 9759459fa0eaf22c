"""Prints a Program as text."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from .program import Block, Operation, Program, Variable, functions_of

_BLOCK_LABELS = {"cond": ("then", "else"), "while": ("body",)}


def format_program(program: Program) -> str:
    """The text of a Program, followed by that of each function that it calls."""
    blocks = [("program", program.global_block())]
    blocks += [(f"function {x.name}", x.program.global_block()) for x in functions_of(program)]
    return "\n".join(line for label, block in blocks for line in _block_lines(label, block, ""))


def _declare(variable: Variable) -> str:
    note = " persistable" if variable.persistable else ""
    if variable.home is not None and variable.home is not variable:
        note += f" in {variable.home}"
    if variable.lod:
        note += f" lod({', '.join(level.name for level in variable.lod)})"
    type = variable.type if variable.table is None else f"selected_rows {variable.table}"
    return f"{variable}: {type}{note}"


def _attribute(value: object) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 8 else "..."
    if type(value) is tuple:
        return f"[{', '.join(map(_attribute, value))}]"
    return str(getattr(value, "name", value))


def _op_line(op: Operation) -> str:
    arguments = [variable.name for variable in op.inputs]
    function = op.attributes.get("function")
    attributes = function.settings if function and function.definition else op.attributes
    arguments += [f"{k}={_attribute(v)}" for k, v in attributes.items() if v is not None]
    line = f"{op.type}({', '.join(arguments)})"
    if op.outputs:
        line = f"{', '.join(map(_declare, op.outputs))} = {line}"
    if op.location is not None:
        line += f"  # {os.path.basename(op.location.file)}:{op.location.line}"
    return line


def _block_lines(label: str, block: Block, indent: str) -> Iterator[str]:
    parameters = f"({', '.join(map(_declare, block.parameters))})" if block.parameters else ""
    yield f"{indent}{label}{parameters}:"
    for op in block.ops:
        yield f"{indent}  {_op_line(op)}"
        labels = _BLOCK_LABELS.get(op.type, ("block",) * len(op.blocks))
        for name, nested in zip(labels, op.blocks, strict=False):
            yield from _block_lines(name, nested, indent + "    ")
    word = "yield" if indent else "return"
    yield f"{indent}  {word} {', '.join(variable.name for variable in block.results)}".rstrip()
