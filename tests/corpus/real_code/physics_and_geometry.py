"""Corpus programs in the style of everyday code for physics and geometry."""

import itertools
import math
from functools import reduce

import numpy as np
from numpy.linalg import norm
from scipy.spatial.distance import cdist

from corpus.catalogue import program


@program(lambda r, n: (r.random((n, 3)) * 6, r.normal(size=(n, 3))))
def lennard_jones(positions, velocities, box=6.0, dt=1e-4):
    def forces():
        F, energy = np.zeros_like(positions), 0.0
        for i, j in itertools.combinations(range(len(positions)), 2):
            d = positions[i] - positions[j]
            d -= box * np.rint(d / box)
            r2 = max(d.dot(d), 0.8)
            if r2 < 6.25:
                s6 = r2**-3
                F[i] += 24 * (2 * s6 * s6 - s6) / r2 * d
                F[j] -= 24 * (2 * s6 * s6 - s6) / r2 * d
                energy += 4 * s6 * (s6 - 1)
        return F, energy

    F, energy = forces()
    for _ in range(2):
        velocities += 0.5 * dt * F
        positions += dt * velocities
        positions %= box
        F, energy = forces()
        velocities += 0.5 * dt * F
    return energy + 0.5 * (velocities**2).sum()


@program(lambda r, n: (r.choice([-1, 1], (n, n)).astype(np.int8), 0.4), host_ops=True)
def ising(spins, beta):
    N = len(spins)
    for _ in range(30):
        a, b = np.random.randint(0, N, 2)
        neighbours = (
            spins[(a + 1) % N, b] + spins[a, (b + 1) % N] + spins[a - 1, b] + spins[a, b - 1]
        )
        cost = 2 * spins[a, b] * neighbours
        if cost < 0 or np.random.random() < np.exp(-cost * beta):
            spins[a, b] *= -1
    return abs(spins.sum()) / N**2


@program(lambda r, n: (r.random(3) * np.pi,))
def quantum_circuit(angles):
    qubits = len(angles)
    state = np.zeros([2] * qubits, dtype=np.complex128)
    state[(0,) * qubits] = 1
    X, Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
    cnot = np.eye(4)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)
    for q, theta in enumerate(angles):
        gate = np.cos(theta / 2) * np.eye(2) - 1j * np.sin(theta / 2) * X
        state = np.moveaxis(np.tensordot(gate, state, (1, q)), 0, q)
    for q in range(qubits - 1):
        state = np.moveaxis(np.tensordot(cnot, state, ((2, 3), (q, q + 1))), (0, 1), (q, q + 1))
    psi = state.flatten()
    return np.real(psi.conj().T @ reduce(np.kron, [Z] * qubits) @ psi), np.abs(psi) ** 2


@program(lambda r, n: (n, r.uniform(0.5, 1)), host_ops=True)
def tight_binding_bands(points, hopping):
    bands = []
    for k in np.linspace(-np.pi, np.pi, points):
        f = 1 + hopping * np.exp(1j * k)
        energies, vectors = np.linalg.eigh(np.array([[0.1, f], [np.conj(f), -0.1]]))
        bands.append([*energies, abs(vectors[0, 0]) ** 2])
    return np.transpose(bands)


@program(lambda r, n: (r.uniform(0, 6, n), r.uniform(0, 0.8)))
def kepler_orbit(M, e):
    E = M.copy() if e < 0.5 else np.full(M.shape, np.pi)
    active = np.ones(M.shape, bool)
    while active.any():
        step = (E[active] - e * np.sin(E[active]) - M[active]) / (1 - e * np.cos(E[active]))
        E[active] -= step
        active[active] = np.abs(step) > 1e-9
    anomaly = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    return np.mod(anomaly, 2 * math.pi)


