"""Runs each stage in a process of its own, so that a crash or a hang costs only that stage."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .workloads import ROOT

_WITH_GRAPHS = "test_cuda_conformance or test_cuda_spreading or test_cupy_arrays or workloads"
_SECONDS_TO_STOP = 5


def _run(
    arguments: Sequence[str], stage: str, folder: Path, seconds: float
) -> tuple[int | None, str]:
    """The exit status, which is None if time ran out, and the end of the output."""
    settings: Mapping[str, str] = {
        "TOSTATIC_TEST_GPU": os.environ.get("TOSTATIC_TEST_GPU", "real"),
        "TOSTATIC_CUDA_GRAPHS": "1" if stage.endswith("with graphs") else "0",
    }
    log, status = folder / "output.txt", None
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env={**os.environ, **settings},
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


def run_tests(stage: str, folder: Path, seconds: float, path: str = "tests/cuda") -> dict[str, Any]:
    results = folder / f"{stage}.xml"
    arguments = ["pytest", "-q", "--tb=short", f"--junitxml={results}", path]
    if stage.endswith("with graphs"):
        arguments += ["-k", _WITH_GRAPHS]
    if importlib.util.find_spec("xdist") is not None:
        arguments.append(f"--numprocesses={min(8, os.cpu_count() or 1)}")
    status, output = _run(arguments, stage, folder, seconds)
    found: dict[str, Any] = {"passed": 0, "skipped": 0, "failed": {}}
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        if faults := [*case.iter("failure"), *case.iter("error")]:
            module = case.get("classname", "").rpartition(".")[2]
            found["failed"][f"{module}.{case.get('name')}"] = faults[0].text
        elif case.get("name"):
            found["skipped" if case.find("skipped") is not None else "passed"] += 1
    if status is None:
        found["unfinished"] = "out of time"
    elif (status != 0 and not found["failed"]) or not found["passed"]:
        found["unfinished"] = output
    return found


def run_timings(
    stage: str, names: Sequence[str], size: str, folder: Path, seconds: float
) -> dict[str, dict[str, Any]]:
    """By name: the seconds, or an `error`, or why it was `skipped`."""
    results = folder / f"{stage}.json"
    arguments = ["gpu_check.measuring", stage, size, str(folder), str(seconds), *names]
    status, output = _run(arguments, stage, folder, seconds)
    found: dict[str, dict[str, Any]] = json.loads(results.read_text()) if results.exists() else {}
    missing = {"skipped": "out of time"} if status is None else {"error": output}
    if status != 0:
        return dict.fromkeys([] if stage == "bandwidth" and found else names, missing) | found
    return found
