"""Compiling, saving and loading functions. The names for compiling are also at the top level."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.errors import hide_own_frames as _hide_own_frames
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.jit.markings import not_to_static, py_func
from tostatic.translator.jit.program_translator import ProgramTranslator, to_static

if TYPE_CHECKING:
    from tostatic.runtime.saving.loaded import LoadedFunction

__all__ = [
    "InputSpec",
    "ProgramTranslator",
    "TranslationError",
    "load",
    "not_to_static",
    "py_func",
    "save",
    "to_static",
]


def save(
    fn_or_layer: Any, path: str | os.PathLike[str], input_spec: Sequence[Any] | None = None
) -> None:
    """Write the Program and the present values of its weights to the one file `path`.

    input_spec
        One item for each positional argument: an `InputSpec`, an example array, a constant, or a
        tuple, list, dict or dataclass of those. By default, that of `to_static`, or else the
        arrays of the latest call.

    The file is replaced only once the new one is whole. What needs the function's own Python,
    such as `py_func`, raises `TranslationError` at its line.
    """
    from tostatic.runtime.saving.files import as_path, save_model
    from tostatic.translator.jit.packaging import package

    try:
        path = as_path(path)
        save_model(package(fn_or_layer, input_spec), path)
    except Exception as error:
        _hide_own_frames(error)
        raise


def load(path: str | os.PathLike[str], *, backend: str | None = None) -> LoadedFunction:
    """A callable that does what the saved function did, and needs none of its source.

    `backend` is as for `to_static`. A damaged, edited or newer file raises `ValueError`.
    """
    from tostatic.runtime.saving.files import as_path, load_model
    from tostatic.runtime.saving.loaded import LoadedFunction

    try:
        return LoadedFunction(load_model(as_path(path)), backend)
    except Exception as error:
        _hide_own_frames(error)
        raise
