"""Recover how fast a rod loses heat, by differentiating through the solver's convergence loop.

The solver is plain NumPy. It writes slices in place, and stops when the data says so.
"""

import numpy as np

import tostatic

POINTS = 21
TRUE_COOLING = 7.5


def temperature(cooling, tolerance=1e-10):
    """Solves u'' = cooling * u**2, with the ends held at 1 and 0, by red-black relaxation."""
    u = np.linspace(1.0, 0.0, POINTS)
    loss = cooling / (POINTS - 1) ** 2
    change, sweeps = 1.0, 0
    while change > tolerance:
        before = u.copy()
        u[1:-1:2] = (u[:-2:2] + u[2::2]) / (2 + loss * u[1:-1:2])
        u[2:-1:2] = (u[1:-2:2] + u[3::2]) / (2 + loss * u[2:-1:2])
        change = np.abs(u - before).max()
        sweeps += 1
    return u, sweeps


def misfit(cooling, readings):
    u, sweeps = temperature(cooling)
    return np.sum((u[::4] - readings) ** 2), sweeps


def main():
    readings = temperature(TRUE_COOLING)[0][::4]
    evaluate = tostatic.to_static(tostatic.value_and_grad(misfit, has_aux=True))
    cooling = 1.0
    for _ in range(25):
        (error, sweeps), slope = evaluate(cooling, readings)
        print(f"cooling {cooling:.6f}   misfit {error:.2e}   after {sweeps} sweeps")
        if error < 1e-16:
            break
        # Newton's step towards a misfit of zero, doubled because that root is a double one.
        cooling -= float(2 * error / slope)
    print(f"fitted {cooling:.4f}, true {TRUE_COOLING}; Programs: {evaluate.cache_info().misses}")


if __name__ == "__main__":
    main()
