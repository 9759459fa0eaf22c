"""PageRank by power iteration over a list of edges, until the ranks settle."""

import numpy as np

FAMILY = "graphs"
RTOL = 1e-10


def make_inputs(size: str) -> tuple:
    nodes = {"test": 40, "bench": 20_000, "large": 200_000}[size]
    rng = np.random.default_rng(22)
    sources = rng.integers(nodes - nodes // 10, size=8 * nodes)
    targets = (nodes * rng.random(8 * nodes) ** 2).astype(np.int64)
    return sources, targets, nodes, 0.85, 1e-12


def run(
    sources: np.ndarray, targets: np.ndarray, nodes: int, damping: float, tol: float
) -> np.ndarray:
    degree = np.bincount(sources, minlength=nodes)
    rank = np.full(nodes, 1.0 / nodes)
    for _ in range(200):
        share = rank / np.maximum(degree, 1)
        received = np.zeros(nodes)
        np.add.at(received, targets, share[sources])
        stranded = rank[degree == 0].sum()
        updated = (1.0 - damping) / nodes + damping * (received + stranded / nodes)
        change = np.abs(updated - rank).sum()
        rank = updated
        if change < tol:
            break
    return rank
