"""Writes the figures that `run.py --json` recorded into docs/performance.md, with a chart."""

from __future__ import annotations

import argparse
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
TITLES = {
    "numpy": "NumPy",
    "tostatic": "tostatic",
    "fast_math": "fast_math",
    "jax": "JAX port",
    "numba": "Numba port",
    "torch": "torch.compile",
}
RIVALS = ("tostatic", "jax", "numba", "torch")
SCALAR_LOOPS = ("gaussian_elimination", "sequence_alignment")
"""Left out of the means, since NumPy runs these at the speed of the interpreter."""
Results = dict[str, Any]


def column(results: Results, contender: str, figure: str = "warm") -> dict[str, float]:
    """One figure of one contender, by workload: by default, the seconds of a warm call."""
    rows = results["workloads"].items()
    return {name: row[contender][figure] for name, row in rows if figure in row.get(contender, ())}


def speedups(
    results: Results, others: dict[str, float], contender: str = "tostatic"
) -> dict[str, float]:
    """How many times as fast as `others` tostatic is, by workload."""
    ours = column(results, contender) or column(results, "partial")
    return {name: others[name] / ours[name] for name in ours if name in others}


def mean_line(ratios: dict[str, float], title: str) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"{statistics.geometric_mean(ratios.values()):.2f}x the speed of {title} "
        f"({len(ratios)} workloads; lowest {ratios[worst]:.2f}x, `{worst}`)"
    )


def summary(results: Results) -> Iterator[str]:
    numpy, jax, numba, torch = (column(results, x) for x in ("numpy", "jax", "numba", "torch"))
    idioms = results.get("idioms", ())
    programs = [name for name in numpy if name not in (*idioms, *SCALAR_LOOPS)]
    ports = {name: min(jax[name], numba[name]) for name in jax if name in numba}
    rivals = {
        "NumPy": {name: numpy[name] for name in programs},
        "NumPy on the idioms": {name: numpy[name] for name in idioms if name in numpy},
        "the JAX ports": jax,
        "the Numba ports": numba,
        "the faster port of each pair": ports,
        "torch.compile": {name: torch[name] for name in programs if name in torch},
    }
    for title, times in rivals.items():
        if ratios := speedups(results, times):
            yield mean_line(ratios, title)
    if column(results, "fast_math") and (ratios := speedups(results, ports, "fast_math")):
        yield f"With `fast_math=True`, {mean_line(ratios, 'the faster port')}"
    for contender in ("tostatic", "jax", "numba"):
        if first := column(results, contender, "first").values():
            median, title = statistics.median(first), TITLES[contender]
            yield f"First call, {title}: median {median:.1f} s, longest {max(first):.1f} s"
    if first := column(results, "partial", "first").values():
        yield f"First call: median {statistics.median(first):.1f} s, longest {max(first):.1f} s"
    if calls := results.get("overheads", {}).get("call"):
        times = ", ".join(f"{name} {1e6 * time:.2f}" for name, time in calls.items())
        yield f"A cached call of `x * 2 + 1` on 8 floats, in microseconds: {times}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def milliseconds(figures: dict[str, Any]) -> str:
    """A table cell with the warm time, or with the reason why there is none."""
    if "warm" in figures:
        value = 1e3 * figures["warm"]
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 4}f}"
    reason = figures.get("failed", "")
    return "timed out" if "not done" in reason else "differs" if "differs" in reason else "fails"


def times_table(results: Results) -> str:
    workloads, limits = results["workloads"], results.get("limits", {})
    shown = [name for name in TITLES if any(name in row for row in workloads.values())]
    ratios = speedups(results, column(results, "numpy"))
    rows = []
    for name, row in workloads.items():
        cells = [milliseconds(row[contender]) if contender in row else "" for contender in shown]
        if limits:
            limit = limits.get(name)
            cells.append(f"{milliseconds(limit)} ({limit['kind']})" if limit else "")
        rows.append([f"`{name}`", *cells, f"{ratios[name]:.1f}x" if name in ratios else ""])
    heading = [f"{TITLES[name]}, ms" for name in shown] + ["Limit, ms"] * bool(limits)
    return table(["Workload", *heading, "tostatic against NumPy"], rows)


