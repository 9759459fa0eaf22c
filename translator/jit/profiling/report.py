"""The result of `profile()`: a table as text and as HTML, and a trace for Perfetto."""

from __future__ import annotations

import html
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tostatic.kernels.profiling import MOST_EVENTS, Step, Total
from tostatic.kernels.wording import byte_size, counted, duration, source_line
from tostatic.runtime.base import display

from .recorder import Recorder

COMPILING = Step("compiling")
_MOST_ROWS, _MOST_LINES, _MOST_NUMBERS = 12, 3, 4
_LONGEST_SOURCE = 80
_HEADINGS = ("time", "share", "calls", "bytes", "GB/s", "step")
_NUMBER_STYLE = "text-align:right;vertical-align:top;white-space:nowrap;padding:0.2em 0.6em"
_STEP_STYLE = "text-align:left;padding:0.2em 0.6em"
_SOURCE_STYLE = "margin:0;opacity:0.7;white-space:pre-wrap"


class Row(NamedTuple):
    """The runs of one step, or of like steps from the same source lines."""

    kind: str
    description: str
    lines: tuple[tuple[str, int], ...]
    calls: int
    seconds: float
    bytes: int | None


class Profile:
    """Where the time of one call went. It prints as a table, with the slowest steps first."""

    def __init__(self, name: str, result: Any, recorder: Recorder) -> None:
        self.result = result
        totals = dict(recorder.totals)
        self.compile_seconds = totals.pop(COMPILING, Total()).nanoseconds / 1e9
        self.rows = sorted(_folded(totals), key=lambda row: -row.seconds)
        self.seconds = sum(row.seconds for row in self.rows)
        self._name, self._events, self._is_cut_short = name, recorder.events, recorder.is_full

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the first 100,000 runs of steps in Chrome's JSON format, which Perfetto opens."""
        origin = min(event.start for event in self._events)
        fields = {
            step: {
                "name": step.title or _description(step),
                "cat": step.kind,
                "args": {"source": "\n".join(source_line(*line) for line in step.lines)},
            }
            for step in {event.step for event in self._events}
        }
        where = {"pid": 1, "tid": 1}
        title = self._name + f" (the first {MOST_EVENTS:,} events)" * self._is_cut_short
        heading = {"ph": "M", "name": "thread_name", "args": {"name": title}, **where}
        with open(path, "w", encoding="ascii") as file:
            file.write(f'{{"displayTimeUnit": "ns", "traceEvents": [\n{json.dumps(heading)}')
            for start, end, step in self._events:
                times = {"ph": "X", "ts": (start - origin) / 1e3, "dur": (end - start) / 1e3}
                file.write(f",\n{json.dumps(fields[step] | times | where)}")
            file.write("\n]}\n")

    def __repr__(self) -> str:
        table = [(_HEADINGS, []), *self._table()]
        widths = [max(len(cells[k]) for cells, _ in table) for k in range(len(_HEADINGS) - 1)]
        lines = [self._heading(), ""]
        for cells, sources in table:
            numbers = "  ".join(map(str.rjust, cells, widths))
            lines.append(f"{numbers}  {cells[-1]}")
            lines += (f"{'':{len(numbers)}}    {_shortened(source)}" for source in sources)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADINGS, []), *(_html_row("td", *x) for x in self._table())]
        return f"<div>{display.title(self._heading())}</div><table>{''.join(rows)}</table>"

    def _heading(self) -> str:
        compiling = f" Compiling took another {duration(self.compile_seconds)}."
        ran = f"{self._name} ran in {duration(self.seconds)}."
        return ran + compiling * bool(self.compile_seconds)

    def _table(self) -> list[tuple[Sequence[str], list[str]]]:
        """The cells and the source lines of the slowest rows, and one row for all the others."""
        count = _MOST_ROWS + (len(self.rows) == _MOST_ROWS + 1)
        rows, rest = self.rows[:count], self.rows[count:]
        if rest:
            calls, seconds = sum(x.calls for x in rest), sum(x.seconds for x in rest)
            rows.append(Row("", f"{len(rest)} more steps", (), calls, seconds, None))
        return [(self._cells(row), _sources(row.lines)) for row in rows]

    def _cells(self, row: Row) -> Sequence[str]:
        share = f"{row.seconds / (self.seconds or 1):.0%}"
        size = byte_size(row.bytes) if row.bytes else ""
        rate = f"{row.bytes / row.seconds / 1e9:.1f}" if row.bytes and row.seconds else ""
        return duration(row.seconds), share, f"{row.calls:,}", size, rate, row.description


def _folded(totals: dict[Step, Total]) -> list[Row]:
    """One row for the steps that ran, and that differ only in the numbers of their kernels."""
    sums: dict[Step, Total] = defaultdict(Total)
    kernels: dict[Step, set[int]] = defaultdict(set)
    for step, total in totals.items():
        if total.calls or total.nanoseconds:
            sums[like := step._replace(kernels=())].add(total)
            kernels[like].update(step.kernels)
    return [
        Row(
            step.kind,
            _description(step._replace(kernels=tuple(sorted(kernels[step])))),
            step.lines,
            total.calls,
            max(total.nanoseconds, 0) / 1e9,  # a device's clock may run ahead of the host's
            total.bytes or None,
        )
        for step, total in sums.items()
    ]


def _description(step: Step) -> str:
    """The text in a row's last column, such as `kernels 1, 5: over [256, 128]`."""
    numbers = ", ".join(map(str, step.kernels[:_MOST_NUMBERS]))
    if len(step.kernels) > _MOST_NUMBERS:
        numbers += f" and {len(step.kernels) - _MOST_NUMBERS} more"
    kernels = f"kernel{'s' * (len(step.kernels) > 1)} {numbers}"
    name = step.kind
    if step.kernels:
        name = kernels if name == "kernel" else f"{name} with {kernels}"
    joint = " " if step.detail.startswith(("of ", "and ", "on the ")) else ": "
    return f"{name}{joint}{step.detail}" if step.detail else name


def _sources(lines: Sequence[tuple[str, int]]) -> list[str]:
    count = _MOST_LINES + (len(lines) == _MOST_LINES + 1)
    texts = [source_line(*line) for line in lines[:count]]
    return texts + [f"and {counted(len(lines) - count, 'more line')}"] * (len(lines) > count)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SOURCE else f"{text[: _LONGEST_SOURCE - 3]}..."


def _html_row(tag: str, cells: Sequence[str], sources: Sequence[str]) -> str:
    *numbers, step = map(html.escape, cells)
    step += "".join(display.preformatted(source, _SOURCE_STYLE) for source in sources)
    row = "".join(f'<{tag} style="{_NUMBER_STYLE}">{cell}</{tag}>' for cell in numbers)
    return f'<tr>{row}<{tag} style="{_STEP_STYLE}">{step}</{tag}></tr>'
