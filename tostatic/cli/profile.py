"""`tostatic profile`: the time of each step of one call, beside its source lines."""

from __future__ import annotations

import argparse
import contextlib
import copy
import sys
import traceback
import warnings

from tostatic.kernels.cuda import CudaUnavailableError
from tostatic.runtime.backends.selection import BACKENDS
from tostatic.runtime.base.errors import TranslationError
from tostatic.translator.jit.static_function import StaticFunction

from .inputs import add_input_arguments, make_arguments
from .messages import CommandError, UsageError, print_output, show_warning
from .targets import find_target

SUMMARY = "run one call, and show the time of each kernel, product, host op and Python statement"
EXAMPLES = (
    "tostatic profile solver.py:solve --spec 'float64[200,200]' --spec 1e-8",
    "tostatic profile model.py:model --inputs batch.npz --warmup 2 --trace trace.json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="file.py:function, package.module:function or file.py:Class.method",
    )
    add_input_arguments(parser)
    parser.add_argument("--backend", choices=BACKENDS, help="in place of the decorator's")
    parser.add_argument(
        "--warmup",
        type=int,
        default=0,
        metavar="N",
        help="calls to make first, on copies of the arguments (default: 0)",
    )
    parser.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")


def run(options: argparse.Namespace) -> str:
    if options.warmup < 0:
        raise UsageError("--warmup is a count, and not negative")
    target = find_target(options.target)
    function, backend = target.plain(), options.backend or target.backend
    arguments = make_arguments(function, target.input_spec, options)
    compiled: StaticFunction[..., object] = StaticFunction(
        function, target.input_spec, backend, target.full_graph, target.fast_math
    )
    try:
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = show_warning
            # Profiles run code of their own, which an ordinary call would leave cold.
            for _ in range(options.warmup):
                compiled._profile(*copy.deepcopy(arguments))
            profile = compiled._profile(*arguments)
    except TranslationError:
        raise
    except CudaUnavailableError as error:
        raise CommandError(str(error)) from None
    except (Exception, SystemExit) as error:
        place = "".join(traceback.format_tb(error.__traceback__)[1:][-1:])
        cause = f"with these arguments, {target.name} raises {type(error).__name__}: {error}"
        raise CommandError(f"{cause}\n{place}".rstrip()) from error
    if options.trace is not None:
        try:
            profile.save_trace(options.trace)
        except OSError as error:
            print_output(str(profile))  # the call may have taken long, so its table is not lost
            raise CommandError(f"cannot write the trace: {error}") from None
    return str(profile)
