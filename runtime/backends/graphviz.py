"""Draws a Program for Graphviz, with a box round each block and each fused kernel."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator

from tostatic.kernels import ir
from tostatic.runtime.base import display
from tostatic.runtime.base.errors import Location
from tostatic.runtime.ir.program import Block, Operation, Program, Variable
from tostatic.runtime.lowering import lower
from tostatic.runtime.passes import optimize

_BLOCK_NAMES = {"cond": ("then", "else"), "while": ("loop body",)}


class Drawing(str):
    """DOT text, which a notebook shows as the picture that Graphviz's `dot` lays out."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        if shutil.which("dot") is None:
            return display.section(
                "Install Graphviz, for its `dot`, to see this as a picture", self
            )
        svg = subprocess.run(["dot", "-Tsvg"], input=self.encode(), capture_output=True, check=True)
        return '<svg style="max-width:100%;height:auto"' + svg.stdout.decode().partition("<svg")[2]


def draw(program: Program) -> str:
    """The optimised Program in Graphviz's DOT language."""
    program = optimize(program)
    return "\n".join(_DotWriter(program).lines())


def _kernels_of_ops(program: Program) -> dict[int, list[int]]:
    """The kernels in which each op is computed, the ops being numbered in walking order."""
    # Kernels record source lines, so giving each op a line of its own identifies their ops.
    numbered = program.clone()
    for number, op in enumerate(numbered.global_block().walk()):
        op.location = Location("", number, "")
    kernels: dict[int, list[int]] = {}
    for kernel, loop in enumerate(ir.kernels_in(lower(numbered)[0].body), 1):
        for _, number in loop.lines:
            kernels.setdefault(number, []).append(kernel)
    return kernels


def _typed(variable: Variable) -> str:
    """A value's type, after its name if the user gave it one."""
    is_anonymous = variable.name.startswith("tmp_")
    return f"{variable.type}" if is_anonymous else f"{variable.name}: {variable.type}"


def _quoted(*lines: str) -> str:
    # Graphviz reads entities such as `&lt;` in any label.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    escaped = (line.translate(escapes) for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'


class _DotWriter:
    """Writes a Program as DOT: a node for each op, and a cluster for each block and kernel."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._numbers = {op: k for k, op in enumerate(program.global_block().walk())}
        self._kernels = _kernels_of_ops(program)
        self._makers: dict[Variable, str] = {}
        self._edges: dict[str, None] = {}
        self._count = 0

    def lines(self) -> Iterator[str]:
        yield "digraph program {"
        yield '  graph [fontname="Helvetica", labeljust=l];'
        yield '  node [fontname="Helvetica", shape=box, style=filled, fillcolor=white];'
        yield from self._block(self._program.global_block(), "return", "  ")
        yield from (f"  {edge};" for edge in self._edges)
        yield "}"

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}_{self._count}"

    def _connect(self, variables: list[Variable], node: str) -> None:
        for variable in variables:
            self._edges[f"{self._makers[variable]} -> {node}"] = None

    def _block(self, block: Block, ending: str, indent: str, owner: str = "") -> Iterator[str]:
        for parameter in block.parameters:
            node = self._makers[parameter] = self._fresh("input")
            label = _quoted(f"{parameter.name}: {parameter.type}")
            yield f"{indent}{node} [label={label}, shape=ellipse];"
        groups: dict[int, list[str]] = {}
        for op in block.ops:
            node = f"op_{self._numbers[op]}"
            self._connect(op.inputs, node)
            yield from self._nested_blocks(op, node, indent)
            self._makers.update(dict.fromkeys(op.outputs, node))
            kernels = [] if op.blocks else self._kernels.get(self._numbers[op], [])
            text = f"{node} [label={self._label(op, kernels[1:])}];"
            if kernels:
                groups.setdefault(kernels[0], []).append(text)
            else:
                yield indent + text
        for kernel, members in groups.items():
            yield f"{indent}subgraph {self._fresh('cluster')} {{"
            yield f'{indent}  label="kernel {kernel}"; style=filled; fillcolor=lightblue;'
            yield from (f"{indent}  {member}" for member in members)
            yield f"{indent}}}"
        node = self._fresh(ending)
        yield f'{indent}{node} [label="{ending}", shape=ellipse];'
        self._connect(block.results, node)
        if owner:
            self._edges[f"{node} -> {owner} [style=dashed]"] = None

    def _nested_blocks(self, op: Operation, node: str, indent: str) -> Iterator[str]:
        names = _BLOCK_NAMES.get(op.type, (op.type,) * len(op.blocks))
        for name, block in zip(names, op.blocks, strict=True):
            yield f"{indent}subgraph {self._fresh('cluster')} {{"
            yield f"{indent}  label={_quoted(name)}; style=rounded;"
            yield from self._block(block, "yield", indent + "  ", node)
            yield f"{indent}}}"

    def _label(self, op: Operation, also_in: list[int]) -> str:
        types = ", ".join(map(_typed, op.outputs))
        value = op.attributes.get("value")
        name = f"{value}" if op.type == "constant" and not op.outputs[0].shape else op.type
        if op.type == "host":
            name = f"host op: {op.attributes['function'].name}"
        place = f"{os.path.basename(op.location.file)}:{op.location.line}" if op.location else ""
        again = f"again in kernel {', '.join(map(str, also_in))}" if also_in else ""
        return _quoted(name, types, place, again)
