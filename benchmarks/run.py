"""Times the workloads under NumPy, tostatic, ports to JAX and Numba, and torch.compile.

Each contender runs in a process of its own, so that thread pools do not compete, and starts with an
empty cache of compiled code. A result counts only if it agrees with NumPy's. With `--mixed`, the
workloads are those that do not compile whole, and `partial` is tostatic with `full_graph=False`.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from contenders import OURS, PORTS, port_of
from report import summary

HERE = Path(__file__).parent
CONTENDERS = ("numpy", "tostatic", "fast_math", *PORTS, "torch")
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""Where these are set, NumPy's BLAS runs kernels that were meant for another processor."""
FOLDERS = ("", "more", "idioms")
Figures = dict[str, Any]


def run_script(name: str, *arguments: object, timeout: float | None = None) -> Figures:
    """Runs a script of this folder with an empty cache, and gives the JSON that it prints.

    If it fails, the result has the reason under "failed".
    """
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    with tempfile.TemporaryDirectory() as cache:
        child = subprocess.Popen(
            [sys.executable, HERE / name, *map(str, arguments)],
            env={**environment, "TOSTATIC_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        try:
            output, errors = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            return {"failed": f"not done in {timeout:g} s"}
        finally:
            with contextlib.suppress(ProcessLookupError):  # its compilers must end with it
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if child.returncode == 0:
        return json.loads(output.splitlines()[-1])
    reasons = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", errors, re.MULTILINE)
    lines = reasons or errors.strip().splitlines() or [f"exit status {child.returncode}"]
    return {"failed": lines[-1][:150]}


def run_or_exit(title: str, name: str, *arguments: object, timeout: float | None = None) -> Figures:
    """`run_script` for a contender that has to succeed. `title` names it in the messages."""
    print(f"Timing {title}", file=sys.stderr)
    figures = run_script(name, *arguments, timeout=timeout)
    if "failed" in figures:
        sys.exit(f"{title} failed: {figures['failed']}")
    return figures


def measure(path: Path, options: argparse.Namespace) -> dict[str, Figures]:
    """The figures of one workload, by contender. The warm time is the least over the rounds."""
    row: dict[str, Figures] = {}
    turns = [c for c in options.contenders if c not in PORTS or port_of(path, c).exists()]
    with tempfile.TemporaryDirectory() as folder:
        for contender in turns * options.rounds:
            if "failed" in row.get(contender, ()):
                continue
            arguments = path, contender, options.size, Path(folder, "answer")
            timeout = options.torch_timeout if contender == "torch" else None
            figures = run_script("contenders.py", *arguments, timeout=timeout)
            if "warm" in figures and contender in row:
                figures["warm"] = min(figures["warm"], row[contender]["warm"])
            row[contender] = figures
    return row


def describe_machine(contenders: list[str]) -> Figures:
    """The processor, the compiler, NumPy's BLAS and the versions of these packages."""
    from tostatic.kernels.cpu import thread_count
    from tostatic.kernels.cpu.compiler import compiler_version

    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        text = Path("/proc/cpuinfo").read_text()
        processor = re.findall(r"model name\s*: (.*)", text)[0]
        processor += " (AVX-512)" if "avx512f" in text else " (AVX2)" if "avx2" in text else ""
    packages = [name for name in contenders if name not in OURS]
    return {
        "processor": processor,
        "threads": thread_count(),
        "compiler": compiler_version(),
        "blas": run_script("blas.py").get("blas", "unknown"),
        "versions": {
            "Python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in packages},
        },
    }


def workload_paths(is_mixed: bool) -> dict[str, Path]:
    folders = [HERE / "workloads" / name for name in (["mixed"] if is_mixed else FOLDERS)]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.py"))}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--size", choices=["test", "bench", "large"], default="bench")
    parser.add_argument("--contenders", help=f"some of {','.join(CONTENDERS)}; all if installed")
    parser.add_argument("--mixed", action="store_true", help="time NumPy and `partial` instead")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each contender")
    parser.add_argument("--torch-timeout", type=float, default=60, metavar="SECONDS")
    parser.add_argument("--only-workloads", action="store_true", help="no limits or overheads")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(workload_paths(options.mixed)):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    installed = [name for name in CONTENDERS if name in OURS or importlib.util.find_spec(name)]
    if options.mixed:
        installed, options.only_workloads = ["numpy", "partial"], True
    chosen = options.contenders.split(",") if options.contenders else installed
    if missing := set(chosen) - set(installed):
        parser.error(f"not an installed contender: {', '.join(sorted(missing))}")
    options.contenders = [name for name in installed if name in ("numpy", *chosen)]
    return options


def cell(figures: Figures) -> str:
    if "warm" in figures:
        return f"{1e3 * figures['warm']:.2f} ({figures['first']:.1f})"
    return "failed" if figures else "-"


def main() -> int:
    options = parse_options()
    paths = workload_paths(options.mixed)
    table: dict[str, dict[str, Figures]] = {}
    results = {"machine": describe_machine(options.contenders), "size": options.size}
    results["workloads"] = table
    results["idioms"] = [name for name, path in paths.items() if path.parent.name == "idioms"]

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")

    if not options.only_workloads:
        results["limits"] = run_script("limits.py", options.size)
        results["overheads"] = run_script("overheads.py")
    print(f"{'warm ms (first call s)':28}" + "".join(f"{c:>17}" for c in options.contenders))
    for name in options.names or paths:
        row = table[name] = measure(paths[name], options)
        cells = "".join(f"{cell(row.get(c, {})):>17}" for c in options.contenders)
        print(f"{name:28}{cells}", flush=True)
        save()
    for name, row in table.items():
        for contender, figures in row.items():
            if "failed" in figures:
                print(f"{name} under {contender}: {figures['failed']}")
    print(*summary(results), sep="\n")
    required = [x for row in table.values() for c, x in row.items() if c != "torch"]
    required += [results.get("limits", {}), results.get("overheads", {})]
    return int(any("failed" in figures for figures in required))


if __name__ == "__main__":
    sys.exit(main())
