"""The `tostatic` command. Only the command is public, not this package's contents."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import tostatic

from .dump import STAGES, dump
from .targets import CommandError, UsageError

_EXAMPLES = """\
examples:
  tostatic dump solver.py                  the converted source of every decorated function
  tostatic dump solver.py:solve --stage program --spec 'float64[?,?]' --spec 1e-8
  tostatic dump models.mlp:Model.forward --stage cuda --spec 'float32[?,784]'
"""


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "tostatic",
        description="Look at what the compiler makes of a function.",
        epilog=_EXAMPLES,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"tostatic {tostatic.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "dump", help="print one stage of the translation", epilog=_EXAMPLES, formatter_class=layout
    )
    command.add_argument(
        "target",
        metavar="TARGET",
        help="file.py:function, package.module:function or file.py:Class.method; "
        "a bare file or module stands for all its decorated functions",
    )
    command.add_argument("--stage", choices=STAGES, default="code", help="(default: code)")
    command.add_argument(
        "--spec",
        action="append",
        default=[],
        help="one for each argument: an array such as float32[?,3], or a Python literal",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0, 1 for a refusal or a failure, or 2 for wrong usage."""
    options = _parser().parse_args(
        _with_attached_specs(sys.argv[1:] if arguments is None else arguments)
    )
    try:
        print(dump(options.target, options.stage, options.spec), flush=True)
    except (CommandError, tostatic.TranslationError) as error:
        print(f"tostatic: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _with_attached_specs(arguments: Sequence[str]) -> list[str]:
    """argparse would take the -1e-3 in `--spec -1e-3` for an option."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-1:] == ["--spec"] and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
