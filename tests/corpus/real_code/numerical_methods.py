"""Corpus programs in the style of everyday code for numerical methods."""

import math
from collections import namedtuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from corpus.catalogue import program

Result = namedtuple("Result", "x value iterations converged")


def _rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0)


def _numerical_gradient(f, x, h=1e-4):
    grad = np.zeros_like(x)
    for i in range(x.size):
        step = np.zeros(x.size)
        step[i] = h
        grad[i] = (f(x + step) - f(x - step)) / (2 * h)
    return grad


@program(lambda r, n: (r.uniform(0.5, 1, n // 3),))
def bfgs(x):
    H = identity = np.eye(len(x))
    g = _numerical_gradient(_rosenbrock, x)
    for iteration in range(6):
        if np.linalg.norm(g) < 1e-6:
            return Result(x, _rosenbrock(x), iteration, True)
        p = -H.dot(g)
        alpha = 1
        while _rosenbrock(x + alpha * p) > _rosenbrock(x) + 1e-4 * alpha * g.dot(p):
            alpha /= 2
        s = alpha * p
        x = x + s
        y = _numerical_gradient(_rosenbrock, x) - g
        g = g + y
        if (curvature := y @ s) > 1e-12:
            A = identity - np.outer(s, y) / curvature
            H = A @ H @ A.T + np.outer(s, s) / curvature
    return Result(x, _rosenbrock(x), iteration, False)


@program(lambda r, n: (r.normal(size=n // 3),))
def nelder_mead(x0):
    simplex = np.vstack([x0, x0 + 0.5 * np.eye(x0.size)])
    values = np.array([_rosenbrock(x) for x in simplex])
    for _ in range(12):
        order = values.argsort()
        simplex, values = simplex[order], values[order]
        centroid = np.mean(simplex[:-1], axis=0)
        reflected = 2 * centroid - simplex[-1]
        fr = _rosenbrock(reflected)
        if values[0] <= fr < values[-2]:
            simplex[-1], values[-1] = reflected, fr
        elif fr < values[0]:
            expanded = 3 * centroid - 2 * simplex[-1]
            simplex[-1] = expanded if _rosenbrock(expanded) < fr else reflected
            values[-1] = _rosenbrock(simplex[-1])
        else:
            simplex[1:] = simplex[0] + 0.5 * (simplex[1:] - simplex[0])
            values = np.apply_along_axis(_rosenbrock, 1, simplex)
    return simplex[np.argmin(values)]


@program(lambda r, n: (r.uniform(2, 9),))
def bisection(target, tol=1e-6):
    def f(x):
        return x**3 - x - target

    a, b = 0, 10
    if np.sign(f(a)) == np.sign(f(b)):
        raise ValueError(f"no sign change between {a} and {b}")
    while (b - a) / 2 > tol:
        c = (a + b) / 2
        if f(c) == 0:
            return c
        a, b = (c, b) if f(a) * f(c) > 0 else (a, c)
    return (a + b) / 2


@program(lambda r, n: (r.uniform(1, 2), n // 2))
def romberg(b, levels):
    f = lambda x: np.exp(-x * x)  # noqa: E731
    R = np.zeros((levels, levels))
    R[0, 0] = b / 2 * (f(0.0) + f(b))
    for i in range(1, levels):
        h = b / 2**i
        R[i, 0] = R[i - 1, 0] / 2 + h * sum(f((2 * k + 1) * h) for k in range(2 ** (i - 1)))
        for j in range(1, i + 1):
            R[i, j] = R[i, j - 1] + (R[i, j - 1] - R[i - 1, j - 1]) / (4**j - 1)
    return R[-1, -1]


@program(lambda r, n: (r.uniform(1, 3),))
def adaptive_simpson(b):
    def simpson(lo, hi):
        return (hi - lo) / 6 * (math.sin(lo) + 4 * math.sin((lo + hi) / 2) + math.sin(hi))

    stack, total = [(0.0, b, 1e-5)], 0.0
    while stack:
        lo, hi, tol = stack.pop()
        mid = (lo + hi) / 2
        halves = simpson(lo, mid) + simpson(mid, hi)
        if abs(halves - simpson(lo, hi)) < 15 * tol:
            total += halves
        else:
            stack.append((lo, mid, tol / 2))
            stack.append((mid, hi, tol / 2))
    return total


@program(lambda r, n: (r.normal(size=n), r.uniform(1, 2)), host_ops=True)
def gauss_legendre(coefficients, b):
    nodes, weights = legendre.leggauss(10)
    x = 0.5 * b * (nodes + 1)
    return 0.5 * b * weights @ chebyshev.chebval(x / b, coefficients)


@program(
    lambda r, n: (np.cumsum(r.random(n) + 0.1), r.normal(size=n), r.uniform(0, 4, 5)), host_ops=True
)
def cubic_spline(x, y, queries):
    h = np.ediff1d(x)
    A = np.diag(np.r_[1, 2 * (h[:-1] + h[1:]), 1])
    A += np.diag(np.append(0, h[1:]), 1) + np.diag(np.append(h[:-1], 0), -1)
    slopes = np.diff(y) / h
    c = np.linalg.solve(A, np.insert(np.append(3 * np.diff(slopes), 0), 0, 0))
    i = np.clip(np.searchsorted(x, queries) - 1, 0, len(x) - 2)
    t = queries - x[i]
    b = slopes - h * (2 * c[:-1] + c[1:]) / 3
    return y[i] + t * (b[i] + t * (c[i] + t * (np.diff(c) / (3 * h)).take(i)))


@program(lambda r, n: (np.linspace(0, 1, n), r.normal(size=n), r.random(4)))
def lagrange_and_newton(xs, ys, x):
    lagrange = 0
    for j in range(len(xs)):
        others = np.delete(xs, j)
        lagrange += ys[j] * np.prod((x[:, None] - others) / (xs[j] - others), axis=1)
    coefficients = np.copy(ys)
    for k in range(1, len(xs)):
        coefficients[k:] = (coefficients[k:] - coefficients[k - 1]) / (xs[k:] - xs[k - 1])
    newton = coefficients[-1]
    for a, node in zip(coefficients[-2::-1], xs[-2::-1], strict=True):
        newton = a + (x - node) * newton
    assert np.allclose(lagrange, newton), "the two forms are one polynomial"
    return newton


@program(lambda r, n: (np.r_[1, r.normal(size=n // 2)],), host_ops=True)
def durand_kerner(p):
    degree = len(p) - 1
    roots = (0.4 + 0.9j) ** np.arange(degree)
    for _ in range(40):
        differences = roots[:, None] - roots
        np.fill_diagonal(differences, 1)
        delta = np.polyval(p, roots) / differences.prod(axis=1)
        roots -= delta
        if (abs(delta) < 1e-12).all():
            break
    return roots, np.abs(np.polyval(np.polyder(p), roots))


@program(
    lambda r, n: (np.linspace(0, 2, n), 2 * np.exp(-np.linspace(0, 2, n)) + r.random(n)),
    host_ops=True,
)
def levenberg_marquardt(t, y):
    def residuals(p):
        return p[0] * np.exp(p[1] * t) - y

    p, damping = np.array([1.0, 0.0]), 1e-2
    for _ in range(5):
        J = np.c_[np.exp(p[1] * t), p[0] * t * np.exp(p[1] * t)]
        normal = J.T @ J
        try:
            step = np.linalg.solve(
                normal + damping * np.diagflat(normal.diagonal()), J.T @ residuals(p)
            )
        except np.linalg.LinAlgError:
            break
        if np.square(residuals(p - step)).sum() < np.square(residuals(p)).sum():
            p, damping = p - step, damping / 10
        else:
            damping *= 10
    return p


@program(lambda r, n: (r.random(n // 2), r.random((3, n // 2)) + 0.1, r.random(3) + 1))
def simplex_method(c, A, b):
    m, n = A.shape
    T = np.block([[A, np.eye(m), b.reshape(-1, 1)], [-c, np.zeros(m + 1)]])
    basis = np.arange(n, n + m)
    while np.any(T[-1, :-1] < -1e-12):
        col = int(np.argmin(T[-1, :-1]))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(T[:-1, col] > 0, T[:-1, -1] / T[:-1, col], np.inf)
        if np.isinf(ratios).all():
            raise ValueError("unbounded")
        row = ratios.argmin()
        T[row] /= T[row, col]
        for i in range(m + 1):
            if i != row:
                T[i] -= T[i, col] * T[row]
        basis[row] = col
    x = np.zeros(n + m)
    np.put(x, basis, T[:-1, -1])
    return x[:n], float(T[-1, -1])


@program(lambda r, n: (r.normal(size=(n, n + 3)), r.normal(size=n), 0.1), host_ops=True)
def fista(A, b, lam):
    L = np.linalg.norm(A, ord=2) ** 2
    x = z = np.zeros(A.shape[1])
    t, history = 1, []
    for _ in range(8):
        old = x
        z = z + A.T.dot(b - A.dot(z)) / L
        x = np.sign(z) * np.maximum(np.abs(z) - lam / L, 0.0)
        t0, t = t, (1.0 + math.sqrt(1.0 + 4.0 * t**2)) / 2.0
        z = x + ((t0 - 1.0) / t) * (x - old)
        history.append(0.5 * np.linalg.norm(A @ x - b) ** 2 + lam * np.linalg.norm(x, 1))
    return x, history, np.count_nonzero(x)


@program(lambda r, n: (r.normal(size=n),))
def project_on_simplex(v, z=1):
    u = np.sort(v)[::-1]
    excess = np.cumsum(u) - z
    ranks = np.arange(1, v.shape[0] + 1)
    positive = u - excess / ranks > 0
    theta = excess[positive][-1] / float(ranks[positive][-1])
    return (v - theta).clip(min=0)


@program(lambda r, n: (r, n), host_ops=True)
def differential_evolution(rng, size):
    bounds = [(-2, 2), (-1, 3)]
    low, high = np.asarray(bounds).T
    population = low + rng.random((size, len(bounds))) * np.fabs(high - low)
    fitness = np.asarray([_rosenbrock(member) for member in population])
    for _ in range(2):
        for j in range(size):
            others = [i for i in range(size) if i != j]
            a, b, c = population[rng.choice(others, 3, replace=False)]
            crossing = rng.random(2) < 0.7
            if not np.any(crossing):
                crossing[rng.integers(0, 2)] = True
            trial = np.where(crossing, np.clip(a + 0.8 * (b - c), low, high), population[j])
            if (f := _rosenbrock(trial)) < fitness[j]:
                fitness[j], population[j] = f, trial
    return population[fitness.argmin()]


@program(lambda r, n: (r.uniform(0.1, 3, n),))
def bessel_series(x):
    j0 = np.vectorize(_bessel_j0)
    return j0(x), np.fromiter((math.erf(value) for value in x), dtype=float)


def _bessel_j0(x):
    term = total = 1.0
    k = 0
    while abs(term) > 1e-12:
        k += 1
        term *= -((x / 2) ** 2) / k**2
        total += term
    return total
