"""Writes `api.md` from the public modules: `python docs/generate_api.py`."""

from __future__ import annotations

import enum
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tostatic.nn import Layer
from tostatic.runtime.static.programs import Block
from tostatic.translator.jit.cache import ProgramCache
from tostatic.translator.jit.profiling import Profile
from tostatic.translator.jit.static_function import StaticFunction

PAGE = Path(__file__).with_name("api.md")

MODULES = {
    "tostatic": "To compile NumPy code you need only `to_static`, and at times `InputSpec` and "
    "`py_func`: see the [tutorial](tutorial.md). The array functions, such as `add` and `zeros`, "
    "are Paddle's, and give Tensors for [training](training.md). See also "
    "[derivatives](derivatives.md) and [exchanging tensors](exchange.md).",
    "tostatic.jit": "See [deploying](deploying.md).",
    "tostatic.static": "See [Programs by hand](programs.md).",
    "tostatic.nn": "See [training](training.md).",
    "tostatic.nn.functional": "The layers as functions. They take Tensors and plain arrays.",
    "tostatic.nn.initializer": "An initializer gives a parameter its first values. Pass one to "
    "`ParamAttr`, or call it on a Tensor.",
    "tostatic.regularizer": "See [training](training.md).",
    "tostatic.optimizer": "See [training](training.md).",
    "tostatic.optimizer.lr": "Pass a schedule as an optimizer's `learning_rate`, and call its "
    "`step()` to advance it. A compiled step is not recompiled when the rate changes.",
    "tostatic.inference": "See [deploying](deploying.md).",
    "tostatic.onnx": "See [deploying](deploying.md).",
}

_RETURNED = {StaticFunction: "compiled", Profile: "profile", ProgramCache: "cache", Block: "block"}
"""Classes whose instances users are handed, and whose names they never need."""

_INTERNAL = {
    "Block": {"defined", "ops", "parameters", "results", "walk"},
    "SelectedRows": {"from_arrays"},
}
"""Members with no underscore that the table leaves out: the compiler's, or named by pickles."""

_DATA_MEMBERS = {
    "CUDAPlace.device_id": "The number of the GPU.",
    "InputSpec.dtype": "The NumPy dtype.",
    "InputSpec.name": "The name of the input in a saved or exported model, or None.",
    "InputSpec.shape": "A tuple of sizes, with None for each that may vary.",
    "VarType.LOD_TENSOR": "An array, which may be ragged.",
    "VarType.SELECTED_ROWS": "A sparse table.",
    "CrossEntropyLoss.weight": "The weight of each class, or None.",
    "Dropout.axis": "The `axis` that is passed to `functional.dropout`.",
    "Dropout.mode": "The `mode` that is passed to `functional.dropout`.",
    "Layer.training": "True unless `eval()` has switched this Layer to inference.",
}
"""The meanings of the members that are plain values, and so have no docstring."""

_INTRODUCTION = """\
# API

This page and the [command line](command-line.md) are the whole public surface. A program that uses
only these names keeps working in later releases. Everything else is internal, including
`tostatic.translator`, `tostatic.runtime`, `tostatic.kernels`, `tostatic.cli` and any other
submodule that has no section here. So is any attribute that is not listed, even if its name has no
underscore, such as the settings that a Layer keeps. The text of dumps, explanations and error
messages may change.

`python docs/generate_api.py` writes this page from the code. `help()` has each full description.
"""

_ATTRIBUTES = """\
These members are public too:

| Object | Also has |
|---|---|
| `tostatic` | `bool`, the dtype, which a star import leaves out |
| A compiled function | `__wrapped__`, the plain function |
| What `cache_info()` returns | `hits`, `misses`, `maxsize` and `currsize`, as for \
`functools.lru_cache` |
| A profile | `result`, `seconds`, `compile_seconds` and `rows`. See \
[profiling](debugging.md#where-the-time-goes) |
| A row of a profile | `kind`, `description`, `lines`, `calls`, `seconds` and `bytes` |
| The cache | `len()` and iteration |
| An entry of the cache | `program` and `input_specs` |
| A loaded function | `program`, a copy of its Program, and `eval()`, which changes nothing |
| A block | `ops`, each with its `type` and its `blocks` |
| A variable of a Program | `name`, `shape`, `dtype`, `type`, `lod_level`, `persistable` and \
`stop_gradient`, and the operators and methods of a NumPy array |
| A `Tensor` | The operators, attributes and methods of a NumPy array, \
[the array functions as methods](training.md#tensors), `__dlpack__` and `__cuda_array_interface__` |
| A `LoDTensor` | `__dlpack__`, and Paddle's `_to_dlpack()`. See [exchanging tensors](exchange.md) |
| A learning-rate schedule | `base_lr`, the first rate, and `last_lr`, the present one |
| A `Scope` | The methods of a dict |
| A `TranslationError` | `cause`, `fix` and `location`, which has `file`, `line` and `function` |
| A Layer in `nn` | Its parameters and sublayers, under the names in its `state_dict()`, such as \
`weight` and `bias` |
| A `Cache` or a `StaticCache` | `k` and `v`, the keys and the values |
"""


