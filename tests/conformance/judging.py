"""Loads the corpus, and holds a compiled case to what the plain one does."""

import importlib.util
import sys
import warnings
from pathlib import Path

import tostatic
from conformance.compare import observe, outcome_difference
from conformance.corpus import REGISTRY


def _load_cases():
    cases = {}
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        # `compare` looks inside the objects of modules with this prefix.
        spec = importlib.util.spec_from_file_location(f"conformance_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        REGISTRY.clear()
        spec.loader.exec_module(module)
        cases.update({f"{path.stem}/{case.fn.__name__}": case for case in REGISTRY})
    return cases


CASES = _load_cases()


def _outcomes(case, jit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if case.calls is None:
            return [observe(lambda: case.fn(jit))]
        function = jit(case.fn)
        return [observe(function, args) for args in case.calls]


def assert_conforms(name, backend):
    """Every call agrees and was run by a Program, or was refused where the case allows that."""
    case, compiled = CASES[name], []

    def jit(function):
        compiled.append(tostatic.to_static(function, backend=backend))
        return compiled[-1]

    refused = False
    for wanted, got in zip(_outcomes(case, lambda f: f), _outcomes(case, jit), strict=True):
        if case.may_refuse and isinstance(got.error, tostatic.TranslationError):
            assert f"{name.partition('/')[0]}.py" in str(got.error)
            refused = True
            continue
        if got.error is not None and type(got.error) is not type(wanted.error):
            raise got.error
        assert outcome_difference(wanted, got) is None
    if refused:
        return
    infos = [function.cache_info() for function in compiled]
    assert all(info.misses >= 1 for info in infos)
    if case.calls is not None:
        assert infos[0].hits + infos[0].misses == len(case.calls)
        assert case.programs is None or infos[0].misses <= case.programs
