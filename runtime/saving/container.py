"""The file format: safetensors, whose metadata holds the graph and a checksum of everything."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .validation import MOST_GRAPH_BYTES, expect
from .vocabulary import FORMAT, VERSION


class NewerFormatError(ValueError):
    """Raised for a file of a later format version, which is not damaged but cannot be read."""

    pass


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Replace `path` atomically: yields a temporary path, which is renamed once it is on disk."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise (IsADirectoryError if path.is_dir() else OSError)(f"{path} is not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.partial")
    try:
        partial.touch(exist_ok=False)
        mode = stat.S_IMODE((path if path.exists() else partial).stat().st_mode)
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum(graph: str, tensors: Mapping[str, Any]) -> str:
    """The SHA-256 of the graph and of each tensor's name, dtype, shape and contents."""
    digest = hashlib.sha256(graph.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"\n{name}:{array.dtype.name}:{','.join(map(str, array.shape))}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8))
    return digest.hexdigest()


def write(path: Path, graph: str, tensors: Mapping[str, Any]) -> None:
    """Write a model's graph and tensors, with the format's version and their checksum."""
    metadata = {"format": FORMAT, "version": str(VERSION), "graph": graph}
    write_safetensors(path, tensors, {**metadata, "sha256": checksum(graph, tensors)})


def write_safetensors(path: Path, tensors: Mapping[str, Any], metadata: dict[str, str]) -> None:
    with replacing(path) as partial:
        try:
            save_file(dict(tensors), partial, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """Read a file's graph and tensors. A damaged file raises ValueError."""
    if not path.is_file():
        kind = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(kind, "There is no saved model", str(path))
    path.open("rb").close()  # safetensors reports a file that it may not read as missing
    try:
        with safe_open(path, framework="numpy") as stored:
            metadata = stored.metadata() or {}
            expect(metadata.get("format") == FORMAT, "it holds tensors, but no Program")
            version = metadata.get("version", "")
            expect(version.isdecimal() and 0 < len(version) < 9, "it has no version")
            if int(version) > VERSION:
                raise NewerFormatError(
                    f"{path} has format version {version}, and this release of tostatic reads "
                    f"versions up to {VERSION}: upgrade tostatic"
                )
            expect(int(version) >= 1, "it has no version")
            graph = metadata.get("graph", "")
            expect(len(graph) <= MOST_GRAPH_BYTES, f"its graph is over {MOST_GRAPH_BYTES:,} bytes")
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}
    except (SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"it is truncated, damaged or of another format ({error})") from None
    expect(
        metadata.get("sha256") == checksum(graph, tensors),
        "its checksum does not match, so it was damaged or edited after it was saved",
    )
    return graph, tensors
