"""The command's output, and its errors and warnings, which are shown without a traceback."""

from __future__ import annotations

import sys
from typing import Any


class CommandError(Exception):
    """An error that the user can fix, reported without a traceback."""


class UsageError(CommandError):
    """An error in the command line itself."""


def print_output(text: str) -> None:
    """Print `text`, escaping characters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_warning(message: object, category: type[Warning], *place: Any, **options: Any) -> None:
    """A `warnings.showwarning` that leaves out the calling line, which is the command's own."""
    print(f"tostatic: {category.__name__}: {message}", file=sys.stderr)
