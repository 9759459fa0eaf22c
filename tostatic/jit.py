"""Compiling functions. These names are also at the top level."""

from tostatic.runtime.errors import TranslationError
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.markings import not_to_static, py_func
from tostatic.translator.program_translator import ProgramTranslator, to_static

__all__ = [
    "InputSpec",
    "ProgramTranslator",
    "TranslationError",
    "not_to_static",
    "py_func",
    "to_static",
]
