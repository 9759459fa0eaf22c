"""The `tostatic` command. Only the command is public, not this package's contents."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import tostatic

from . import bench, doctor, dump, explain, profile
from .messages import CommandError, UsageError, print_output

_COMMANDS = {"dump": dump, "explain": explain, "profile": profile, "bench": bench, "doctor": doctor}
"""The subcommands. Each has SUMMARY, EXAMPLES, `add_arguments(parser)` and `run(options)`."""


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "tostatic",
        description="Look at what the compiler makes of a function.",
        epilog=_examples([command.EXAMPLES[0] for command in _COMMANDS.values()]),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"tostatic {tostatic.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(
            commands.add_parser(
                name,
                help=command.SUMMARY,
                description=command.SUMMARY,
                epilog=_examples(command.EXAMPLES),
                formatter_class=layout,
            )
        )
    return parser


def _examples(lines: Sequence[str]) -> str:
    return "\n  ".join(["examples:", *lines])


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Return 0, or 1 for a refusal or a failure, or 2 for wrong usage."""
    options = _parser().parse_args(
        _with_attached_specs(sys.argv[1:] if arguments is None else arguments)
    )
    try:
        print_output(_COMMANDS[options.command].run(options))
    except (CommandError, tostatic.TranslationError) as error:
        print(f"tostatic: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _with_attached_specs(arguments: Sequence[str]) -> list[str]:
    """Join each `--spec` to its value, since argparse takes one such as -1e-3 for an option."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-1:] == ["--spec"] and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
