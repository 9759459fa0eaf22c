"""Solves a dense linear system by elimination with partial pivoting, in scalar loops."""

import numpy as np

FAMILY = "linear algebra"
RTOL = 1e-12


def make_inputs(size: str) -> tuple:
    n = {"test": 9, "bench": 100, "large": 220}[size]
    rng = np.random.default_rng(26)
    return rng.standard_normal((n, n)), rng.standard_normal(n)


def run(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    a, x = matrix.copy(), right.copy()
    n = len(x)
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        for j in range(k, n):
            a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
        x[k], x[pivot] = x[pivot], x[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            x[i] -= factor * x[k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= a[i, j] * x[j]
        x[i] /= a[i, i]
    return x
