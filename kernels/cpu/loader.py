"""Compiles a schedule and the support libraries it needs, and joins them into a callable."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import functools
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tostatic.kernels.cost import CPU
from tostatic.kernels.ir import DType, Entry, MatrixProduct, Nonzero, Schedule, Sort, walk

from . import entries
from .compiler import NoCompilerError, compile_library, find_compiler
from .passes.deferral import BATCH_BYTES
from .pipeline import optimize
from .source import c_source, entries_of, library_calls
from .units import flags_of_units
from .writer import SEVERAL_TOTALS

T = TypeVar("T")

_BLAS_MODULE = "scipy.linalg.cython_blas"


@dataclass(frozen=True)
class _Library:
    """C files of `support/` that are compiled once, and serve every schedule."""

    files: tuple[str, ...]
    flags: tuple[str, ...]
    is_optional: bool = False
    """Whether results are the same without it, so that no call waits for it to be compiled."""

    def compile(self) -> Path:
        return compile_library("".join(f'#include "{file}"\n' for file in self.files), self.flags)


# A first call on an empty cache waits for these two, and they gain nothing from more optimisation.
_CORE = _Library(
    ("memory.c", "pool.c", "call.c"), ("-O1", "-pthread", f"-DOBJECT_BYTES={object.__basicsize__}")
)
_WAVEFRONT = _Library(
    ("wavefront.c",),
    ("-Og", f"-DBATCH_BYTES={BATCH_BYTES}", f"-DCACHE_BYTES={CPU.second_level_cache_bytes // 2}"),
)
_SORTING = _Library(("sorting.c",), ("-O3",))
_COMPLEX_PRODUCTS = _Library(("complex_products.c",), ("-O2", "-ffp-contract=fast"))
_PRODUCTS = {
    "f": _Library(("products.c",), ("-O2", "-ffp-contract=fast", "-DItem=float")),
    "d": _Library(("products.c",), ("-O2", "-ffp-contract=fast", "-DItem=double")),
    "F": _COMPLEX_PRODUCTS,
    "D": _COMPLEX_PRODUCTS,
}
"""The library of matrix products for each dtype, by its character. Most programs need one."""
_OWN_ENTRIES = {
    f"float{8 * size} convolutions": _Library(
        ("convolutions.c",), ("-O2", "-ffp-contract=fast", f"-DITEM_BYTES={size}")
    )
    for size in (4, 8)
} | {"fourier": _Library(("fourier.c",), ("-O2", "-ffp-contract=off"), is_optional=True)}
"""The libraries that an `Entry` of the kind "own" may name as its module."""

_installed: dict[_Library, ctypes.PyDLL] = {}
_started: dict[_Library, Callable[[], Path]] = {}
"""The libraries that are being compiled ahead of need, each with the function that waits for it."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_started.clear)  # their threads stay in the parent


def render(schedule: Schedule) -> str:
    """The C source of a schedule. It has the numbers of its source lines, but no names."""
    return c_source(optimize(schedule), with_lines=True)


class Source(NamedTuple):
    """A schedule's C text, with what is needed to run it."""

    text: str
    libraries: tuple[_Library, ...]
    entries: tuple[Entry, ...]

    @staticmethod
    def of(schedule: Schedule, text: str | None = None) -> Source:
        """Renders a schedule as C, unless the caller gives that `text`, as the profiler does."""
        statements = [x for each in (schedule, *schedule.functions) for x in walk(each.body)]
        products = [statement for statement in statements if isinstance(statement, MatrixProduct)]
        needed = [_CORE, *dict.fromkeys(_PRODUCTS[each.result.dtype.char] for each in products)]
        if any(isinstance(statement, Sort | Nonzero) for statement in statements):
            needed.append(_SORTING)
        called = entries_of(library_calls(schedule))
        own = dict.fromkeys(_OWN_ENTRIES[x.module] for x in called if x.kind == "own")
        needed += [library for library in own if not library.is_optional]
        text = text or c_source(optimize(schedule))
        if "support->defer(" in text:
            needed.append(_WAVEFRONT)
        return Source(text, tuple(needed), called)


def start_support(product_dtypes: Iterable[DType], with_core: bool = True) -> None:
    """Starts to compile the support libraries, so that they are ready by the time of `load`."""
    products = [_PRODUCTS[x.char] for x in product_dtypes if x.char in _PRODUCTS]
    for each in [_CORE] * with_core + products:
        if each not in _installed and each not in _started:
            _started[each] = _in_background(each.compile)


def load(
    code: Schedule | Source, handlers: Sequence[Callable[..., Any]]
) -> Callable[..., tuple[Any, ...]]:
    """Compiles a schedule into a callable from its inputs to a tuple of its outputs.

    Raises `NoCompilerError` if there is no working C compiler, or no place for its output.
    """
    find_compiler()
    source = code if isinstance(code, Source) else Source.of(code)
    with contextlib.suppress(OSError):  # the cache may be deleted between building and loading
        return _load(source, handlers)
    try:
        return _load(source, handlers)
    except OSError as error:
        raise NoCompilerError(
            f"compiled code cannot be written or loaded ({error}); name a folder with room, from "
            "which programs may run, in TOSTATIC_CACHE_DIR"
        ) from error


