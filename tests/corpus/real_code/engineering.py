"""Corpus programs in the style of everyday code for engineering."""

import cmath
import enum
from dataclasses import dataclass, field

import numpy as np
import numpy.linalg as la

from corpus.catalogue import program


@program(
    lambda r, n: (np.eye(3) + 0.1 * r.normal(size=(3, 3)), r.normal(size=(3, 1))), host_ops=True
)
def riccati_regulator(A, B):
    P = Q = np.eye(A.shape[0])
    for _ in range(15):
        K = la.inv(np.atleast_2d(1.0) + B.T @ P @ B) @ (B.T @ P @ A)
        P, old = Q + A.T @ P @ (A - B @ K), P
        if (abs(P - old)).max() < 1e-6:
            break
    reach = np.hstack([la.matrix_power(A, i) @ B for i in range(len(A))])
    return K, bool(np.all(np.abs(la.eigvals(A - B @ K)) < 1)), la.matrix_rank(reach) == len(A)


@dataclass
class Controller:
    gains: tuple
    limits: tuple = (-1, 1)
    integral: float = 0.0
    last: float | None = None
    log: list = field(default_factory=list)

    def __call__(self, error, dt):
        self.integral += error * dt
        slope = 0 if self.last is None else (error - self.last) / dt
        self.last = error
        command = float(np.clip(np.dot(self.gains, (error, self.integral, slope)), *self.limits))
        self.log.append(command)
        return command


@program(lambda r, n: (r.uniform(0.5, 1), 2 * n))
def pid_loop(target, steps):
    controller, y = Controller((2.0, 0.5, 0.05)), 0.0
    outputs = np.zeros(steps)
    for k in range(steps):
        y += 0.1 * (controller(target - y, 0.1) - y)
        outputs[k] = y
    settled = np.where(np.abs(outputs - target) > 0.3 * target)[0]
    return controller.log, settled[-1] + 1 if len(settled) else 0


def _link(theta, d, a, alpha):
    c, s, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
    return np.array(
        [[c, -s * ca, s * sa, a * c], [s, c * ca, -c * sa, a * s], [0, sa, ca, d], [0, 0, 0, 1]]
    )


@program(lambda r, n: (r.random(3), r.random(3)), host_ops=True)
def inverse_kinematics(q, goal):
    table = [(0.3, 0, np.pi / 2), (0, 0.7, 0), (0, 0.5, 0)]
    for _ in range(6):
        frames = [np.eye(4)]
        for theta, row in zip(q, table, strict=True):
            frames.append(frames[-1] @ _link(theta, *row))
        tip = frames[-1][:3, 3]
        J = np.array([np.cross(T[:3, 2], tip - T[:3, -1]) for T in frames[:-1]]).T
        q = q + 0.3 * la.pinv(J, rcond=1e-3) @ (goal - tip)
    return (q + np.pi) % (2 * np.pi) - np.pi


@program(
    lambda r, n: (
        r.uniform(-0.3, 0, 3) * (1 + 0.3j),
        [(0, 1, 0.1j), (1, 2, 0.02 + 0.2j), (0, 2, 0.25j)],
    )
)
def power_flow(injections, lines):
    Y = np.zeros((3, 3), dtype=np.cdouble)
    for a, b, z in lines:
        Y[[a, b], [a, b]] += 1 / z
        Y[a, b] = Y[b, a] = -1 / z
    V = np.ones(3) + 0j
    for _ in range(10):
        for k in range(1, len(V)):
            V[k] = (np.conj(injections[k] / V[k]) - Y[k] @ V + Y[k, k] * V[k]) / Y[k, k]
    return [cmath.polar(v) for v in V], np.angle(V, deg=True)


@program(lambda r, n: (r.random((4, 2)) + [[0, 0], [3, 0], [3, 3], [0, 3]],), host_ops=True)
def truss(nodes):
    members = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2]])
    K = np.zeros([2 * len(nodes)] * 2)
    for a, b in members:
        d = nodes[b] - nodes[a]
        L = np.sqrt(d.dot(d))
        dofs = np.r_[2 * a : 2 * a + 2, 2 * b : 2 * b + 2]
        K[dofs[:, None], dofs] += np.kron([[1, -1], [-1, 1]], np.outer(d, d)) / L**3
    free = np.setdiff1d(range(8), [0, 1, 3])
    u = np.zeros(8)
    u[free] = la.solve(K[np.ix_(free, free)], np.eye(8)[5, free])
    return u.reshape(-1, 2)


