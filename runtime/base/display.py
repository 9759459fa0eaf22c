"""HTML for notebooks. All text is escaped, and colours are inherited, so any theme works."""

from __future__ import annotations

import html

_LONGEST_OPEN_SECTION = 25
"""A section with more lines starts out closed."""
_CODE_STYLE = "font-family:monospace;background:none"
"""Jupyter gives `pre` the font of prose, in which columns would not line up."""


def title(text: str) -> str:
    """Bold text. The classes keep MathJax from typesetting what stands between two `$`."""
    return f'<b class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</b>'


def preformatted(text: str, style: str = "margin:0.3em 0;overflow-x:auto;white-space:pre") -> str:
    return f'<pre style="{_CODE_STYLE};{style}">{html.escape(text)}</pre>'


def section(heading: str, text: str) -> str:
    """A block of text under a heading that opens and closes it."""
    if not text:
        return f"<div>{title(heading)}</div>"
    state = " open" * (text.count("\n") < _LONGEST_OPEN_SECTION)
    return f"<details{state}><summary>{title(heading)}</summary>{preformatted(text)}</details>"


def listing(text: str) -> str:
    """Python-like text in a box that scrolls, with its comments dimmed."""
    lines = []
    for line in text.splitlines():
        code, mark, comment = map(html.escape, line.partition("  # "))
        lines.append(f'{code}<span style="opacity:0.6">{mark}{comment}</span>' if mark else code)
    body = "\n".join(lines)
    return f'<pre style="{_CODE_STYLE};max-height:40em;overflow:auto;white-space:pre">{body}</pre>'