def _load(source: Source, handlers: Sequence[Callable[..., Any]]) -> Callable[..., tuple[Any, ...]]:
    pending = {each: _take_job(each) for each in source.libraries if each not in _installed}
    needs_blas = _COMPLEX_PRODUCTS in source.libraries
    is_wanted = needs_blas and _BLAS_MODULE not in sys.modules
    importing = [_in_background(lambda: importlib.import_module(_BLAS_MODULE))] if is_wanted else []
    try:
        compiled = _compile(source.text)
    finally:
        for wait in importing:
            wait()
        paths = {library: result() for library, result in pending.items()}
    for library, path in paths.items():
        _install(library, path)
    if needs_blas:
        _install_blas()
    code = ctypes.CDLL(str(compiled))
    weakref.finalize(code, _ctypes.dlclose, code._handle).atexit = False
    _fill_entries(source.entries, code)
    program = ctypes.addressof(ctypes.c_char.in_dll(code, "program"))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
        ("make_function", _installed[_CORE])
    )
    function: Callable[..., tuple[Any, ...]] = make((program, tuple(handlers), code))
    return function


def _fill_entries(wanted: Sequence[Entry], code: ctypes.CDLL) -> None:
    """Fills the entries in now, or for an optional library as soon as that is ready."""
    later = []
    for entry in wanted:
        if entry.kind != "own":
            entries.install(entry, code)
        elif (library := _OWN_ENTRIES[entry.module]) in _installed:
            entries.install(entry, code, _installed[library])
        else:
            later.append(entry)

    def finish() -> None:
        for library in dict.fromkeys(_OWN_ENTRIES[entry.module] for entry in later):
            _install(library, library.compile())
        _fill_entries(later, code)

    if later:
        _in_background(finish)


@functools.cache
def support_address() -> int:
    """The address of the `Support` table, by which other native code uses the thread pool."""
    if _CORE not in _installed:
        _install(_CORE, _CORE.compile())
    return _table_of(_installed[_CORE])


def array_test() -> Callable[[Any, Any], bool] | None:
    """The builtin `is_like(array, model)`, or None if nothing has been compiled.

    Both must be ndarrays. It tells whether the first is C-contiguous, aligned and writeable, with
    the shape and the very dtype object of the second.
    """
    if _CORE not in _installed:
        return None
    make = ctypes.PYFUNCTYPE(ctypes.py_object)(("make_array_test", _installed[_CORE]))
    test: Callable[[Any, Any], bool] = make()
    return test


def release_memory() -> None:
    """Gives the memory blocks that are kept for later calls back to the system."""
    if _CORE in _installed:
        _installed[_CORE].free_kept_blocks()


def _compile(source: str) -> Path:
    flags = ["-O3", "-ffp-contract=off"]
    if SEVERAL_TOTALS in source:
        flags.append("--param=vect-epilogues-nomask=0")  # clang ignores it
    return compile_library(source, flags, flags_of_units(source))


def _take_job(library: _Library) -> Callable[[], Path]:
    """The function that waits for a library, which is started now unless it has been."""
    try:
        return _started.pop(library)
    except KeyError:
        return _in_background(library.compile)


def _in_background(job: Callable[[], T]) -> Callable[[], T]:
    """Starts `job`, and returns a function that waits for its result."""
    results: list[T] = []

    def attempt() -> None:
        try:
            results.append(job())
        except (OSError, RuntimeError, ImportError):
            return  # `finish` tries again, so that the error is raised in the caller's thread

    def finish() -> T:
        thread.join()
        return results[0] if results else job()

    thread = threading.Thread(target=attempt, name="tostatic compiler")
    try:
        thread.start()
    except RuntimeError:  # at interpreter exit, or over the limit on threads
        return job
    return finish


def _install(library: _Library, path: Path) -> None:
    """Loads a support library. Threads may race here, since repeating it does no harm."""
    loaded = ctypes.PyDLL(str(path))
    if library == _CORE:
        _table_of(loaded)
    else:
        loaded.install.restype = None
        loaded.install(ctypes.c_void_p(_table_of(_installed[_CORE])))
    _installed.setdefault(library, loaded)


def _table_of(core: ctypes.PyDLL) -> int:
    install = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("install", core))
    numpy_api = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return int(install(numpy_api, thread_count()))


def thread_count() -> int:
    """The number of threads that run kernels. The pool reads it once, at the first compilation."""
    if chosen := os.environ.get("TOSTATIC_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise ValueError(f"TOSTATIC_NUM_THREADS must be a positive integer, not {chosen!r}")
        return min(int(chosen), 2**16)
    # Dask and joblib set this in their workers, so that those do not compete for the processors.
    inherited = os.environ.get("OMP_NUM_THREADS", "").strip()
    if inherited.isdecimal() and int(inherited) > 0:
        return min(int(inherited), 2**16)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # a container may see many more processors than it is allowed to keep busy
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split())
    except (OSError, ValueError):
        return count or 1
    return max(1, min(count or 1, quota // period))


@functools.cache
def _install_blas() -> None:
    install = ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        ("install_blas", _installed[_COMPLEX_PRODUCTS])
    )
    for is_double, prefix in enumerate("cz"):
        pair = (Entry("capsule", _BLAS_MODULE, prefix + x) for x in ("gemm", "gemv"))
        if all(addresses := [entries.addresses_of(entry)[0] for entry in pair]):
            install(is_double, *addresses)