def mixed_table(results: Results) -> str:
    ratios = speedups(results, column(results, "numpy"))
    first = column(results, "partial", "first")
    rows = [
        [
            f"`{name}`",
            *(milliseconds(row[contender]) for contender in ("numpy", "partial")),
            *([f"{ratios[name]:.1f}x", f"{first[name]:.1f}"] if name in ratios else ["", ""]),
        ]
        for name, row in results["workloads"].items()
    ]
    return table(["Workload", "NumPy, ms", "tostatic, ms", "Speed-up", "First call, s"], rows)


def costs_table(results: Results) -> str:
    firsts = {name: column(results, name, "first") for name in RIVALS}
    firsts = {name: times for name, times in firsts.items() if times}
    peaks = {name: column(results, name, "peak_bytes") for name in ("numpy", "tostatic")}
    rows = [
        [
            f"`{name}`",
            *(f"{first[name]:.1f}" if name in first else "" for first in firsts.values()),
            *("" if x.get(name) is None else f"{x[name] / 1e6:.1f}" for x in peaks.values()),
        ]
        for name in results["workloads"]
    ]
    heading = [f"{TITLES[name]}, s" for name in firsts] + [f"{TITLES[x]}, MB" for x in peaks]
    return table(["Workload", *heading], rows)


def compile_table(overheads: Results) -> str:
    cases = {f"{int(n):,} ops": time for n, time in overheads["compile_by_ops"].items()}
    cases |= {f"a loop of {int(n):,} trips": x for n, x in overheads["compile_by_trips"].items()}
    return table(["Program", "First call, s"], ([case, f"{x:.2f}"] for case, x in cases.items()))


def machine_text(machine: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    processor = f"{machine['processor']}, {machine['threads']} threads"
    return f"{processor}; {machine['compiler']}; {versions}; NumPy's BLAS is {machine['blas']}."


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    numpy = column(results, "numpy")
    names = list(numpy)
    figure = Figure(figsize=(7.5, 1.2 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for contender, marker in zip(RIVALS, "o^sx", strict=True):
        if times := column(results, contender):
            ratios = [numpy[name] / time for name, time in times.items()]
            style = {"zorder": 3, "s": 55} if contender == "tostatic" else {"zorder": 2, "s": 30}
            places = [names.index(name) for name in times]
            axes.scatter(ratios, places, marker=marker, label=TITLES[contender], **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Speed relative to NumPy (higher is better)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "tostatic", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def with_section(page: str, name: str, text: str) -> str:
    """The page, with `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page, found = re.subn(f"(?s){start}.*{end}", lambda _: f"{start}\n{text}\n{end}", page)
    if not found:
        raise SystemExit(f"the page has no {start} and {end}")
    return page


def write_section(name: str, text: str) -> None:
    PAGE.write_text(with_section(PAGE.read_text(encoding="utf-8"), name, text), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a file for each size")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    page = options.page.read_text(encoding="utf-8")
    for results in (json.loads(path.read_text()) for path in options.results):
        lines = [f"- {line}." for line in summary(results)]
        means = [line for line in lines if "the speed of" in line]
        sections = {"large": "\n".join([times_table(results), "", *means])}
        if column(results, "partial"):
            sections = {"mixed": "\n".join([mixed_table(results), "", *lines])}
        elif results["size"] != "large":
            draw_chart(results, options.page.with_suffix(".svg"))
            sections = {
                "summary": "\n".join(lines),
                "chart": f"![Speed relative to NumPy]({options.page.stem}.svg)",
                "times": times_table(results),
                "costs": costs_table(results),
                "machine": machine_text(results["machine"]),
            }
            if "overheads" in results:
                sections["compiling"] = compile_table(results["overheads"])
        for name, text in sections.items():
            page = with_section(page, name, text)
    options.page.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
