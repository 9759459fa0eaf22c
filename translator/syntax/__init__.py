"""Rewrites the source of a function so that its control flow and effects go through operators."""

from tostatic.translator.syntax.conversion import Conversion, convert, is_converted
from tostatic.translator.syntax.source import NoSource

__all__ = ["Conversion", "NoSource", "convert", "is_converted"]
