"""A Kalman filter that tracks position and velocity in three dimensions, with lost readings."""

import numpy as np

FAMILY = "filters"
RTOL = 1e-9


def make_inputs(size: str) -> tuple:
    steps = {"test": 30, "bench": 2_000, "large": 20_000}[size]
    rng = np.random.default_rng(23)
    path = np.cumsum(np.cumsum(0.01 * rng.standard_normal((steps, 3)), axis=0), axis=0)
    readings = path + rng.standard_normal((steps, 3))
    readings[rng.random(steps) < 0.1] = np.nan
    return readings, 0.1


def run(readings: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray]:
    motion = np.eye(6) + dt * np.eye(6, k=3)
    sensor = np.eye(3, 6)
    state, covariance = np.zeros(6), 10.0 * np.eye(6)
    track = np.empty((len(readings), 6))
    for t, reading in enumerate(readings):
        state = motion @ state
        covariance = motion @ covariance @ motion.T + 0.01 * np.eye(6)
        if not np.isnan(reading).any():
            spread = sensor @ covariance @ sensor.T + np.eye(3)
            gain = covariance @ sensor.T @ np.linalg.inv(spread)
            state = state + gain @ (reading - sensor @ state)
            covariance = (np.eye(6) - gain @ sensor) @ covariance
        track[t] = state
    return track, covariance
