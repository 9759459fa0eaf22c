"""The source of IPython cells that run under a magic such as `%%time`, which no file holds."""

from __future__ import annotations

import _imp
import ast
import hashlib
import linecache
import sys
from collections.abc import Callable, Iterator
from types import CodeType

_MAGIC_CALLS = ("run_cell_magic", "run_line_magic")


def bodies_of_magics() -> Iterator[str]:
    """The Python that cells have handed to magics, the latest first.

    IPython rewrites such a cell to a call with the body as a string, and keeps only that call.
    """
    transforming = sys.modules.get("IPython.core.inputtransformer2")
    if transforming is None:
        return
    to_python = transforming.TransformerManager().transform_cell
    for entry in reversed([*linecache.cache.values()]):
        lines = entry[2] if len(entry) > 2 and entry[1] is None else ()  # files have a time there
        if any("get_ipython().run_" in line for line in lines):
            yield from _bodies_in("".join(lines), to_python)


def link_to_source(code: CodeType, body: str) -> None:
    """Gives code from a magic's body a file name under which `linecache` has that text.

    IPython compiles all such bodies under one name, such as `<timed exec>`, which has no text.
    """
    name = f"<cell {hashlib.sha256(ascii(body).encode()).hexdigest()[:8]}>"
    linecache.cache[name] = len(body), None, [f"{line}\n" for line in body.split("\n")], name
    # Guards and caches know the code by its identity, so it is renamed in place, as importlib does.
    _imp._fix_co_filename(code, name)  # type: ignore[attr-defined]


def _bodies_in(cell: str, to_python: Callable[[str], str]) -> Iterator[str]:
    try:
        tree = ast.parse(cell)
    except SyntaxError:
        return
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(_, name), [*_, ast.Constant(str(body))]):
                if name in _MAGIC_CALLS:
                    yield (python := to_python(body))
                    yield from _bodies_in(python, to_python)
