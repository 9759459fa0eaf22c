"""Times compiled Jacobians, a Hessian and per-example gradients, against `jax.jit` of the same.

Both contenders run the same functions, on NumPy and on `jax.numpy`, in processes of their own, and
must agree. JAX's Jacobian is the faster of `jacfwd` and `jacrev`. Prints a Markdown table. Needs
the `peers` extra.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from report import machine_text, table, write_section
from run import describe_machine, run_or_exit

TITLES = {
    "solver": "Jacobian of a heat solver: 500 steps, 64 results by 64 conductivities",
    "orbit": "Jacobian of an ODE: 1,000 RK4 steps, 3 results by 3 parameters",
    "fit": "Jacobian of a curve fit: 10,000 residuals by 12 parameters",
    "network": "Jacobian of an MLP 256-512-512-128, by its input",
    "hessian": "Hessian of a logistic loss: 2,000 rows, 100 weights",
    "mlp": "Per-example gradients of an MLP 784-128-64-10, batch 128",
    "small": "Per-example gradients of an MLP 16-32-32-4, batch 4,096",
    "rnn": "Per-example gradients of an RNN 16-32, 50 steps, batch 64",
    "newton": "Per-example slopes of Newton's method, each to its own convergence, batch 100,000",
}
CONTENDERS = ("tostatic", "jax.jit")
Problem = tuple[str, Callable[..., Any], tuple[Any, ...]]


class NumPy:
    """The constructs that JAX spells in its own way, as a NumPy user writes them."""

    xp: Any = np

    @staticmethod
    def repeat(count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
        for position in range(count):
            state = step(position, state)
        return state

    @staticmethod
    def until(is_going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        while is_going(state):
            state = step(state)
        return state

    @staticmethod
    def add_inside(array: Any, change: Any) -> Any:
        array[1:-1] += change
        return array


def jax_library() -> Any:
    import jax

    class Jax:
        xp, until = jax.numpy, jax.lax.while_loop

        @staticmethod
        def repeat(count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
            return jax.lax.fori_loop(0, count, step, state)

        @staticmethod
        def add_inside(array: Any, change: Any) -> Any:
            return array.at[1:-1].add(change)

    return Jax


def problems(library: Any) -> dict[str, Problem]:
    """Each problem by name, as the transform to apply, the function, and its arguments."""
    xp, generator = library.xp, np.random.default_rng(0)

    def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return generator.normal(size=shape).astype(dtype)

    def weights(*widths: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(normal(m, n) / m**0.5, normal(n) / 10) for m, n in pairwise(widths)]

    def solver(conductivity: Any, start: Any) -> Any:
        def step(_: Any, u: Any) -> Any:
            flux = (conductivity[1:] + conductivity[:-1]) * (u[1:] - u[:-1])
            return library.add_inside(u, 0.1 * (flux[1:] - flux[:-1]) - 0.001 * u[1:-1] ** 3)

        return library.repeat(500, step, start.copy())

    def orbit(p: Any, start: Any) -> Any:
        def slope(v: Any) -> Any:
            x, y, z = v[0], v[1], v[2]
            return xp.array([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

        def step(_: Any, v: Any) -> Any:
            a = slope(v)
            b = slope(v + 0.001 * a)
            c = slope(v + 0.001 * b)
            return v + 0.002 / 6 * (a + 2 * b + 2 * c + slope(v + 0.002 * c))

        return library.repeat(1000, step, start)

    def fit(p: Any, t: Any, readings: Any) -> Any:
        height, centre, width = p.reshape(3, 4)
        return (height * xp.exp(-(((t[:, None] - centre) / width) ** 2))).sum(1) - readings

    def network(x: Any, layers: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = xp.tanh(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def logistic(w: Any, x: Any, signs: Any) -> Any:
        return xp.log1p(xp.exp(-signs * (x @ w))).mean()

    def cross_entropy(layers: Any, x: Any, label: Any) -> Any:
        scores = network(x, layers)
        scores = scores - scores.max()
        return xp.log(xp.exp(scores).sum()) - scores[label]

    def recurrent(matrices: Any, sequence: Any, target: Any) -> Any:
        def step(t: Any, h: Any) -> Any:
            return xp.tanh(sequence[t] @ matrices[0] + h @ matrices[1])

        return ((library.repeat(len(sequence), step, xp.zeros_like(target)) - target) ** 2).sum()

    def kepler(mean: Any) -> Any:
        def error(angle: Any) -> Any:
            return angle - 0.7 * xp.sin(angle) - mean

        def step(angle: Any) -> Any:
            return angle - error(angle) / (1 - 0.7 * xp.cos(angle))

        return library.until(lambda angle: abs(error(angle)) > 1e-12, step, mean)

    def classified(batch: int, *widths: int) -> Problem:
        labels = generator.integers(widths[-1], size=batch)
        return "per example", cross_entropy, (weights(*widths), normal(batch, widths[0]), labels)

    grid, wide = np.linspace(0, 1, 10_000), np.float64
    matrices = normal(16, 32) / 4, normal(32, 32) / 8
    logistic_data = normal(2000, 100, dtype=wide), np.sign(normal(2000, dtype=wide))
    return {
        "solver": ("jacobian", solver, (np.linspace(1, 2, 64), np.sin(np.linspace(0, 9, 64)))),
        "orbit": ("jacobian", orbit, (np.array([10, 28, 8 / 3]), np.ones(3))),
        "fit": ("jacobian", fit, (np.linspace(0.2, 1, 12), grid, np.sin(grid))),
        "network": ("jacobian", network, (normal(256), weights(256, 512, 512, 128))),
        "hessian": ("hessian", logistic, (normal(100, dtype=wide) / 10, *logistic_data)),
        "mlp": classified(128, 784, 128, 64, 10),
        "small": classified(4096, 16, 32, 32, 4),
        "rnn": ("per example", recurrent, (matrices, normal(64, 50, 16), normal(64, 32))),
        "newton": ("slopes", kepler, (np.linspace(0.1, 6, 100_000),)),
    }


def tostatic_runs(transform: str, function: Any, args: Any) -> list[Callable[[], Any]]:
    import tostatic

    transformed = {
        "jacobian": lambda: tostatic.jacobian(function),
        "hessian": lambda: tostatic.hessian(function),
        "per example": lambda: tostatic.vmap(tostatic.grad(function), (None, 0, 0)),
        "slopes": lambda: tostatic.vmap(tostatic.jacobian(function)),
    }[transform]()
    compiled = tostatic.to_static(transformed)
    return [lambda: compiled(*args)]


def jax_runs(transform: str, function: Any, args: Any) -> list[Callable[[], Any]]:
    import jax

    args = jax.tree.map(jax.numpy.asarray, args)
    candidates = {
        "jacobian": lambda: [jax.jacfwd(function), jax.jacrev(function)],
        "hessian": lambda: [jax.hessian(function)],
        "per example": lambda: [jax.vmap(jax.grad(function), (None, 0, 0))],
        "slopes": lambda: [jax.vmap(jax.jacfwd(function))],
    }[transform]()
    if function.__name__ == "fit":
        del candidates[1]  # 10,000 reverse sweeps would need gigabytes
    return [lambda run=run: jax.block_until_ready(run(*args)) for run in map(jax.jit, candidates)]


def norms(tree: Any) -> list[float]:
    if isinstance(tree, list | tuple):
        return [norm for item in tree for norm in norms(item)]
    return [float(np.linalg.norm(np.asarray(tree, np.float64).ravel()))]


def timed(run: Callable[[], Any]) -> dict[str, Any]:
    """The time of the first call, the median over half a second, and the norms of the result."""
    times: list[float] = []
    while len(times) < 5 or (sum(times[1:]) < 0.5 and len(times) < 500):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return {"first": times[0], "warm": float(np.median(times[1:])), "norms": norms(result)}


def measure(contender: str, names: list[str]) -> dict[str, Any]:
    library, runs = NumPy, tostatic_runs
    if contender == "jax.jit":
        import jax

        jax.config.update("jax_enable_x64", True)
        library, runs = jax_library(), jax_runs
    chosen = problems(library)
    return {
        name: min(map(timed, runs(*chosen[name])), key=lambda figures: figures["warm"])
        for name in names
    }


def markdown(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    rows = []
    for name in ours:
        own, other = ours[name], theirs[name]
        if not np.allclose(own["norms"], other["norms"], rtol=1e-4):
            sys.exit(f"the results of {name} differ: {own['norms']} and {other['norms']}")
        times = [f"{1e3 * each['warm']:.3g}" for each in (own, other)]
        firsts = f"{own['first']:.1f} and {other['first']:.1f}"
        rows.append([TITLES[name], *times, f"{other['warm'] / own['warm']:.2f}x", firsts])
    headings = ["Derivative", "tostatic, ms", "jax.jit, ms", "Against JAX", "First calls, s"]
    return "\n\n".join([table(headings, rows), machine_text(describe_machine(["numpy", "jax"]))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(TITLES))
    parser.add_argument("--limit", type=float, default=300, help="seconds for each contender")
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    parser.add_argument("--measure", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.problems) - set(TITLES):
        parser.error(f"unknown problems: {', '.join(sorted(unknown))}")
    names = options.problems or [*TITLES]
    if options.measure:
        print(json.dumps(measure(options.measure, names)))
        return
    results = [
        run_or_exit(name, "transforms.py", "--measure", name, *names, timeout=options.limit)
        for name in CONTENDERS
    ]
    text = markdown(*results)
    print(text)
    if options.write:
        write_section("transforms", text)


if __name__ == "__main__":
    main()
