"""Compares the measurements with the targets, and formats the report."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import Any

from .contenders import CONTENDERS

TARGETS = {"a device copy": 0.85, "eager CuPy": 4.0, "the faster of torch.compile and JAX": 1.0}
"""The speed to reach, as a multiple of each rival's. Against a copy, speed is bytes a second."""
_OURS = ("bandwidth", "tostatic", "tostatic with graphs")


def _seconds(timings: Mapping[str, Any], *stages: str) -> dict[str, float]:
    """For each workload, the least that any of these took."""
    best: dict[str, float] = {}
    for stage in stages:
        for name, entry in timings.get(stage, {}).items():
            if "seconds" in entry:
                best[name] = min(entry["seconds"], best.get(name, entry["seconds"]))
    return best


def summarise(found: Mapping[str, Any]) -> dict[str, Any]:
    """The faults, and the speeds against the targets.

    A fault is a failed test, or a wrong or failed run of tostatic. A missed target is not one.
    """
    timings, faults = found["timings"], []
    for stage, tests in found["tests"].items():
        faults += [f"{stage}: {name}" for name in tests["failed"]]
        if "unfinished" in tests:
            faults.append(f"{stage} did not finish: {tests['unfinished']}")
    for stage in _OURS:
        faults += [f"{stage}: {name}" for name, x in timings.get(stage, {}).items() if "error" in x]

    ours, kernels = _seconds(timings, "tostatic"), timings.get("bandwidth", {})
    ratios = [{name: x["of_a_copy"] for name, x in kernels.items() if "of_a_copy" in x}]
    for others in _seconds(timings, "cupy"), _seconds(timings, "jax", "torch.compile"):
        ratios.append({name: others[name] / ours[name] for name in ours if name in others})
    speeds = {
        against: {
            "geometric_mean": statistics.geometric_mean(each.values()),
            "worst": min(each.values()),
            "measured": len(each),
            "target": target,
        }
        for (against, target), each in zip(TARGETS.items(), ratios, strict=True)
        if each
    }
    return {"faults": faults, "speed_against": speeds}


def _cell(entry: Mapping[str, Any]) -> str:
    if "seconds" in entry:
        return f"{1e3 * entry['seconds']:.3f}"
    return "error" if "error" in entry else "-"


def as_text(found: Mapping[str, Any]) -> str:
    timings, summary = found["timings"], found["summary"]
    lines = [
        f"{stage}: {tests['passed']} passed, "
        f"{tests['skipped']} skipped, {len(tests['failed'])} failed"
        + (", and no time for the rest" if tests.get("cut_short") else "")
        for stage, tests in found["tests"].items()
    ]
    if stages := [stage for stage in CONTENDERS if stage in timings]:
        widths = {stage: max(len(stage), 9) + 2 for stage in stages}
        lines.append(f"{'milliseconds':20}" + "".join(f"{x:>{widths[x]}}" for x in stages))
        for name in timings[stages[0]]:
            cells = (f"{_cell(timings[x].get(name, {})):>{widths[x]}}" for x in stages)
            lines.append(f"{name:20}" + "".join(cells))
    for name, entry in timings.get("bandwidth", {}).items():
        if "of_a_copy" in entry:
            lines.append(f"{name:20}{entry['of_a_copy']:.0%} of a device copy")
    for against in TARGETS if timings else ():
        if speed := summary["speed_against"].get(against):
            lines.append(
                f"{speed['geometric_mean']:.2f}x the speed of {against} over {speed['measured']} "
                f"cases (worst {speed['worst']:.2f}x, target {speed['target']}x)"
            )
        else:
            lines.append(f"Not measured against {against}")
    return "\n".join([*lines, *(f"FAULT {fault}" for fault in summary["faults"])])