@program(lambda r, n: (r.integers(0, 2, 4 * n), r), host_ops=True)
def modulation_errors(bits, rng):
    constellation = np.exp(1j * (np.pi / 4 + np.pi / 2 * np.array([0, 1, 3, 2])))
    symbols = bits.reshape(-1, 2).dot(1 << np.arange(2)[::-1])
    rates = []
    for decibels in range(0, 9, 4):
        sigma = 10 ** (-decibels / 20)
        noise = rng.standard_normal((len(symbols), 2)).view(np.complex128)[:, 0]
        decided = abs((constellation[symbols] + sigma * noise)[:, None] - constellation).argmin(1)
        rates += [np.bitwise_count(decided ^ symbols).sum() / bits.size]
    return rates


@program(lambda r, n: (r.integers(0, 2, (n, 4), dtype=np.uint8), r.integers(0, 7, n)))
def hamming_code(messages, flipped):
    P = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], dtype=np.uint8)
    G, H = np.c_[np.eye(4, dtype=np.uint8), P], np.r_[P, np.eye(3, dtype=np.uint8)]
    received = messages @ G % 2
    received[np.arange(len(received)), flipped] ^= 1
    for word, syndrome in zip(received, received @ H & 1, strict=True):
        if syndrome.any():
            word[(H == syndrome).all(axis=1)] ^= 1
    return received[:, :4], (received[:, :4] == messages).all()


class Window(enum.Enum):
    BOX = 0
    HANN = 1


@program(lambda r, n: (r.uniform(0.1, 0.3), 2 * n + 1, Window.HANN), host_ops=True)
def lowpass_design(cutoff, taps, window):
    h = np.sinc(2 * cutoff * (np.arange(taps) - (taps - 1) / 2))
    match window:
        case Window.HANN:
            h *= np.hanning(taps)
        case _:
            pass
    h /= np.sum(h)
    response = np.exp(-1j * np.outer(np.linspace(0, np.pi, 9), range(taps))) @ h
    return h, np.abs(response)


@program(lambda r, n: (r.normal(size=(n, 3, 3)),))
def stress_invariants(strain, shear=0.8, bulk=1.5):
    strain = (strain + strain.swapaxes(-1, -2)) / 2
    delta = np.eye(3)
    C = (bulk - 2 * shear / 3) * np.einsum("ij,kl", delta, delta)
    C += shear * (np.einsum("ik,jl->ijkl", delta, delta) + np.einsum("il,jk->ijkl", delta, delta))
    stress = np.einsum("ijkl,nkl->nij", C, strain, optimize="greedy")
    deviator = stress - np.trace(stress, axis1=1, axis2=2)[:, None, None] / 3 * delta
    return np.sqrt(1.5 * (deviator**2).sum(axis=(1, 2))), stress[:, [0, 1, 2, 1], [0, 1, 2, 2]]


@program(lambda r, n: (r.normal(size=3 * n),))
def rainflow_counting(load):
    turning = np.concatenate(([True], np.diff(np.sign(np.diff(load))) != 0, [True]))
    stack, ranges = [], []
    for point in load[turning]:
        stack.append(point)
        while len(stack) >= 4:
            a, b, c, d = stack[-4:]
            if abs(b - c) > min(abs(a - b), abs(c - d)):
                break
            ranges.append(abs(b - c))
            del stack[-3:-1]
    return sorted(ranges), np.sum(np.power(ranges, 3))


@program(lambda r, n: (r.random((n, n)),))
def topology_update(sensitivity, fraction=0.4):
    x = fraction * np.ones(sensitivity.shape, order="F")
    low, high = 0, 1e3
    while (high - low) / (low + high) > 1e-3:
        middle = 0.5 * (high + low)
        new = np.maximum(
            0.0, np.maximum(x - 0.2, np.minimum(1.0, x * np.sqrt(sensitivity / middle)))
        )
        if new.mean() > fraction:
            low = middle
        else:
            high = middle
    return new.flatten(order="F"), la.norm((new - x).reshape(-1, 1), np.inf)


@program(lambda r, n: (r.exponential(size=2 * n), r.exponential(2, size=2 * n), 3))
def queue_with_servers(gaps, services, servers):
    free_at = [0.0] * servers
    waits = []
    for arrival, service in zip(np.cumsum(gaps), services, strict=True):
        k = free_at.index(min(free_at))
        start = max(arrival, free_at[k])
        waits.append(start - arrival)
        free_at[k] = start + service
    return sum(waits) / len(waits), sum(w > 0 for w in waits)
