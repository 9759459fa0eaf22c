"""Saves and loads models."""

from __future__ import annotations

import os
from pathlib import Path

from . import container
from .model import Model
from .reading import decode
from .validation import MOST_GRAPH_BYTES, expect
from .writing import encode


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a path is a str or a Path, not {type(path).__name__}")
    return Path(path)


def save_model(model: Model, path: Path) -> None:
    """Write a model to `path`, after checking that it would load again."""
    graph, tensors = encode(model)
    try:
        # Nothing is written that would not load.
        expect(len(graph) <= MOST_GRAPH_BYTES, f"its graph is over {MOST_GRAPH_BYTES:,} bytes")
        decode(graph, tensors)
    except ValueError as error:
        raise ValueError(f"`{model.name}` cannot be saved: {error}") from None
    container.write(path, graph, tensors)


def load_model(path: Path) -> Model:
    """Read and verify a model. A damaged, edited or newer file raises ValueError."""
    try:
        return decode(*container.read(path))
    except container.NewerFormatError as error:
        raise ValueError(*error.args) from None
    except ValueError as error:
        raise ValueError(f"{path} is not a valid saved model: {error}") from None
