"""`tostatic bench`: the plain function against each back end and engine."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from tostatic.kernels.wording import duration

from .inputs import add_input_arguments, make_arguments
from .messages import CommandError, UsageError
from .timing import CONTENDERS, Job, Measurement, in_own_process, load_subject

SUMMARY = "time a function or a saved model on each back end and engine, once they agree"
EXAMPLES = (
    "tostatic bench solver.py:solve --spec 'float64[200,200]' --spec 1e-8",
    "tostatic bench model.tostatic --size 128 --json",
    "tostatic bench model.tostatic --inputs batch.npz --only cpu --only onnxruntime",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="file.py:function, package.module:function, file.py:Class.method or a saved model",
    )
    add_input_arguments(parser)
    parser.add_argument(
        "--only", action="append", choices=CONTENDERS, help="time only this; may be repeated"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each (default: 1)")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="the error allowed, relative to the largest item of a result "
        "(default: the square root of its dtype's precision)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run(options: argparse.Namespace) -> str:
    if not 0 <= options.seconds < 1e6 or not (options.tolerance or 0) >= 0:
        raise UsageError("--seconds and --tolerance are finite, and not negative")
    is_saved = not options.target.endswith(".py") and Path(options.target).is_file()
    if not is_saved and ":" not in options.target and not options.target.endswith(".py"):
        raise CommandError(f"there is no saved model {options.target}, and it names no function")
    subject = load_subject(options.target, is_saved)
    arguments = make_arguments(subject.function, subject.specs, options)
    job = Job(options.target, is_saved, arguments, options.seconds, options.tolerance)
    # The others are compared with the oracle, so it runs first, whether or not it is to be timed.
    oracle = "reference" if is_saved else "eager"
    possible = [x for x in CONTENDERS if not (is_saved and x == "eager")]
    chosen = [x for x in possible if x in (options.only or CONTENDERS)]
    first, expected = in_own_process(job, oracle, None, timed=oracle in chosen)
    found = [first if x == oracle else in_own_process(job, x, expected)[0] for x in chosen]
    for measurement in found:
        if measurement.skipped and options.only:
            raise CommandError(f"{measurement.name} cannot run: {measurement.skipped}")
    if options.json:
        report = {"target": options.target, "agrees_with": oracle}
        return json.dumps({**report, "results": [*map(asdict, found)]}, indent=2)
    return _table(found, oracle)


def _table(found: list[Measurement], oracle: str) -> str:
    timed = [x for x in found if not x.skipped]
    rows = [("", "first call", "median", "p95", "calls/s", "speed-up", "peak memory", "error")]
    for x in timed:
        assert x.first_call_seconds and x.median_seconds and x.p95_seconds
        rows.append(
            (
                x.name,
                duration(x.first_call_seconds),
                duration(x.median_seconds),
                duration(x.p95_seconds),
                f"{x.calls_per_second:,.1f}",
                f"{(timed[0].median_seconds or 0) / x.median_seconds:.2f}x",
                f"{(x.peak_memory_bytes or 0) / 2**20:,.0f} MiB",
                f"{x.error:.0e}" if x.error else "0",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    lines += ["", f"All agree with {oracle}. Peak memory is that of a whole process, on the host."]
    return "\n".join(lines + [f"{x.name} was not run: {x.skipped}" for x in found if x.skipped])
