"""Exporting functions to ONNX."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from tostatic.runtime.base.errors import hide_own_frames as _hide_own_frames

__all__ = ["export"]


def export(
    fn_or_layer: Any, path: str | os.PathLike[str], input_spec: Sequence[Any] | None = None
) -> None:
    """Write the function, with its control flow and weights, as the ONNX file `path`.

    `input_spec` is as for `jit.save`. A size of None becomes a dynamic dimension, and an input is
    named after its `InputSpec` or its parameter. An op that ONNX cannot express raises
    `TranslationError` at its line.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("exporting needs the onnx package: pip install 'tostatic[onnx]'")
    from tostatic.runtime.onnx.exporting import export_model
    from tostatic.runtime.saving.files import as_path
    from tostatic.translator.jit.packaging import package

    try:
        path = as_path(path)
        export_model(package(fn_or_layer, input_spec), path)
    except Exception as error:
        _hide_own_frames(error)
        raise