@program(lambda r, n: (r.random(3 * n) * 10, r.normal(size=3 * n), n), host_ops=True)
def particle_in_cell(x, v, cells, length=10.0):
    dx = length / cells
    for _ in range(5):
        left = np.floor(x / dx).astype(int)
        share = x / dx - left
        right = np.mod(left + 1, cells)
        density = np.bincount(left, weights=1 - share, minlength=cells)
        density += np.bincount(right, weights=share, minlength=cells)
        k = np.fft.fftfreq(cells, d=dx) * 2 * np.pi
        k[0] = 1
        field = np.fft.ifft(np.fft.fft(density - density.mean()) / (1j * k)).real
        v += 0.1 * ((1 - share) * field[left] + share * field[right])
        x = (x + 0.1 * v) % length
    return x


def _unit(v):
    return v / norm(v)


def _hit(centre, radius, origin, direction):
    b = 2 * np.dot(direction, origin - centre)
    discriminant = b**2 - 4 * (norm(origin - centre) ** 2 - radius**2)
    if discriminant > 0:
        t = (-b - np.sqrt(discriminant)) / 2
        if t > 0:
            return t
    return None


@program(lambda r, n: (n // 2, r.random(3) * 5))
def ray_tracer(size, light):
    spheres = [
        {"centre": np.array([-0.2, 0, -1]), "radius": 0.7, "colour": np.array([0.7, 0, 0])},
        {"centre": np.array([0.4, 0.3, 0]), "radius": 0.3, "colour": np.array([0, 0.6, 0.2])},
    ]
    camera, image = np.array([0, 0, 1]), np.zeros((size, size, 3))
    for i, y in enumerate(np.linspace(0.6, -0.6, size)):
        for j, x in enumerate(np.linspace(-0.6, 0.6, size)):
            direction = _unit(np.array([x, y, 0]) - camera)
            nearest, distance = None, np.inf
            for sphere in spheres:
                t = _hit(sphere["centre"], sphere["radius"], camera, direction)
                if t is not None and t < distance:
                    nearest, distance = sphere, t
            if nearest is None:
                continue
            point = camera + distance * direction
            shade = np.dot(_unit(point - nearest["centre"]), _unit(light - point))
            image[i, j] = np.clip(nearest["colour"] * shade, 0, 1)
    return image


@program(lambda r, n: (r.normal(size=(n, 3)), r.normal(size=(n, 3))), host_ops=True)
def iterative_closest_point(source, target):
    T = np.eye(4)
    for _ in range(3):
        matched = target[cdist(source, target).argmin(axis=1)]
        a, b = source.mean(axis=0), matched.mean(axis=0)
        U, _, Vt = np.linalg.svd((source - a).T @ (matched - b) + 0.1 * np.eye(3))
        if np.linalg.det(Vt.T @ U.T) < 0:
            Vt[-1, :] *= -1
        step = np.identity(4)
        step[:3, :3] = Vt.T @ U.T
        step[:3, 3] = b - step[:3, :3] @ a
        source = (step @ np.c_[source, np.ones(len(source))].T).T[:, :3]
        T = step @ T
    return T


@program(lambda r, n: (r.normal(size=4), r.normal(size=4), np.linspace(0, 1, n)))
def quaternion_slerp(q0, q1, ts):
    q0, q1 = _unit(q0), _unit(q1)
    dot = np.sum(q0 * q1)
    if dot < 0.0:
        q1, dot = -q1, -dot
    if dot > 0.9995:
        path = q0[np.newaxis, :] + ts[:, np.newaxis] * (q1 - q0)
    else:
        theta = np.arccos(dot)
        path = (np.outer(np.sin((1 - ts) * theta), q0) + np.outer(np.sin(ts * theta), q1)) / np.sin(
            theta
        )
    w, x, y, z = np.rollaxis(path, -1)
    K = np.array([[0 * w, -z, y], [z, 0 * w, -x], [-y, x, 0 * w]]).transpose(2, 0, 1)
    return np.eye(3) + 2 * w[:, None, None] * K + 2 * np.matmul(K, K)


@program(lambda r, n: (r.random((2 * n, 2)),))
def convex_hull(points):
    points = points[np.lexsort((points[:, 1], points[:, 0]))]

    def turn(o, a, b):
        return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])

    def half(sequence):
        chain = []
        for p in sequence:
            while len(chain) >= 2 and turn(chain[-2], chain[-1], p) <= 0:
                chain.pop()
            chain.append(p)
        return chain[:-1]

    hull = np.array(half(points) + half(points[::-1]))
    x, y = hull[:, 0], hull[:, 1]
    return hull, 0.5 * np.abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1)))


