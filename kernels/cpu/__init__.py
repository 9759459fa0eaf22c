"""The CPU back end: a Schedule becomes one C function, which Python calls as a builtin."""

from .compiler import NoCompilerError
from .loader import load
from .source import render

__all__ = ["NoCompilerError", "load", "render"]
