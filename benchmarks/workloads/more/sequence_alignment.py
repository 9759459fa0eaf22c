"""Global alignment of two sequences (Needleman-Wunsch), cell by cell, with its traceback."""

import numpy as np

FAMILY = "dynamic programming"
RTOL = 0.0


def make_inputs(size: str) -> tuple:
    length = {"test": 14, "bench": 300, "large": 900}[size]
    rng = np.random.default_rng(25)
    first = rng.integers(4, size=length)
    second = np.where(rng.random(length) < 0.8, first, rng.integers(4, size=length))
    return first, second[rng.random(length) < 0.9], 3 * np.eye(4, dtype=np.int64) - 1, 2


def run(a: np.ndarray, b: np.ndarray, similarity: np.ndarray, gap: int) -> tuple[int, np.ndarray]:
    score = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    score[:, 0] = -gap * np.arange(len(a) + 1)
    score[0, :] = -gap * np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            paired = score[i - 1, j - 1] + similarity[a[i - 1], b[j - 1]]
            score[i, j] = max(paired, score[i - 1, j] - gap, score[i, j - 1] - gap)

    partner = np.full(len(a), -1)
    i, j = len(a), len(b)
    while i > 0 and j > 0:
        if score[i, j] == score[i - 1, j] - gap:
            i -= 1
        elif score[i, j] == score[i, j - 1] - gap:
            j -= 1
        else:
            i, j = i - 1, j - 1
            partner[i] = j
    return score[-1, -1], partner
