"""State dicts as safetensors files.

Each array is stored under its dotted name, so that any reader of safetensors finds it. The
metadata holds the order, the nesting and the plain values, as JSON in which each node is a pair of
a kind and its contents.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from tostatic.runtime.base import transfers
from tostatic.runtime.sparse.parameters import TableParameter
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.tensor.tensor import Tensor

from .container import checksum, write_safetensors
from .vocabulary import FORMAT

_STRUCTURE = "tostatic.state_dict.1"
"""The key in the metadata. It ends in the version of this layout."""
_SEQUENCES = {"list": list, "tuple": tuple}
_PLAIN = (bool, int, float, str, type(None))


def write(state: Any, path: Path) -> None:
    """Write nested dicts, lists and tuples of arrays, tables and plain values to `path`."""
    arrays: dict[str, Any] = {}
    structure = json.dumps(_encoded(state, "", arrays))
    metadata = {_STRUCTURE: structure, "sha256": checksum(structure, arrays)}
    write_safetensors(path, arrays, metadata)


def _encoded(value: Any, name: str, arrays: dict[str, Any]) -> list[Any]:
    """The node for `value`. Its arrays are added to `arrays`."""

    def part(key: Any, item: Any) -> list[Any]:
        return _encoded(item, f"{name}.{key}" if name else str(key), arrays)

    value = value._state() if isinstance(value, TableParameter) else value
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, _PLAIN):
        return ["value", value]
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, _PLAIN)]:
            raise TypeError(f"the keys of a state dict are strings or numbers, not {odd[0]!r}")
        return ["dict", [[key, part(key, item)] for key, item in value.items()]]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [part(*each) for each in enumerate(value)]]
    if isinstance(value, SelectedRows):
        return ["rows", _encoded(value._to_arrays(), name, arrays)]
    data = value._untracked() if isinstance(value, Tensor) else value
    if not (isinstance(data, np.ndarray) or transfers.is_on_device(data)):
        raise TypeError(
            f"{name or 'the state'} is a {type(value).__name__}, which cannot be saved: a state "
            "dict holds Tensors, arrays, numbers and strings. Save a Layer's `state_dict()`"
        )
    if data.dtype.kind not in "biuf" or data.dtype.itemsize > 8:
        raise TypeError(f"{name or 'the state'} has the dtype {data.dtype}, which cannot be saved")
    # Two paths can spell one name, and safetensors keeps this one for itself.
    while name in arrays or name in ("", "__metadata__"):
        name += "_"
    arrays[name] = np.asarray(transfers.to_host(data), data.dtype.newbyteorder("="), order="C")
    return ["array", name]


def read(path: Path, wrap: Callable[[Any], Any]) -> Any:
    """Read a state dict, or any other safetensors file as a flat dict.

    `wrap` is applied to each array.
    """
    path.open("rb").close()  # safetensors reports a file that it may not read as missing
    try:
        with safe_open(path, framework="numpy") as stored:
            metadata = stored.metadata() or {}
            if metadata.get("format") == FORMAT:
                raise ValueError(f"{path} is a saved model, not a state dict: use `jit.load`")
            arrays = {name: _array(stored, name, path) for name in stored.keys()}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is no safetensors file ({error})") from None
    structure = metadata.get(_STRUCTURE)
    if structure is None:
        if any(key.startswith("tostatic.") for key in metadata):
            raise ValueError(f"{path} was saved by a later release: upgrade tostatic")
        return {name: wrap(array) for name, array in arrays.items()}
    if metadata.get("sha256") != checksum(structure, arrays):
        raise ValueError(f"{path} was damaged or edited after it was saved: its checksum differs")
    try:
        return _decoded(json.loads(structure), arrays, wrap)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} has a malformed structure ({error!r})") from None


def _array(stored: Any, name: str, path: Path) -> Any:
    dtype = stored.get_slice(name).get_dtype()
    if dtype.startswith(("BF", "F8", "F6_", "F4")):
        raise ValueError(f"{name!r} in {path} has the dtype {dtype}, which NumPy lacks")
    return stored.get_tensor(name)


def _decoded(node: Any, arrays: Mapping[str, Any], wrap: Callable[[Any], Any]) -> Any:
    kind, contents = node
    if kind == "value":
        return contents
    if kind == "array":
        return wrap(arrays[contents])
    if kind == "dict":
        return {key: _decoded(item, arrays, wrap) for key, item in contents}
    if kind == "rows":
        return SelectedRows.from_arrays(_decoded(contents, arrays, np.asarray))
    return _SEQUENCES[kind](_decoded(item, arrays, wrap) for item in contents)
