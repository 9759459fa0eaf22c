"""Finds the C compiler and turns source into cached shared libraries."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import logging
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tostatic.kernels import progress
from tostatic.kernels.cache import cached_file

SUPPORT_FOLDER = Path(__file__).with_name("support")

_COMMON_FLAGS = (
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-pipe",
    "-fvisibility=hidden",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
)
_IDENTIFYING_FIELDS = ("vendor_id", "model", "flags", "Features", "CPU implementer", "CPU part")
_ADVICE = (
    "install gcc or clang, run `pip install 'tostatic[compiler]'` to get Zig's clang, "
    "or name a C compiler in the CC environment variable"
)
_ZIG_ARGUMENTS = ("cc", "-g0", "-fno-sanitize=undefined", "-rtlib=none")
"""Zig's run-time library would put its own `sin` and `memcpy` in place of those NumPy uses."""
_ZIG_CACHES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")
_CLANG_EDITS = "# +-mllvm +-addr-sink-combine-scaled-reg=false"
"""Flags that clang takes from the environment, where gcc, which would reject them, does not look.

LLVM merges a choice among the addresses `p`, `p + i` and `p + 4 * j` into one address with a single
scale, and so reads the wrong item. These flags turn that merge off.
"""


class NoCompilerError(RuntimeError):
    """There is no C compiler, or it cannot build even an empty library."""


def compile_library(source: str, flags: Sequence[str], units: Sequence[Sequence[str]] = ()) -> Path:
    """Compiles C, which may include the support files, and returns the shared library's path.

    With `units`, the source is compiled once with each of those further flags, all at the same
    time, and the results are linked. No process is started if the library is in the cache.
    """
    command = [*find_compiler(), *_COMMON_FLAGS, *_target_flags(), *flags]
    program = Path(command[0]).resolve()
    status = program.stat()
    identity = f"{program} {status.st_size} {status.st_mtime_ns}"

    def build(output: Path) -> None:
        logging.getLogger("tostatic").info("compiling %d bytes of C with %s", len(source), program)
        with progress.activity(lambda: f"running the C compiler on {len(source):,} bytes of C"):
            complaint = _run_compiler(command, source, output, units)
        if complaint is None:
            return
        if basic := _run_compiler(command, "int unused;\n", output):
            raise NoCompilerError(f"{command[0]} does not work; {_ADVICE}. It said:\n{basic}")
        raise RuntimeError(f"{command[0]} rejected the generated code:\n{complaint}")

    options = [*command, _CLANG_EDITS, *map(shlex.join, units)]
    return cached_file([source, _support_text(), identity, _processor(), *options], ".so", build)


def find_compiler() -> list[str]:
    """The command of the C compiler: CC, cc, gcc or clang on the path, or else Zig's."""
    if os.name != "posix":
        raise NoCompilerError("the `cpu` back end needs a POSIX system, such as Linux or macOS")
    if chosen := shlex.split(os.environ.get("CC", "")):
        if path := shutil.which(chosen[0]):
            return [os.path.abspath(path), *chosen[1:]]
        raise NoCompilerError(f"CC names {chosen[0]!r}, which was not found; {_ADVICE}")
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return [os.path.abspath(path)]
    zig = importlib.util.find_spec("ziglang")
    if zig is not None and zig.origin is not None:
        return [str(Path(zig.origin).with_name("zig")), *_ZIG_ARGUMENTS]
    raise NoCompilerError(f"no C compiler was found; {_ADVICE}")


def compiler_version() -> str:
    """The first line of what the C compiler says about itself."""
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [*find_compiler(), "--version"], _environment(Path(folder))
        said = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return said.stdout.decode(errors="replace").partition("\n")[0]


def _environment(folder: Path) -> dict[str, str]:
    # Zig would keep a copy of every library in the home folder, which may not even be writable.
    caches = dict.fromkeys(_ZIG_CACHES, str(folder / "zig"))
    return {**os.environ, **caches, "CCC_OVERRIDE_OPTIONS": _CLANG_EDITS}


def _run_compiler(
    command: Sequence[str], source: str, output: Path, units: Sequence[Sequence[str]] = ()
) -> str | None:
    """Returns the compiler's complaint, or None if it succeeded."""
    path = output.with_suffix(".c")
    path.write_text(source, encoding="utf-8")
    command = [*command, "-I", str(SUPPORT_FOLDER)]
    objects = {f"unit{number}.o": flags for number, flags in enumerate(units)}
    compiling = [[*command, *flags, "-c", path.name, "-o", name] for name, flags in objects.items()]
    linking = [*command, *(objects or [path.name]), "-o", output.name, "-lm"]
    try:
        complaint = _run_at_once(compiling, path.parent) or _run_at_once([linking], path.parent)
    except OSError as error:
        return str(error)
    return complaint or (None if output.exists() else "exit status 0, and no library")


def _run_at_once(commands: Sequence[Sequence[str]], folder: Path) -> str | None:
    """Runs the commands side by side, and returns the complaint of the first that failed."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=_environment(folder),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)  # after an interrupt or a failure, none is waited for
        for process in processes:
            said = process.communicate()[1]
            if process.returncode:
                return said[-4000:] or f"exit status {process.returncode}, and no library"
    return None


def _target_flags() -> list[str]:
    # Python's own symbols are found in the running process, as for any extension module.
    flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    if platform.machine().lower() in ("x86_64", "amd64"):
        if "-march=" not in os.environ.get("CC", ""):
            flags.append("-march=native")
        flags.append("-mprefer-vector-width=512")
    elif sys.platform != "darwin":  # Apple's compiler already assumes Apple's processors
        flags.append("-mcpu=native")
    return flags


@functools.cache
def _processor() -> str:
    """Identifies the processor in cache keys, since several kinds of machine may share a cache."""
    description = [sys.platform, platform.machine(), " ".join(platform.libc_ver())]
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if not line.strip():
                    break
                if line.startswith(_IDENTIFYING_FIELDS):
                    description.append(line)
    except OSError:
        description.append(platform.node())
    return "\n".join(description)


@functools.cache
def _support_text() -> str:
    paths = sorted(SUPPORT_FOLDER.glob("*.[ch]"))
    return "".join(path.read_text(encoding="utf-8") for path in paths)
