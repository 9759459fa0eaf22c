"""Corpus programs in the style of everyday code for differential equations."""

from dataclasses import dataclass

import numpy as np
from numpy import pi, sin

from corpus.catalogue import program


def _lorenz(t, state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@program(lambda r, n: (r.normal(size=3), np.linspace(0, 0.2, n)))
def runge_kutta(y0, ts):
    ys = np.zeros((len(ts),) + np.shape(y0))
    ys[0] = y0
    for i, (t, h) in enumerate(zip(ts[:-1], np.diff(ts), strict=True)):
        k1 = _lorenz(t, ys[i])
        k2 = _lorenz(t + h / 2, ys[i] + h / 2 * k1)
        k3 = _lorenz(t + h / 2, ys[i] + h / 2 * k2)
        k4 = _lorenz(t + h, ys[i] + h * k3)
        ys[i + 1] = ys[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return ys


@program(lambda r, n: (r.normal(size=3), 0.1))
def adaptive_steps(y, t_end, tol=1e-3):
    t, h = 0.0, 0.01
    times, states = [t], [y]
    while t < t_end:
        h = min(h, t_end - t)
        k1 = _lorenz(t, y)
        k2 = _lorenz(t + h, y + h * k1)
        error = np.max(np.abs(h / 2 * (k2 - k1))) + 1e-16
        if error <= tol:
            t += h
            y = y + h / 2 * (k1 + k2)
            times.append(t)
            states.append(y)
        h *= np.clip(0.9 * (tol / error) ** 0.5, 0.2, 2.0)
    return np.asarray(times), np.vstack(states)


@program(lambda r, n: (n, r.uniform(0.05, 0.1)))
def lid_driven_cavity(n, nu, dt=0.001, rho=1):
    dx = 2 / (n - 1)
    u, v, p, b = (np.zeros((n, n)) for _ in range(4))
    inner = np.s_[1:-1, 1:-1]

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dx)

    def around(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    for _ in range(6):
        un, vn = u.copy(), v.copy()
        b[inner] = rho * ((ddx(u) + ddy(v)) / dt - ddx(u) ** 2 - 2 * ddy(u) * ddx(v) - ddy(v) ** 2)
        for _ in range(5):
            p[inner] = around(p) / 4 - dx**2 / 4 * b[inner]
            p[:, -1], p[0, :], p[:, 0], p[-1, :] = p[:, -2], p[1, :], p[:, 1], 0
        for f, fn, gradient in ((u, un, ddx(p)), (v, vn, ddy(p))):
            advection = un[inner] * ddx(fn) + vn[inner] * ddy(fn)
            diffusion = nu * (around(fn) - 4 * fn[inner]) / dx**2
            f[inner] = fn[inner] + dt * (diffusion - advection - gradient / rho)
            f[[0, -1], :] = f[:, [0, -1]] = 0
        u[-1, :] = 1
    return u, v, p


@program(lambda r, n: (r.random((n, n)), r.random((n, n)), 6))
def gray_scott(U, V, steps):
    def laplacian(Z):
        return sum(np.roll(Z, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * Z

    for _ in range(steps):
        uvv = U * V * V
        U += 0.16 * laplacian(U) - uvv + 0.035 * (1 - U)
        V += 0.08 * laplacian(V) + uvv - (0.035 + 0.065) * V
    return np.uint8(255 * (V - V.min()) / np.ptp(V))


@program(lambda r, n: (r.normal(size=2 * n) * 0.1,), host_ops=True)
def spectral_burgers(u, nu=0.1, dt=1e-2):
    N = u.size
    k = 2 * pi * np.fft.rfftfreq(N, d=2 * pi / N)
    keep = np.abs(k) < 2 / 3 * k.max()
    u_hat = np.fft.rfft(u)
    for _ in range(8):
        nonlinear = -0.5j * k * np.fft.rfft(np.fft.irfft(u_hat * keep, n=N) ** 2)
        u_hat = (u_hat + dt * nonlinear) * np.exp(-nu * k**2 * dt)
    return np.fft.irfft(u_hat, N)


@program(lambda r, n: (4 * n, r.uniform(1, 2)), host_ops=True)
def split_step_schrodinger(n, k0):
    x, dx = np.linspace(-10, 10, n, endpoint=False, retstep=True)
    k = np.fft.fftfreq(n, dx) * 2 * pi
    psi = np.exp(-(x**2) / 2 + 1j * k0 * x)
    psi /= np.sqrt(np.trapezoid(abs(psi) ** 2, x))
    V = np.where(abs(x - 2) < 0.5, 3.0, 0)
    for _ in range(6):
        psi *= np.exp(-0.05j * V)
        psi = np.fft.ifft(np.exp(-0.05j * k**2) * np.fft.fft(psi))
    return (psi * psi.conj()).real, np.fft.fftshift(k)


def _v_cycle(u, f, h):
    for _ in range(2):
        u[1:-1:2] = 0.5 * (u[:-2:2] + u[2::2] + h * h * f[1:-1:2])
        u[2:-1:2] = 0.5 * (u[1:-2:2] + u[3::2] + h * h * f[2:-1:2])
    if u.size > 3:
        residual = np.zeros_like(u)
        residual[1:-1] = f[1:-1] + np.diff(u, 2) / h**2
        coarse = np.convolve(residual, [0.25, 0.5, 0.25], mode="same")[::2]
        correction = _v_cycle(np.zeros(coarse.shape), coarse, 2 * h)
        u += np.interp(np.arange(u.size), np.arange(0, u.size, 2), correction)
    return u


@program(lambda r, n: (r.normal(size=9 if n < 10 else 17),))
def multigrid(f):
    u = np.zeros_like(f)
    for _ in range(5):
        u = _v_cycle(u, f, 1.0 / (len(f) - 1))
    return u


@program(lambda r, n: (np.sort(r.random(n)),), host_ops=True)
def finite_elements(nodes):
    n = len(nodes)
    elements = np.column_stack((np.arange(n - 1), np.arange(1, n)))
    K, F = np.zeros((n, n)), np.zeros(n)
    for element in elements:
        a, b = nodes[element]
        K[np.ix_(element, element)] += np.array([[1, -1], [-1, 1]]) / (b - a)
        F[element] += (b - a) / 2 * sin(pi * (a + b) / 2)
    free = np.delete(np.arange(n), [0, n - 1])
    u = np.zeros(n)
    u[free] = np.linalg.solve(K[free][:, free], F[free])
    return u


@program(lambda r, n: (1 + 0.01 * r.random((n, n + 2, 9)),))
def lattice_boltzmann(F, tau=0.6):
    ny, nx, _ = F.shape
    cxs = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1])
    cys = np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([4 / 9] + [1 / 9, 1 / 36] * 4)
    X, Y = np.meshgrid(range(nx), range(ny))
    cylinder = (X - nx / 4) ** 2 + (Y - ny / 2) ** 2 < (ny / 4) ** 2
    for _ in range(5):
        for i, cx, cy in zip(np.arange(9), cxs, cys, strict=True):
            F[:, :, i] = np.roll(F[:, :, i], (cy, cx), axis=(0, 1))
        boundary = F[cylinder, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(F, 2)
        ux, uy = np.sum(F * cxs, 2) / rho, np.sum(F * cys, 2) / rho
        cu = np.multiply.outer(ux, cxs) + np.multiply.outer(uy, cys)
        speed = (ux**2 + uy**2)[..., None]
        F += -(1.0 / tau) * (
            F - rho[..., None] * weights * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed)
        )
        F[cylinder, :] = boundary
    return ux, uy


@dataclass
class Gas:
    density: np.ndarray
    momentum: np.ndarray
    energy: np.ndarray
    gamma: float = 1.4

    @property
    def pressure(self):
        return (self.gamma - 1) * (self.energy - 0.5 * self.momentum**2 / self.density)


@program(lambda r, n: (Gas(1 + r.random(n), np.zeros(n), 2 + r.random(n)), 0.05), host_ops=True)
def shock_tube(gas, t_end):
    dx, t, steps = 1 / gas.density.size, 0, 0
    while t < t_end:
        v, p = gas.momentum / gas.density, gas.pressure
        fastest = np.amax(np.abs(v) + np.sqrt(gas.gamma * p / gas.density))
        dt = min(0.4 * dx / fastest, t_end - t)
        U = np.pad(np.array([gas.density, gas.momentum, gas.energy]), ((0, 0), (1, 1)), "edge")
        F = np.stack([gas.momentum, gas.momentum * v + p, v * (gas.energy + p)])
        F = np.concatenate([F[:, :1], F, F[:, -1:]], axis=1)
        flux = 0.5 * (F[:, 1:] + F[:, :-1]) - 0.5 * fastest * np.diff(U)
        gas.density, gas.momentum, gas.energy = U[:, 1:-1] - dt / dx * np.diff(flux, axis=1)
        t += dt
        steps += 1
    return steps


@program(lambda r, n: (r.random((n, n)), 3))
def seidel(A, steps):
    N = len(A)
    for _ in range(steps):
        for i in range(1, N - 1):
            A[i, 1:-1] += A[i - 1, :-2] + A[i - 1, 1:-1] + A[i, 2:] + A[i + 1, 1:-1]
            for j in range(1, N - 1):
                A[i, j] += A[i, j - 1]
                A[i, j] /= 6.0


@program(lambda r, n: (n,), host_ops=True)
def chebyshev_collocation(N):
    x = np.cos(pi * np.arange(N + 1) / N)
    c = np.hstack(([2], np.ones(N - 1), [2])) * (-1) ** np.arange(N + 1)
    X = np.tile(x.reshape(N + 1, 1), (1, N + 1))
    D = np.outer(c, 1.0 / c) / (X - X.T + np.eye(N + 1))
    D -= np.diag(D.sum(axis=1))
    u = np.r_[0, np.linalg.solve((D @ D)[1:N, 1:N], np.exp(4 * x[1:N])), 0]
    return np.polyval(np.polyfit(x, u, N // 2), np.arange(-1, 1, 0.25))


@program(lambda r, n: (r.uniform(5, 15), 20))
def hodgkin_huxley(current, steps, dt=0.02):
    state = {"v": -65.0, "m": 0.05, "h": 0.6, "n": 0.32}
    rates = {
        "m": lambda v: (0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18)),
        "h": lambda v: (0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10))),
        "n": lambda v: (0.01 * (v + 55) / -np.expm1(-(v + 55) / 10), np.exp(-(v + 65) / 80) / 8),
    }
    trace = {name: [] for name in state}
    for _ in range(steps):
        v = state["v"]
        for gate, rate in rates.items():
            alpha, beta = rate(v)
            state[gate] += dt * (alpha * (1 - state[gate]) - beta * state[gate])
        sodium = 120 * state["m"] ** 3 * state["h"] * (v - 50)
        state["v"] += dt * (current - sodium - 36 * state["n"] ** 4 * (v + 77) - 0.3 * (v + 54.4))
        for name, value in state.items():
            trace[name].append(value)
    return {name: np.array(values) for name, values in trace.items()}
