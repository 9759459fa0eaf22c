"""Corpus programs in the style of everyday code for the earth and life sciences."""

import collections
import math
from typing import NamedTuple

import numpy as np

from corpus.catalogue import program
from corpus.inputs import stochastic


@program(lambda r, n: (r.random((n, n + 1)) * 50,))
def flow_accumulation(elevation, cell=10.0):
    rows, cols = elevation.shape
    padded = np.pad(elevation, 1, constant_values=np.nan)
    offsets = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    drops = np.dstack(
        [
            (elevation - padded[1 + i : rows + 1 + i, 1 + j : cols + 1 + j])
            / (cell * math.hypot(i, j))
            for i, j in offsets
        ]
    )
    direction = np.nanargmax(drops, axis=2)
    area = np.ones_like(elevation, dtype=np.int32)
    for flat in np.argsort(elevation, axis=None)[::-1]:
        i, j = np.unravel_index(flat, elevation.shape)
        if drops[i, j, direction[i, j]] > 0:
            di, dj = offsets[direction[i, j]]
            area[i + di, j + dj] += area[i, j]
    return area


@np.errstate(divide="ignore", invalid="ignore")
def _ratio(a, b):
    out = np.true_divide(a, b)
    out[~np.isfinite(out)] = 0
    return out


@program(lambda r, n: (r.integers(0, 3, (2, n, n)).astype(np.uint16),))
def vegetation_index(bands):
    red, infrared = bands.astype("f4")
    index = _ratio(infrared - red, infrared + red)
    classes = np.digitize(index, [-0.2, 0.1, 0.5])
    return {name: float((classes == k).mean()) for k, name in enumerate(["water", "soil", "grass"])}


