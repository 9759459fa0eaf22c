"""Runs each stage in a process of its own, so that a crash or a hang costs only that stage."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tostatic.kernels import cpu

from .workloads import ROOT

SWEEP = "tests of real and random programs"
"""The longest stage. It gets through what it can, so running out of time is no fault in it."""
_SELECTIONS = {
    "tests": "not test_cuda_random_programs",
    SWEEP: "test_cuda_random_programs",
    "tests with graphs": (
        "test_cuda_conformance or test_cuda_spreading or test_cupy_arrays or workloads or examples"
    ),
}
_MOST_TEST_PROCESSES = 12
"""Compiling takes most of a test's time, and each process needs a CUDA context of its own."""
_SECONDS_TO_STOP = 5
_SETTINGS = {
    # By default JAX multiplies float32 in TF32, which is too coarse to agree with NumPy.
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    # Whatever else the machine has installed for pytest could only get in the way.
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


def _run(
    arguments: Sequence[str], stage: str, log: Path, seconds: float, **variables: str
) -> tuple[int | None, str]:
    """Runs a module. Gives its exit status, or None if time ran out, and the end of its output."""
    settings: Mapping[str, str] = {
        "TOSTATIC_TEST_GPU": os.environ.get("TOSTATIC_TEST_GPU", "real"),
        "TOSTATIC_CUDA_GRAPHS": "1" if stage.endswith("with graphs") else "0",
        # The project need not be installed.
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    status = None
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env={**os.environ, **_SETTINGS, **settings, **variables},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = process.wait(max(seconds - _SECONDS_TO_STOP, 1))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then still writes its report
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return status, log.read_text(errors="replace")[-2000:]


def run_tests(
    stage: str, folder: Path, seconds: float, path: str = "tests/kernels/cuda"
) -> dict[str, Any]:
    """Runs the tests, slow ones too, in as many shards as there are processors for."""
    count = min(_MOST_TEST_PROCESSES, cpu.thread_count())

    def run_shard(number: int) -> tuple[Path, int | None, str]:
        results, log = (folder / f"{stage} {number}.{suffix}" for suffix in ("xml", "txt"))
        arguments = ["pytest", "-q", "--tb=short", "-m", "", f"--junitxml={results}", path]
        arguments += ["-k", _SELECTIONS[stage]]
        shard = f"{number}/{count}"
        return results, *_run(arguments, stage, log, seconds, TOSTATIC_TEST_SHARD=shard)

    found: dict[str, Any] = {"passed": 0, "skipped": 0, "failed": {}}
    with ThreadPoolExecutor(count) as pool:
        for results, status, output in pool.map(run_shard, range(count)):
            has_failures = _count_results(results, found)
            if status is None and stage == SWEEP:
                found["cut_short"] = True
            elif status is None:
                found["unfinished"] = "out of time: give it more with --minutes"
            elif status != 0 and not has_failures:
                found["unfinished"] = output
    if not found["passed"]:
        found.setdefault("unfinished", output)
    return found


def _count_results(results: Path, found: dict[str, Any]) -> bool:
    """Add a JUnit report to `found`. Returns whether it has a failure."""
    has_failures = False
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        if faults := [*case.iter("failure"), *case.iter("error")]:
            module = case.get("classname", "").rpartition(".")[2]
            found["failed"][f"{module}.{case.get('name')}"] = faults[0].text
            has_failures = True
        elif case.get("name"):
            found["skipped" if case.find("skipped") is not None else "passed"] += 1
    return has_failures


def run_timings(
    stage: str, names: Sequence[str], size: str, folder: Path, seconds: float
) -> dict[str, dict[str, Any]]:
    """Runs a stage of timings. Each workload gets `seconds`, an `error`, or why it is `skipped`."""
    results = folder / f"{stage}.json"
    arguments = [f"{__package__}.measuring", stage, size, str(folder), str(seconds), *names]
    status, output = _run(arguments, stage, folder / "output.txt", seconds)
    found: dict[str, dict[str, Any]] = json.loads(results.read_text()) if results.exists() else {}
    missing = {"skipped": "out of time"} if status is None else {"error": output}
    if status != 0:
        return dict.fromkeys([] if stage == "bandwidth" and found else names, missing) | found
    return found
