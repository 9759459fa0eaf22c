"""The one table that classes every callee which is not the user's code.

A callee is staged, pure, structural, a journalled mutator or a host op. Anything else is refused,
never frozen into a constant.
"""

from . import containers, effects, heaps, introspection, iterators, reductions, standard, values
from .table import find, unknown

__all__ = [
    "containers",
    "effects",
    "find",
    "heaps",
    "introspection",
    "iterators",
    "reductions",
    "standard",
    "unknown",
    "values",
]
