"""Corpus programs in the style of everyday code for graphs and other discrete algorithms."""

import heapq
from collections import deque

import numpy as np

from corpus.catalogue import program


def _graph(r, n):
    weights = np.triu(r.integers(1, 20, (n, n)) * (r.random((n, n)) < 0.4), 1)
    weights[np.arange(n - 1), np.arange(1, n)] = 25
    return (weights + weights.T,)


@program(_graph)
def floyd_warshall(weights):
    dist = np.where(weights > 0, weights, np.inf)
    dist[np.eye(len(dist), dtype=bool)] = 0
    for k in range(dist.shape[0]):
        dist[:] = np.minimum(dist, np.add.outer(dist[:, k], dist[k, :]))
    return dist


@program(_graph)
def dijkstra(weights):
    n = len(weights)
    dist, visited, parent = [float("inf")] * n, [False] * n, -np.ones(n, dtype=int)
    dist[0] = 0.0
    for _ in range(n):
        u = np.argmin(np.where(visited, np.inf, dist))
        visited[u] = True
        for v in np.nonzero(weights[u])[0]:
            if not visited[v] and dist[u] + weights[u, v] < dist[v]:
                dist[v] = dist[u] + weights[u, v]
                parent[v] = u
    path = [n - 1]
    while parent[path[-1]] >= 0:
        path.append(int(parent[path[-1]]))
    return np.array(dist), path[::-1]


@program(_graph)
def prim_with_heap(weights):
    seen = np.zeros(len(weights), bool)
    heap, total = [(0, 0)], 0
    while heap:
        cost, u = heapq.heappop(heap)
        if seen[u]:
            continue
        seen[u] = True
        total += cost
        for v in range(len(weights)):
            if weights[u, v] and not seen[v]:
                heapq.heappush(heap, (int(weights[u, v]), v))
    return total


@program(lambda r, n: (r.random((n, n)) < 0.25,))
def maze_distances(walls):
    distance = np.full(walls.shape, -1)
    distance[0, 0] = 0
    queue = deque([(0, 0)])
    while queue:
        i, j = queue.popleft()
        for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
            if 0 <= a < walls.shape[0] and 0 <= b < walls.shape[1]:
                if not walls[a, b] and distance[a, b] < 0:
                    distance[a, b] = distance[i, j] + 1
                    queue.append((a, b))
    return distance


@program(_graph)
def kruskal(weights):
    parent = np.arange(len(weights))

    def find(x):
        while parent[x] != x:
            parent[x] = parent[parent[x]]
            x = parent[x]
        return x

    edges = np.transpose(np.nonzero(np.triu(weights)))
    total = 0
    for u, v in edges[np.argsort(weights[tuple(edges.T)], kind="stable")]:
        a, b = find(u), find(v)
        if a != b:
            parent[a] = b
            total += weights[u, v]
    return total


@program(_graph)
def page_rank(weights, damping=0.85):
    M = (weights > 0) / np.count_nonzero(weights, axis=0)
    rank = np.repeat(1 / len(M), len(M))
    while True:
        new = damping * M @ rank + (1 - damping) / len(M)
        if np.allclose(new, rank, atol=1e-6):
            return new, np.trace(np.linalg.matrix_power((weights > 0).astype(int), 3)) // 6
        rank = new


@program(lambda r, n: (r.integers(0, 4, n), r.integers(0, 4, n + 1)))
def smith_waterman(a, b, match=3, gap=2):
    H = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(1, H.shape[0]):
        for j in range(1, H.shape[1]):
            diagonal = H[i - 1, j - 1] + (match if a[i - 1] == b[j - 1] else -match)
            H[i, j] = max(diagonal, H[i - 1, j] - gap, H[i, j - 1] - gap, 0)
    return H.max(), np.unravel_index(H.argmax(), H.shape)


@program(lambda r, n: ("kitten" + "s" * (n - 8), "sitting"))
def edit_distance(source, target):
    source, target = np.array([ord(c) for c in source]), np.array(list(map(ord, target)))
    previous = np.arange(target.size + 1)
    for s in source:
        current = previous + 1
        current[1:] = np.minimum(current[1:], np.add(previous[:-1], target != s))
        current = np.minimum.accumulate(current - np.arange(current.size)) + np.arange(current.size)
        previous = current
    return previous[-1]


@program(lambda r, n: (r.integers(1, 6, n), r.integers(1, 20, n), 12))
def knapsack(weights, values, capacity):
    table = [[0] * (capacity + 1) for _ in range(len(weights) + 1)]
    for i in range(1, len(weights) + 1):
        for w in range(capacity + 1):
            table[i][w] = table[i - 1][w]
            if weights[i - 1] <= w:
                table[i][w] = max(table[i][w], table[i - 1][w - weights[i - 1]] + values[i - 1])
    return table[-1][-1]


@program(lambda r, n: (10 * n,), host_ops=True)
def prime_sieve(limit):
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    primes = np.flatnonzero(is_prime)
    return primes, np.intersect1d(primes, primes + 2), np.lcm.reduce(primes[:5])


@program(lambda r, n: (r.integers(0, 256, n, dtype=np.uint8),), host_ops=True)
def checksums(data):
    crc, fnv = 0xFFFF, np.uint64(0xCBF29CE484222325)
    for byte in data:
        with np.errstate(over="ignore"):
            fnv = (fnv ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0x8408 if crc & 1 else crc >> 1
    return ~crc & 0xFFFF, fnv, np.unpackbits(data).reshape(-1, 8).sum(1) % 2


@program(lambda r, n: (r.integers(0, 2, (n, n)), 110))
def cellular_automata(board, rule):
    for _ in range(5):
        padded = np.pad(board, 1, mode="wrap")
        around = sum(
            padded[i : i + board.shape[0], j : j + board.shape[1]]
            for i in range(3)
            for j in range(3)
            if (i, j) != (1, 1)
        )
        board = ((around == 3) | (board & (around == 2))).astype(board.dtype)
    table = np.array([int(bit) for bit in np.binary_repr(rule, 8)], dtype=np.int8)
    return table[7 - (4 * np.roll(board[0], 1) + 2 * board[0] + np.roll(board[0], -1))]


@program(lambda r, n: (r.integers(0, 3, 3 * n),))
def run_lengths(x):
    starts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
    lengths = np.diff(np.append(starts, x.size))
    assert np.array_equal(np.repeat(x[starts], lengths), x)
    return x[starts], lengths, [max(len(run) for run in np.split(x, starts[1:]))]


@program(lambda r, n: (r.normal(size=2 * n),))
def heap_sort(a):
    def sift(root, end):
        while (child := 2 * root + 1) < end:
            if child + 1 < end and a[child] < a[child + 1]:
                child += 1
            if a[root] >= a[child]:
                return
            a[root], a[child] = a[child], a[root]
            root = child

    for start in range(len(a) // 2 - 1, -1, -1):
        sift(start, len(a))
    for end in range(len(a) - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift(0, end)


@program(lambda r, n: (r.integers(0, 4, n),))
def nussinov(sequence):
    N = len(sequence)
    table = np.zeros((N, N), np.int32)
    for i in range(N - 1, -1, -1):
        for j in range(i + 1, N):
            paired = table[i + 1, j - 1] + int(i < j - 1 and sequence[i] + sequence[j] == 3)
            table[i, j] = max(paired, (table[i, i:j] + table[i + 1 : j + 1, j]).max())
    return table[0, -1]
