"""The arguments of `profile` and `bench`, which run their target on real arrays."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.translator.driver import Call
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.jit.inspection import require_bindable

from .messages import CommandError, UsageError
from .targets import parse_spec


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spec",
        action="append",
        default=[],
        help="one for each argument: an array such as float32[64,3], or a Python literal; "
        "floats are drawn from [0.1, 1), and integers are 0 or 1",
    )
    parser.add_argument("--size", type=int, default=32, help="stands for each ? (default: 32)")
    parser.add_argument(
        "--inputs", metavar="FILE.npz", help="real contents for the arrays, in their order"
    )


def make_arguments(
    function: Any, declared: Sequence[Any], options: argparse.Namespace
) -> Sequence[Any]:
    """Arguments for `function`, from the `--spec` options and then from the `declared` specs."""
    arguments = _filled([*map(parse_spec, options.spec), *declared[len(options.spec) :]], options)
    try:
        require_bindable(Call(function, arguments, {}))
    except TypeError as error:
        raise UsageError(f"give one --spec for each argument: {error}") from None
    return arguments


def _filled(specs: list[Any], options: argparse.Namespace) -> list[Any]:
    """The specs, with an array that is drawn or read in place of each `InputSpec`."""
    if options.size < 0:
        raise UsageError("--size is a count, and not negative")
    generator = np.random.default_rng(0)
    stored = None if options.inputs is None else _arrays_in(options.inputs)

    def make(spec: Any) -> Any:
        if isinstance(spec, list | tuple):
            return [*map(make, spec)] if isinstance(spec, list) else tuple(map(make, spec))
        if isinstance(spec, dict):
            return {key: make(item) for key, item in spec.items()}
        if not isinstance(spec, InputSpec):
            return spec
        if stored is not None:
            if not stored:
                raise UsageError(f"{options.inputs} has too few arrays")
            return stored.pop(0)
        sizes = getattr(spec, "sizes", spec.shape)
        shape = [options.size if size is None else size for size in sizes]
        return _drawn(shape, spec.dtype, generator)

    if stored is not None and not specs:
        return stored
    arguments = [*map(make, specs)]
    if stored:
        raise UsageError(f"{options.inputs} has {len(stored)} more arrays than the arguments")
    return arguments


def _drawn(shape: Sequence[int], dtype: np.dtype[Any], generator: np.random.Generator) -> Any:
    try:
        if dtype.kind in "biu":
            return np.asarray(generator.integers(0, 2, shape), dtype)
        return np.asarray(generator.uniform(0.1, 1, shape), dtype)
    except (MemoryError, ValueError) as error:
        raise CommandError(f"cannot make an array of {dtype}{shape}: {error}") from None


def _arrays_in(path: str) -> list[Any]:
    try:
        with np.load(path) as stored:
            return [*stored.values()]
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise CommandError(f"cannot read {path} as the output of np.savez: {error}") from None
