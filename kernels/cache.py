"""The disk cache of compiled code.

An entry is named `<hash of its key>-<hash of its contents><suffix>`. It appears by one atomic
rename and carries its own checksum, so racing processes need no lock and damage is noticed.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from .verifier import verifying

MAXIMUM_BYTES = 512 * 2**20
_SHARDS = 16
"""The number of sub-folders, which share the size equally. A look-up lists only one of them."""
_GRACE_SECONDS = 600
"""The age below which a file is never evicted, since it may be in use or under construction."""
_ROOM_BYTES = 2**22
_KEY_DIGITS = 32
_BUILD_PREFIX = "building-"
_IMPORTED_AT = time.time()


def cached_file(key_parts: Sequence[str], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file that `build(path)` writes, built only if no intact one has the same key.

    `path` lies in a folder of its own, where `build` may leave other files; they are removed.
    """
    key = _key_of([*key_parts, suffix])
    shard = f"{int(key, 16) % _SHARDS:02}"
    preferred = _private_shard(preferred_folder(), shard)
    if preferred is not None:
        if entry := _intact_entry(preferred, key, suffix):
            return entry
        try:
            return _add_entry(preferred, key, suffix, build)
        except (OSError, RuntimeError):
            # A compiler reports a full disk or a deleted folder as it does any other failure.
            if _has_room(preferred):
                return _add_entry(preferred, key, suffix, build)
    fallback = _temporary_folder() / shard
    fallback.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _intact_entry(fallback, key, suffix) or _add_entry(fallback, key, suffix, build)


def cached_bytes(key_parts: Sequence[str], suffix: str, make: Callable[[], bytes]) -> bytes:
    """The result of `make()`, which depends only on the key and on this version of the compiler.

    It is made afresh under TOSTATIC_VERIFY, so that every stage is checked, and if no folder works.
    """
    made = functools.cache(make)
    if not verifying() and (version := _own_version()):
        with contextlib.suppress(OSError):
            path = cached_file([version, *key_parts], suffix, lambda to: to.write_bytes(made()))
            return path.read_bytes()
    return made()


@functools.cache
def _own_version() -> str | None:
    """Identifies the running compiler, or is None if its files have changed since import."""
    files = [f"{sys.version} {sys.flags.optimize} {np.__version__}"]
    for layer in ("kernels", "runtime", "translator"):
        for folder, _, names in sorted(os.walk(Path(__file__).parents[1] / layer)):
            for name in sorted(names) if not folder.endswith("__pycache__") else ():
                status = os.stat(os.path.join(folder, name))
                if status.st_mtime > _IMPORTED_AT:
                    return None
                files.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return _key_of(files)


def _key_of(parts: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape")
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:_KEY_DIGITS]


def _name_of(key: str, contents: bytes, suffix: str) -> str:
    return f"{key}-{hashlib.sha256(contents).hexdigest()[:16]}{suffix}"


def preferred_folder() -> Path:
    """The cache's folder: TOSTATIC_CACHE_DIR, or one in the user's cache folder."""
    if chosen := os.environ.get("TOSTATIC_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or default
    return Path(os.path.expanduser(base), "tostatic")


def _private_shard(folder: Path, shard: str) -> Path | None:
    """Creates and returns a shard's folder, or returns None if it is unusable or not private.

    Whoever can put files there can run code as this user.
    """
    if not folder.is_absolute():  # there is no home folder
        return None
    if not hasattr(os, "geteuid"):  # on Windows, the tests below would prove nothing
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        outer = folder.stat()
        if outer.st_uid not in (0, os.geteuid()):
            return None
        if outer.st_mode & stat.S_IWOTH and not outer.st_mode & stat.S_ISVTX:
            return None
        (folder / shard).mkdir(mode=0o700, exist_ok=True)
        inner = (folder / shard).lstat()
        if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            return None  # no library loads from there
    except OSError:
        return None
    shared = inner.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return folder / shard if inner.st_uid == os.geteuid() and not shared else None


def _has_room(shard: Path) -> bool:
    """Whether a trial file can be written. The free space would say nothing of a quota."""
    try:
        with tempfile.TemporaryFile(dir=shard) as probe:
            probe.write(bytes(_ROOM_BYTES))
    except OSError:
        return False
    return True


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="tostatic-")
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # a forked child inherits exit handlers
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return Path(folder)


def _intact_entry(shard: Path, key: str, suffix: str) -> Path | None:
    for entry in sorted(shard.glob(f"{key}-*")):
        with contextlib.suppress(OSError):
            if entry.name != _name_of(key, entry.read_bytes(), suffix):
                entry.unlink()
                continue
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(entry)
            return entry
    return None


def _add_entry(shard: Path, key: str, suffix: str, build: Callable[[Path], object]) -> Path:
    with tempfile.TemporaryDirectory(prefix=_BUILD_PREFIX, dir=shard) as workshop:
        built = Path(workshop, f"output{suffix}")
        build(built)
        entry = shard / _name_of(key, built.read_bytes(), suffix)
        os.replace(built, entry)
    _evict(shard)
    return entry


def _evict(shard: Path) -> None:
    """Removes the least recently used entries, and what killed builds have left behind."""
    entries = []
    for path in shard.iterdir():
        with contextlib.suppress(OSError):  # another process may be evicting too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    excess = sum(size for _, size, _ in entries) - MAXIMUM_BYTES // _SHARDS
    for used, size, path in sorted(entries):
        if used > time.time() - _GRACE_SECONDS:
            break
        if path.name.startswith(_BUILD_PREFIX):
            shutil.rmtree(path, ignore_errors=True)
        elif excess > 0 and path.name.find("-") == _KEY_DIGITS:
            with contextlib.suppress(OSError):
                path.unlink()
            excess -= size