@program(lambda r, n: (r.normal(size=(24, n // 2, 3)), np.linspace(-60, 60, n // 2)))
def climate_anomalies(temperature, latitudes):
    monthly = temperature.reshape(-1, 12, *temperature.shape[1:])
    anomalies = (monthly - np.nanmean(monthly, axis=0)).reshape(temperature.shape)
    weights = np.broadcast_to(np.cos(np.deg2rad(latitudes))[:, None], temperature.shape[1:])
    series = np.array([np.average(field, weights=weights) for field in anomalies])
    t = np.arange(len(series)) - (len(series) - 1) / 2
    return series - t * (t @ series) / (t @ t)


@program(lambda r, n: (r.uniform(1.5, 3, (n, n)).astype(np.float32), 12))
def acoustic_wave(velocity, steps, dt=0.1):
    u = np.zeros((3, *velocity.shape), np.float32)
    taper = np.minimum(1, np.minimum(*np.ogrid[1 : len(velocity) + 1, 1 : len(velocity) + 1]) / 3)
    record = []
    for t in range(steps):
        old, now, new = u[(t - 1) % 3], u[t % 3], u[(t + 1) % 3]
        laplacian = np.diff(now, 2, axis=0)[:, 1:-1] + np.diff(now, 2, axis=1)[1:-1]
        new[1:-1, 1:-1] = (2 * now - old)[1:-1, 1:-1] + (dt * velocity[1:-1, 1:-1]) ** 2 * laplacian
        a = (math.pi * (t * dt - 0.5)) ** 2
        new[3, 3] += (1 - 2 * a) * math.exp(-a)
        new *= taper
        if t % 2 == 0:
            record.append(new[1].copy())
    return np.column_stack(record)


@program(lambda r, n: (r, 10 + n), host_ops=True)
def gillespie_epidemic(rng, population):
    state = np.array([population - 3, 3, 0])
    changes = np.array([[-1, 1, 0], [0, -1, 1]])
    t, history = 0.0, [(0.0, *state)]
    while state[1] > 0:
        S, infected, _ = state
        rates = np.array([1.5 * S * infected / population, 0.5 * infected])
        t += rng.exponential(1 / rates.sum())
        state += changes[np.searchsorted(rates.cumsum(), rng.uniform(0, rates.sum()))]
        history.append((t, *state))
    return np.array(history)


@program(lambda r, n: (r.random((n, 3)),))
def neighbour_joining(points):
    D = np.sqrt(((points[:, None] - points) ** 2).sum(-1))
    lengths = []
    while D.shape[0] > 4:
        n, totals = len(D), D.sum(1)
        Q = (n - 2) * D - (totals[:, None] + totals)
        Q[np.tril_indices(n)] = np.inf
        i, j = divmod(int(Q.argmin()), n)
        lengths.append(D[i, j] / 2 + (totals[i] - totals[j]) / (2 * n - 4))
        D[i] = D[:, i] = (D[i] + D[j] - D[i, j]) / 2
        D = np.delete(np.delete(D, j, 0), j, 1)
    return lengths, D


@program(lambda r, n: (r.integers(0, 4, 4 * n), stochastic(r, 3, 4)))
def motif_scan(sequence, motif):
    one_hot = np.eye(4, dtype=bool)[sequence]
    odds = np.log2(motif / one_hot.mean(0).clip(0.01))
    scores = [
        odds[one_hot[i : i + len(motif)]].sum() for i in range(len(sequence) - len(motif) + 1)
    ]
    kmers = sequence[:-1] * 4 + sequence[1:]
    return (
        max(scores),
        np.bincount(kmers, minlength=16).reshape(4, 4),
        np.isin(sequence, (1, 2)).mean(),
    )


@program(lambda r, n: (r.lognormal(size=(n, 4)), r.random(n)))
def quantile_normalization(expression, p_values):
    order = expression.argsort(0)
    normalized = np.empty_like(expression)
    np.put_along_axis(
        normalized, order, np.take_along_axis(expression, order, 0).mean(1)[:, None], 0
    )
    descending = p_values.argsort()[::-1]
    adjusted = np.minimum.accumulate(
        p_values[descending] * len(p_values) / np.arange(len(p_values), 0, -1)
    )
    return normalized, np.minimum(1, adjusted)[descending.argsort()]


@program(lambda r, n: (r.uniform(0, 2, 4), r.uniform(0.5, 0.9, 3)), host_ops=True)
def leslie_growth(fertility, survival):
    L = np.diag(survival, -1)
    L[0] = fertility
    values, vectors = np.linalg.eig(L)
    k = np.argmax(values.real)
    return values[k].real, np.abs(vectors[:, k]) / np.abs(vectors[:, k]).sum()


class Neurons:
    __slots__ = ("v", "u", "spikes")

    def __init__(self, n):
        self.v = -65 * np.ones(n)
        self.u = 0.2 * self.v
        self.spikes = np.empty((0, 2), int)

    def step(self, t, S, current):
        fired = np.where(self.v >= 30)[0]
        if fired.size:
            self.spikes = np.vstack((self.spikes, np.c_[t + 0 * fired, fired]))
            self.v[fired] = -65
            self.u[fired] += 8
        self.v += 0.04 * self.v**2 + 5 * self.v + 140 - self.u + current + S[:, fired].sum(axis=1)
        self.u += 0.02 * (0.2 * self.v - self.u)


@program(lambda r, n: (r.random((n, n)), r.uniform(5, 25, n)))
def spiking_network(S, current):
    neurons = Neurons(len(S))
    for t in range(12):
        neurons.step(t, S, current)
    return neurons.spikes


class Reaction(NamedTuple):
    rate: float
    reactants: dict
    products: dict


_REACTIONS = [Reaction(0.4, {"A": 1}, {"B": 1}), Reaction(2.0, {"B": 2}, {"B": 1, "C": 1})]


@program(lambda r, n: ({"A": r.random(), "B": 0.1, "C": 0.0}, 10))
def mass_action(amounts, steps):
    for _ in range(steps):
        change = collections.defaultdict(float)
        for rate, reactants, products in _REACTIONS:
            flux = rate * np.prod([amounts[name] ** order for name, order in reactants.items()])
            for name, count in reactants.items():
                change[name] -= count * flux
            for name, count in products.items():
                change[name] += count * flux
        amounts = {name: max(0.0, value + 0.1 * change[name]) for name, value in amounts.items()}
    return amounts


@program(lambda r, n: (r.random((2 * n, 3)) * 4,))
def radial_distribution(positions, box=4.0, bins=5):
    d = positions[:, np.newaxis, :] - positions[np.newaxis, :, :]
    d = np.where(np.abs(d) > box / 2, d - np.copysign(box, d), d)
    r = np.sqrt(np.einsum("...k,...k", d, d))[~np.tri(len(d), dtype=bool)]
    counts, edges = np.histogram(r, bins=np.linspace(0, box / 2, bins + 1))
    return counts / (4 / 3 * np.pi * np.diff(edges**3))


@program(lambda r, n: (r.normal(size=(n, n)) + 50 * (r.random((n, n)) < 0.05),))
def sigma_clipping(image):
    data = image.ravel()
    while True:
        centre, spread = np.median(data), data.std()
        kept = data[abs(data - centre) < 2.5 * spread]
        if kept.size == data.size:
            break
        data = kept
    y, x = np.mgrid[: image.shape[0], : image.shape[1]]
    flux = np.clip(image - centre, 0, None)
    return centre, spread, (np.sum(x * flux) / flux.sum(), np.sum(y * flux) / flux.sum())
