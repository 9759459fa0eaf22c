"""Solve a Poisson problem by conjugate gradients, in plain NumPy and compiled.

The `while` stops on the residual, so the number of iterations depends on the data.
"""

import timeit

import numpy as np

import tostatic


def laplacian(u):
    result = 4.0 * u
    result[1:, :] -= u[:-1, :]
    result[:-1, :] -= u[1:, :]
    result[:, 1:] -= u[:, :-1]
    result[:, :-1] -= u[:, 1:]
    return result


@tostatic.to_static
def solve(source, tolerance):
    u = np.zeros_like(source)
    residual = source.copy()
    direction = source.copy()
    error = np.sum(residual**2)
    steps = 0
    while np.sqrt(error) > tolerance:
        image = laplacian(direction)
        length = error / np.sum(direction * image)
        u += length * direction
        residual -= length * image
        previous, error = error, np.sum(residual**2)
        direction = residual + error / previous * direction
        steps += 1
    return u, steps


def best_seconds(function, *args):
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=5))


def main():
    source, tolerance = np.random.default_rng(0).standard_normal((200, 200)), 1e-8
    print(f"The translated code:\n\n{solve.code}\n")

    expected, plain_steps = solve.__wrapped__(source, tolerance)
    u, steps = solve(source, tolerance)
    difference = np.abs(u - expected).max() / np.abs(expected).max()
    if not difference < 1e-8:
        raise SystemExit(f"The results differ by {difference:.1e}.")
    print(f"NumPy took {plain_steps} iterations, and tostatic {steps}.")
    print(f"The result agrees with NumPy: the largest relative difference is {difference:.1e}.")

    plain = best_seconds(solve.__wrapped__, source, tolerance)
    compiled = best_seconds(solve, source, tolerance)
    print(f"NumPy {plain * 1e3:.1f} ms, tostatic {compiled * 1e3:.1f} ms")
    print(f"Speed-up: {plain / compiled:.1f}x")


if __name__ == "__main__":
    main()
