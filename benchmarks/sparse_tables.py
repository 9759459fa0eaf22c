"""Times sparse tables as they grow, and against torch's `EmbeddingBag(sparse=True)`.

Each figure comes from a process of its own, so that memory is counted apart and thread pools do not
compete. A batch is 4,096 lists of 0 to 40 ids, drawn evenly from all the stored ones, which is the
worst case for the cache. tostatic gets ids spread over 2**40, and torch gets row numbers.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from report import machine_text, table, write_section
from run import describe_machine, run_or_exit

LISTS, LONGEST, BATCHES, RATE = 4096, 40, 8, 0.01
SMALL = 100_000
EPSILON = 1e-15
"""Adam's epsilon. torch adds it at another point, so it must be negligible for the two to agree."""
Figures = dict[str, float]


def ids_of(rows: np.ndarray) -> np.ndarray:
    """Distinct ids for these row numbers: an odd factor permutes the numbers below 2**40."""
    return (rows.astype(np.uint64) * np.uint64(0x9E3779B97F) % np.uint64(2**40)).view(np.int64)


def batches(stored: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The row numbers of each batch, and the lengths of its lists."""
    generator = np.random.default_rng(0)
    for _ in range(BATCHES):
        lengths = generator.integers(LONGEST + 1, size=LISTS)
        yield generator.integers(stored, size=lengths.sum()), lengths


def median_milliseconds(function: Callable[..., Any], inputs: list[tuple]) -> float:
    """The median time of a call, leaving out a first pass over the inputs, which compiles."""
    times = []
    for each in itertools.chain(*[inputs] * 4):
        start = time.perf_counter()
        function(*each)
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times[len(inputs) :]))


def resident_bytes() -> float:
    try:
        with open("/proc/self/statm", encoding="ascii") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return float("nan")


def first_rows(rows: np.ndarray, width: int) -> np.ndarray:
    """The initial values of these rows, which both contenders start from."""
    return np.cos(rows[:, None] % 1000 + np.arange(width), dtype=np.float32)


def with_tostatic(stored: int, width: int, like_torch: bool = False) -> Figures:
    """tostatic's times, losses and memory. With `like_torch`, it starts from `first_rows`."""
    import tostatic
    from tostatic import nn, optimizer, static

    layer = nn.SparseEmbedding(width)
    layer(np.zeros(1, np.int64))
    before = resident_bytes()
    if like_torch:
        rows = np.arange(stored)
        layer.set_state_dict({"weight": static.SelectedRows(ids_of(rows), first_rows(rows, width))})
    for start in range(0, stored, 20_000):
        layer(ids_of(np.arange(start, min(start + 20_000, stored))))
    memory = resident_bytes() - before
    assert len(layer.table) == stored
    inputs = [(static.create_lod_tensor(ids_of(rows), [n]),) for rows, n in batches(stored)]

    def pooled(ids: Any) -> Any:
        return static.sequence_pool(layer(ids), "sum")

    @tostatic.to_static
    def step(trainer: Any, ids: Any) -> Any:
        loss = (pooled(ids) ** 2).mean()
        loss.backward()
        trainer.step()
        trainer.clear_grad()
        return loss

    @tostatic.to_static
    def differentiated(ids: Any) -> None:
        (pooled(ids) ** 2).mean().backward()
        layer.clear_gradients()

    figures = {"memory": memory, "gradient": median_milliseconds(differentiated, inputs)}
    with tostatic.no_grad():
        figures["forward"] = median_milliseconds(tostatic.to_static(pooled), inputs)
    trainers = {"sgd": optimizer.SGD, "adam": functools.partial(optimizer.Adam, epsilon=EPSILON)}
    for name, kind in trainers.items():
        trainer = kind(RATE, parameters=layer.parameters())
        figures[name] = median_milliseconds(step, [(trainer, *each) for each in inputs])
        figures[f"{name} loss"] = float(step(trainer, *inputs[0]))
    return figures


def with_torch(stored: int, width: int) -> Figures:
    import torch

    weight = torch.from_numpy(first_rows(np.arange(stored), width)).clone()
    bag = torch.nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
    inputs = [
        (torch.from_numpy(rows), torch.from_numpy(np.cumsum(lengths) - lengths))
        for rows, lengths in batches(stored)
    ]

    def step(trainer: Any, rows: Any, offsets: Any) -> Any:
        loss = (bag(rows, offsets) ** 2).mean()
        loss.backward()
        trainer.step()
        trainer.zero_grad()
        return loss

    def differentiated(rows: Any, offsets: Any) -> None:
        (bag(rows, offsets) ** 2).mean().backward()
        bag.zero_grad()

    figures = {"gradient": median_milliseconds(differentiated, inputs)}
    with torch.no_grad():
        figures["forward"] = median_milliseconds(bag, inputs)
    adam = functools.partial(torch.optim.SparseAdam, eps=EPSILON)
    for name, kind in {"sgd": torch.optim.SGD, "adam": adam}.items():
        trainer = kind(bag.parameters(), RATE)
        figures[name] = median_milliseconds(step, [(trainer, *each) for each in inputs])
        figures[f"{name} loss"] = step(trainer, *inputs[0]).item()
    return figures


def measured(contender: str, stored: int, width: int, **options: bool) -> Figures:
    """The result of `with_tostatic` or `with_torch`, from a process of its own."""
    title = f"{contender} with {stored:,} rows of {width}"
    arguments = json.dumps([contender, stored, width, options])
    return run_or_exit(title, "sparse_tables.py", "--measure", arguments)


def growth(large: int, width: int = 16) -> str:
    """The Markdown table that compares a small sparse table with one of `large` rows."""
    results = {stored: measured("tostatic", stored, width) for stored in (SMALL, large)}
    rows = [
        [
            f"{stored:,}",
            *(f"{each[name]:.2f}" for name in ("sgd", "adam")),
            f"{each['memory'] / 2**20:.0f}",
            f"{each['memory'] / stored:.0f}",
        ]
        for stored, each in results.items()
    ]
    ratios = (results[large][name] / results[SMALL][name] for name in ("sgd", "adam", "memory"))
    rows.append([f"{large / SMALL:.0f}x", *(f"{ratio:.2f}x" for ratio in ratios), ""])
    heading = ["SGD step, ms", "Adam step, ms", "Memory, MiB", "Bytes a row"]
    return table([f"Rows stored, {width} wide", *heading], rows)


def against_torch() -> str:
    tasks = {
        "forward": "lookup and pooling, forward only",
        "gradient": "lookup and pooling, with the gradient",
        "sgd": "SGD step",
        "adam": "Adam step",
    }
    rows = []
    for stored, width in ((SMALL, 16), (1_000_000, 64)):
        ours = measured("tostatic", stored, width, like_torch=True)
        theirs = measured("torch", stored, width)
        for name in ("sgd loss", "adam loss"):
            if not np.isclose(ours[name], theirs[name], rtol=1e-3):
                sys.exit(f"the results differ: {name} is {ours[name]}, and torch's {theirs[name]}")
        for name, task in tasks.items():
            times = (f"{each[name]:.2f}" for each in (ours, theirs))
            rows.append(
                [f"{stored:,} x {width}, {task}", *times, f"{theirs[name] / ours[name]:.2f}x"]
            )
    return table(["Rows x width, task", "tostatic, ms", "torch, ms", "Against torch"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the large table")
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        contender, stored, width, keywords = json.loads(options.measure)
        measure = with_tostatic if contender == "tostatic" else with_torch
        print(json.dumps(measure(stored, width, **keywords)))
        return
    if not importlib.util.find_spec("torch"):
        sys.exit("this compares with torch, which the `bench` extra has")
    machine = machine_text(describe_machine(["numpy", "torch"]))
    text = "\n\n".join([growth(options.rows), against_torch(), machine])
    print(text)
    if options.write:
        write_section("sparse", text)


if __name__ == "__main__":
    main()
