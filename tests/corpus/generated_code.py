"""Records the Program, C and CUDA text of every workload and corpus case, one file for each.

A refactoring must leave them as they were:

    PYTHONPATH=tests python -m corpus.generated_code before    # at the old commit
    PYTHONPATH=tests python -m corpus.generated_code after     # at the new one
    diff -r before after

Locals are numbered afresh in the order of their declarations.
"""

import argparse
import contextlib
import functools
import io
import itertools
import re
import warnings
from pathlib import Path

import tostatic
from corpus import catalogue
from support import workloads
from tostatic.kernels import cpu, cuda
from tostatic.runtime.backends.selection import schedule_of
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.jit.compiled_call import CompiledCall
from tostatic.translator.tracing.inputs import History

_NUMBERED = re.compile(r"((?:\bts_\w+|\bint|\brestrict|\*) ?)?\b([a-z][a-z_]*?)_?(\d+)\b")
_NOT_LOCALS = ("ts_", "float", "double", "int", "uint", "kernel", "parallel", "fold", "find")


def renumbered(code):
    """C or CUDA in which each declaration takes the next number of its function."""
    pieces = []
    for function in code.split("\n}\n"):
        names, numbers = {}, itertools.count()

        def rename(found, names=names, numbers=numbers):
            type_name, stem, name = found[1] or "", found[2], found[2] + found[3]
            if stem.startswith(_NOT_LOCALS):
                return found[0]
            is_declaration = type_name.strip() not in ("", "*")
            if is_declaration or name not in names:
                names[name] = f"{stem}{next(numbers)}"
            return type_name + names[name]

        pieces.append(_NUMBERED.sub(rename, function))
    return "\n}\n".join(pieces)


def traced_programs(function, calls):
    """The Programs that these calls would build. None of them is run."""
    history, entries = History(), []
    for args in calls:
        if not any(type(entry.check(args, {})) is tuple for entry in entries):
            with contextlib.suppress(Refused):
                entries.append(trace_call(Call(function, args, {}), CompiledCall, history))
    return [entry.program for entry in entries]


def scenario_programs(scenario):
    compiled = []

    def jit(function, **options):
        compiled.append(tostatic.to_static(function, **{**options, "backend": "reference"}))
        return compiled[-1]

    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        scenario(jit)
    return [entry.program for each in compiled for entry in each._cache.programs()]


def workload_programs(name):
    workload = workloads.load(name)
    return traced_programs(workload.run, [workload.make_inputs(x) for x in ("bench", "test")])


def sources():
    """For each name, a function that gives its Programs."""
    for name in workloads.NAMES + workloads.MORE_NAMES:
        yield f"workloads/{name}", functools.partial(workload_programs, name)
    for name, case in catalogue.whole().items():
        if case.is_scenario:
            yield name, functools.partial(scenario_programs, case.function)
        else:
            yield name, lambda case=case: traced_programs(case.function, case.calls())


def cuda_text(program):
    """A Program's CUDA, or the reason why it cannot run on a GPU."""
    try:
        return renumbered(cuda.render(schedule_of(program, "cuda")))
    except tostatic.TranslationError as error:
        return str(error).partition("\n")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the names that match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, programs in sources():
        for number, program in enumerate(programs() if re.search(options.k, name) else ()):
            texts = {
                "program": str(program),
                "c": renumbered(cpu.render(schedule_of(program))),
                "cu": cuda_text(program),
            }
            for suffix, text in texts.items():
                path = options.folder / f"{name.replace('/', '.')}.{number}.{suffix}"
                path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
