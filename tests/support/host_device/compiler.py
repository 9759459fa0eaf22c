"""Builds CUDA source into a library for the host."""

import ctypes
import functools
import subprocess
from pathlib import Path

from tostatic.kernels.cache import cached_file

_FOLDER = Path(__file__).parent
_LANGUAGE = ["-std=c++17", "-fPIC", "-w"]
_COMPILE = ["g++", *_LANGUAGE, "-pipe", "-c", "-x", "c++", "-"]
_KERNEL_OPTIONS = [
    "-Og",
    "-ffp-contract=off",
    "-fno-exceptions",
    # With these, each access calls a check in threads.cpp and needs no shadow memory.
    "-fsanitize=kernel-address,alignment,bounds",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]


def _run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"g++ failed:\n{done.stderr}")


@functools.cache
def _threads_source():
    return (_FOLDER / "threads.cpp").read_text()


@functools.cache
def _threads_object():
    command = [*_COMPILE, "-O2", "-fcf-protection=none"]
    return cached_file(
        [*command, _threads_source()],
        ".o",
        lambda path: _run([*command, "-o", path], _threads_source()),
    )


@functools.cache
def _precompiled_shim():
    """Parsing `math.h` would take longer than compiling most kernels."""
    command = ["g++", *_LANGUAGE, *_KERNEL_OPTIONS, "-x", "c++-header", _FOLDER / "shim.h"]
    key = [*_LANGUAGE, *_KERNEL_OPTIONS, _shim_source(), _compiler_version()]
    return cached_file(key, ".gch", lambda path: _run([*command, "-o", path])).with_suffix("")


@functools.cache
def _shim_source():
    return (_FOLDER / "shim.h").read_text()


@functools.cache
def _compiler_version():
    return subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout


@functools.cache
def build_library(source, names):
    text = source + "".join(f"HOST_ENTRY({name})\n" for name in names)

    def build(path):
        kernels = path.with_suffix(".o")
        _run([*_COMPILE, *_KERNEL_OPTIONS, "-include", _precompiled_shim(), "-o", kernels], text)
        link = ["gcc", "-shared", "-Wl,-Bsymbolic,-z,now,-z,defs"]
        _run([*link, "-o", path, kernels, _threads_object(), "-lm"])

    key = [*_COMPILE, *_KERNEL_OPTIONS, _threads_source(), _shim_source(), text]
    library = ctypes.CDLL(str(cached_file(key, ".so", build)))
    library.host_launch.restype = ctypes.c_char_p
    return library