def _signature(function: Any, is_method: bool = False) -> str:
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    text = str(inspect.Signature(bare))
    for parameter in bare:
        if isinstance(parameter.default, enum.Enum):
            text = text.replace(repr(parameter.default), str(parameter.default))
    return text


def _row(usage: str, described: Any) -> str:
    # `__doc__`, unlike `inspect.getdoc`, is not inherited.
    documented = inspect.isroutine(described) or isinstance(described, type | property)
    text = inspect.cleandoc(described.__doc__ or "") if documented else _DATA_MEMBERS.get(usage)
    assert text, f"{usage} is public, so give it a docstring or an entry in _DATA_MEMBERS"
    summary = " ".join(text.split("\n\n")[0].split()).replace("|", "\\|")
    return f"| `{usage}` | {summary} |"


def _is_documented_forward(forward: Any) -> bool:
    return bool(forward.__doc__) and forward is not Layer.forward


def _member_rows(owner: type, label: str) -> Iterator[str]:
    is_layer = Layer in owner.__mro__[1:]
    # A Layer's `forward` is listed if it is documented, even where a private base defines it.
    members = {**vars(owner), "forward": owner.forward} if is_layer else vars(owner)
    for name, member in members.items():
        if name.startswith("_") or name in _INTERNAL.get(owner.__name__, ()):
            continue
        if isinstance(member, classmethod | staticmethod):
            yield _row(f"{label}.{name}{_signature(getattr(owner, name))}", member.__func__)
        elif not inspect.isfunction(member):
            yield _row(f"{label}.{name}", member)
        elif not (is_layer and name == "forward") or _is_documented_forward(member):
            yield _row(f"{label}.{name}{_signature(member, is_method=True)}", member)


def _table(rows: list[str]) -> str:
    return "\n".join(["| Name | Meaning |", "|---|---|", *rows]) + "\n"


def _module_section(name: str, seen: set[int]) -> str:
    module = importlib.import_module(name)
    rows, repeated = [], []
    for attribute in sorted(module.__all__, key=lambda text: (text[0].islower(), text.lower())):
        value = getattr(module, attribute)
        if inspect.ismodule(value):
            assert value.__name__ in MODULES, f"{value.__name__} is public, and has no section"
        elif isinstance(value, np.dtype):
            rows.append(f"| `{attribute}` | NumPy's dtype of this name. |")
        elif id(value) in seen:
            repeated.append(f"`{attribute}`")
        else:
            seen.add(id(value))
            arguments = "" if isinstance(value, enum.EnumType) else _signature(value)
            rows.append(_row(attribute + arguments, value))
            if isinstance(value, type):
                rows.extend(_member_rows(value, attribute))
    also = f" This module also exports {', '.join(repeated)}, described above." if repeated else ""
    return f"## {name}\n\n{MODULES[name]}{also}\n\n{_table(rows)}"


def render() -> str:
    seen: set[int] = set()
    sections = [_module_section(name, seen) for name in MODULES]
    returned = [row for owner, label in _RETURNED.items() for row in _member_rows(owner, label)]
    heading = (
        "## Objects that you are given\n\n`compiled` is what `to_static` returns, `profile` what "
        "its `profile()` returns, `cache` what "
        "`get_program_cache()` returns, and `block` one of a Program's blocks.\n"
    )
    return "\n".join([_INTRODUCTION, *sections, heading, _table(returned), _ATTRIBUTES])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
