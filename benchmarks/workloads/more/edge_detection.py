"""Edges of a colour image: grey levels, a Gaussian blur, Sobel gradients, and thinning."""

import numpy as np

FAMILY = "imaging"
# A pixel that ties with its neighbour to within rounding may be kept or dropped.
RTOL = 1e-2


def make_inputs(size: str) -> tuple:
    height, width = {"test": (24, 31), "bench": (720, 1_280), "large": (2_160, 3_840)}[size]
    rng = np.random.default_rng(21)
    y, x = np.mgrid[:height, :width]
    shapes = 90 * (np.sin(x / 7) * np.cos(y / 5) > 0.2)
    return ((shapes[..., None] + rng.integers(120, size=(height, width, 3))).astype(np.uint8), 1.4)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(-2, 3) / sigma) ** 2).astype(np.float32)
    taps /= taps.sum()
    height, width = image.shape
    padded = np.pad(image, 2, mode="edge")
    rows = sum(taps[k] * padded[:, k : k + width] for k in range(5))
    return sum(taps[k] * rows[k : k + height] for k in range(5))


def run(image: np.ndarray, sigma: float) -> np.ndarray:
    grey = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    p = np.pad(blur(grey.astype(np.float32), sigma), 1, mode="reflect")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    strength = np.hypot(gx, gy)
    across = np.maximum(np.roll(strength, 1, axis=1), np.roll(strength, -1, axis=1))
    down = np.maximum(np.roll(strength, 1, axis=0), np.roll(strength, -1, axis=0))
    ridge = strength >= np.where(np.abs(gx) > np.abs(gy), across, down)
    return (255 * (ridge & (strength > 2 * strength.mean()))).astype(np.uint8)
