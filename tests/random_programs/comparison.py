"""Runs a random program plainly and compiled, and cuts one that fails down to size."""

import ast
import copy
import itertools
import runpy
from typing import NamedTuple

import numpy as np
from random_programs.generator import make_calls

import tostatic
from support.agreement import assert_same, outcome

_numbers = itertools.count()


class Verdict(NamedTuple):
    kind: str
    """"agreed", "refused" or "wrong"."""
    summary: str = ""
    error: Exception | None = None


def _observe(function, args):
    args = copy.deepcopy(args)
    result = outcome(function, args)
    if isinstance(result, tuple):
        result = [[*x.values()] if isinstance(x, dict) else x for x in result]
    return result, args


def _assert_agrees(actual, expected):
    assert_same(actual, expected, exact=True)
    (results, args), (plain_results, plain_args) = actual, expected
    for k, plain in enumerate(plain_results if isinstance(plain_results, list) else ()):
        for arg, plain_arg in zip(args[:-1], plain_args, strict=False):
            assert plain is not plain_arg or np.shares_memory(results[k], arg), "returned a copy"


def compare(source, seed, backend, folder):
    path = folder / f"program_{next(_numbers)}.py"
    path.write_text(source)
    plain = runpy.run_path(str(path))["program"]
    compiled = tostatic.to_static(plain, backend=backend)
    try:
        for args in make_calls(seed):
            _assert_agrees(_observe(compiled, args), _observe(plain, args))
        assert compiled.cache_info().misses, "no Program was built"
    except tostatic.TranslationError as error:
        return Verdict("refused", error.cause[:60], error)
    except AssertionError as error:
        return Verdict("wrong", type(error.__cause__ or error).__name__, error)
    return Verdict("agreed")


def _smaller(source):
    """The source with one statement dropped, or replaced by its body."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for block in (getattr(node, name, None) for name in ("body", "orelse")):
            if not isinstance(block, list):
                continue
            original = [*block]
            for k, statement in reversed([*enumerate(original)]):
                # Without its counter, a `while` might never end.
                if isinstance(statement, ast.Import) or _counts(statement):
                    continue
                inner = statement.body if isinstance(statement, ast.If | ast.For) else []
                for replacement in ([], inner) if inner else ([],):
                    block[:] = [*original[:k], *replacement, *original[k + 1 :]]
                    yield ast.unparse(tree)
                block[:] = original


def _counts(statement):
    return "count" in ast.unparse(statement).partition("\n")[0] and not isinstance(
        statement, ast.While
    )


def reduce(source, seed, backend, folder):
    """A shorter program with the same verdict."""
    wanted, tried = compare(source, seed, backend, folder)[:2], 0
    while True:
        for candidate in itertools.islice(_smaller(source), tried, None):
            try:
                if compare(candidate, seed, backend, folder)[:2] == wanted:
                    source = candidate
                    break
            except (SyntaxError, KeyError):
                pass
            tried += 1
        else:
            return source