@program(lambda r, n: (r.random((n, 2)), r.random((5, 2))))
def points_in_polygon(points, polygon):
    inside = np.zeros(len(points), dtype=np.bool_)
    x, y = points.T
    for (x1, y1), (x2, y2) in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        inside ^= ((y1 > y) != (y2 > y)) & (x < (x2 - x1) * (y - y1) / (y2 - y1) + x1)
    return np.compress(inside, points, axis=0)


@program(
    lambda r, n: (r.normal(size=(n, 3)), np.array([r.permutation(n)[:3] for _ in range(n)])),
    host_ops=True,
)
def mesh_normals(vertices, faces):
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    summed = np.zeros(vertices.shape, dtype=vertices.dtype)
    for k in range(3):
        np.add.at(summed, faces[:, k], normals)
    lengths = norm(summed, axis=1)
    lengths[lengths < 1e-9] = 1
    edges = np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1), axis=0)
    return summed / lengths[:, None], len(vertices) - len(edges) + len(faces)


@program(lambda r, n: (r.random((n // 2, 2)), 5))
def bezier_curve(control, samples):
    n = len(control) - 1
    t = np.linspace(0.0, 1.0, samples)
    basis = np.array([_binomial(n, i) * t**i * (1 - t) ** (n - i) for i in range(n + 1)])
    points = control
    while len(points) > 1:
        points = 0.5 * (points[:-1] + points[1:])
    return basis.T @ control, points[0]


def _binomial(n, k):
    return math.factorial(n) // (math.factorial(k) * math.factorial(n - k))


@program(lambda r, n: (r.uniform(-60, 60, (n, 2)),))
def shortest_tour(cities):
    lat, lon = map(np.radians, cities.T)
    h = np.sin((lat[:, None] - lat) / 2) ** 2
    h += np.cos(lat)[:, None] * np.cos(lat) * np.sin((lon[:, None] - lon) / 2) ** 2
    D = 2 * 6371 * np.arcsin(np.sqrt(h))
    tour, improved = np.arange(len(cities)), True
    while improved:
        improved = False
        for i in range(1, len(tour) - 2):
            for j in range(i + 2, len(tour)):
                a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
                if D[a, c] + D[b, d] < D[a, b] + D[c, d] - 1e-6:
                    tour[i:j] = tour[i:j][::-1]
                    improved = True
    return tour, D[tour, np.roll(tour, -1)].sum()


@program(lambda r, n: (n, complex(-0.8, r.uniform(0.1, 0.2))))
def julia_set(n, c):
    y, x = np.ogrid[-1 : 1 : n * 1j, -1.5 : 1.5 : n * 1j]
    z = x + y * 1j
    escape = 10 + np.zeros(z.shape, dtype=int)
    for i in range(10):
        z = z**2 + c
        diverged = z.real**2 + z.imag**2 > 4
        escape[diverged & (escape == 10)] = i
        z[diverged] = 2
    z.imag *= -1
    return escape, z


@program(
    lambda r, n: (r.uniform(1.3, 2.4, n // 2), r.uniform(50, 150, n // 2), r.uniform(400, 700, 3))
)
def thin_film_reflectance(indices, thicknesses, wavelengths):
    reflectance = np.empty_like(wavelengths)
    for k, wavelength in np.ndenumerate(wavelengths):
        M = np.identity(2, dtype=complex)
        for n, d in zip(indices, thicknesses, strict=True):
            delta = 2 * np.pi * n * d / wavelength
            M @= np.array(
                [[np.cos(delta), 1j * np.sin(delta) / n], [1j * n * np.sin(delta), np.cos(delta)]]
            )
        B, C = M @ [1, 1.5]
        reflectance[k] = abs((B - C) / (B + C)) ** 2
    return reflectance
