"""Counts, times, sizes and source lines as text, for reports and for comments in generated code."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable


def line_comment(lines: Iterable[tuple[str, int]]) -> str:
    """A line of C that gives the numbers of these source lines, and none of the user's text."""
    numbers = sorted({int(number) for _, number in lines})
    return f"// line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}\n" if numbers else ""


def source_line(file: str, line: int) -> str:
    """A source line with its place, such as `solver.py:12  x = x + 1`."""
    return f"{os.path.basename(file)}:{line}  {linecache.getline(file, line).strip()}".rstrip()


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 kernel` or `3 kernels`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    unit, scale = next((x for x in (("s", 1), ("ms", 1e-3)) if seconds >= x[1]), ("us", 1e-6))
    return f"{seconds / scale:.{1 if seconds >= 10 * scale else 2}f} {unit}"


def byte_size(size: int) -> str:
    scale = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**scale:.1f} {'KMG'[scale - 1]}iB" if scale else f"{size} bytes"
