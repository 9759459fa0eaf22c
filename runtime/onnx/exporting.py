"""Writes a model as an ONNX file."""

from __future__ import annotations

from pathlib import Path

from tostatic.runtime.passes import optimize
from tostatic.runtime.saving.container import replacing
from tostatic.runtime.saving.flattening import flattened
from tostatic.runtime.saving.model import Model

from .conversion import convert


def export_model(model: Model, path: Path) -> None:
    """Optimises and converts a model, and replaces the file at `path` atomically."""
    model = flattened(model)
    model = model.with_program(optimize(model.program))
    block = model.program.global_block()
    inputs = {x.name: x for each in model.inputs for x in (each, *each.lod)}
    outputs = {name: block.results[slot.position] for name, slot in model.result.items()}
    converted = convert(model.name, block.ops, inputs, outputs, model.weights)
    if not outputs:
        raise ValueError(f"`{model.name}` returns no array or number, so it has no ONNX form")
    with replacing(path) as partial:
        partial.write_bytes(converted.SerializeToString())
