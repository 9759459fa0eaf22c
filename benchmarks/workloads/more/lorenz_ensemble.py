"""An ensemble of Lorenz systems, advanced by the classical Runge-Kutta method."""

import numpy as np

FAMILY = "ODEs"
RTOL = 1e-10


def make_inputs(size: str) -> tuple:
    members = {"test": 11, "bench": 2_000, "large": 20_000}[size]
    rng = np.random.default_rng(24)
    return 1.0 + rng.standard_normal((members, 3)), 0.005, 300


def slope(state: np.ndarray) -> np.ndarray:
    x, y, z = state[:, 0], state[:, 1], state[:, 2]
    return np.stack([10.0 * (y - x), x * (28.0 - z) - y, x * y - 8.0 / 3.0 * z], axis=1)


def run(state: np.ndarray, dt: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    means = []
    for _ in range(steps):
        k1 = slope(state)
        k2 = slope(state + 0.5 * dt * k1)
        k3 = slope(state + 0.5 * dt * k2)
        k4 = slope(state + dt * k3)
        state = state + dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        means.append(state.mean(axis=0))
    return state, np.array(means)
