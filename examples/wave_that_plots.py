"""Simulate a wave on a membrane and plot it as it goes, with the decorator as the only edit.

The calls to matplotlib cannot be compiled, so the time loop stays Python and its stencil is native.
Needs the extra `examples`.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure

from tostatic import to_static


@to_static(full_graph=False)
def simulate(size, steps):
    figure = Figure()
    axes = figure.add_subplot(xlabel="x", ylabel="height")
    x = np.linspace(-1, 1, size)
    u = np.exp(-40 * (x[:, None] ** 2 + x**2))
    speed = np.zeros_like(u)
    for step in range(steps):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        speed[1:-1, 1:-1] += 0.2 * curvature - 0.001 * speed[1:-1, 1:-1]
        u += speed
        if step % (steps // 5) == 0:
            axes.plot(x, u[size // 2].copy(), label=f"step {step}")
    axes.legend()
    return u, figure


def timed(function, *args):
    start = time.perf_counter()
    return *function(*args), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", default="wave.png", help="the file for the plot")
    options = parser.parse_args()
    if options.steps < 5:
        parser.error("--steps must be at least 5")

    expected, _, plain = timed(simulate.__wrapped__, options.size, options.steps)
    *_, first = timed(simulate, options.size, options.steps)
    u, figure, compiled = timed(simulate, options.size, options.steps)
    print(simulate.explain())
    if not np.allclose(u, expected, rtol=0, atol=1e-9):
        raise SystemExit("The results differ.")
    figure.savefig(options.output)
    print(f"\nThe result agrees with NumPy, and the plot is in {options.output}.")
    print(f"NumPy {plain:.2f} s, tostatic {compiled:.2f} s (first call {first:.2f} s)")
    print(f"Speed-up: {plain / compiled:.1f}x")


if __name__ == "__main__":
    main()
