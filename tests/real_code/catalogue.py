"""The programs of this folder, each with a way to draw its arguments."""

import importlib
import pkgutil
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Entry(NamedTuple):
    function: object
    arguments: object
    """`arguments(rng, n)` gives the positional arguments for a problem of size about `n`."""
    host_ops: bool


_ENTRIES = {}


def program(arguments, host_ops=False):
    """Lists a function. Unless `host_ops`, it has to compile to native code alone."""

    def register(function):
        field = function.__module__.rpartition(".")[2]
        _ENTRIES[f"{field}.{function.__name__}"] = Entry(function, arguments, host_ops)
        return function

    return register


def load():
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("programs"))]):
        importlib.import_module(f"real_code.programs.{module.name}")
    return _ENTRIES


def positive_definite(rng, n):
    a = rng.normal(size=(n, n))
    return a @ a.T + n * np.eye(n)


def stochastic(rng, *shape):
    """Rows that sum to one."""
    weights = rng.random(shape) + 0.05
    return weights / weights.sum(-1, keepdims=True)
