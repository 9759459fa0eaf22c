"""Recover a rod's conductivity from a few thermometers, with `scipy.optimize.least_squares`.

The solver is plain NumPy. It writes slices in place, and stops when the data says so. SciPy gets
its exact Jacobian, which is compiled from that same code. Needs the extra `examples`.
"""

import numpy as np
import scipy.optimize
from tqdm import tqdm

import tostatic

POINTS = 41
KNOTS = np.linspace(0, 1, 6)
TRUE_CONDUCTIVITY = np.array([1.0, 1.6, 0.7, 0.5, 1.2, 2.0])


def temperature(conductivity, heater, tolerance=1e-13):
    """Solves -(k u')' = heat - u**4, with both ends held at 0, by over-relaxation."""
    x = np.linspace(0, 1, POINTS)
    k = np.interp((x[1:] + x[:-1]) / 2, KNOTS, conductivity) * (POINTS - 1) ** 2
    heat = 30 * np.exp(-(((x - heater) / 0.1) ** 2))
    u, change = np.zeros(POINTS), 1.0
    while change > tolerance:
        before = u.copy()
        for first in (1, 2):
            left, right, here = k[first - 1 : -1 : 2], k[first::2], u[first:-1:2]
            inflow = left * u[first - 1 : -2 : 2] + right * u[first + 1 :: 2] + heat[first:-1:2]
            here += 1.8 * (inflow / (left + right + here**3) - here)
        change = np.abs(u - before).max()
    return u


def readings(conductivity):
    """What seven thermometers show, in three experiments with the heater in different places."""
    experiments = tostatic.vmap(temperature, in_axes=(None, 0))
    return experiments(conductivity, np.array([0.2, 0.5, 0.8]))[:, 5:-1:5].ravel()


def misfit(conductivity, measured):
    return readings(conductivity) - measured


def main():
    residuals = tostatic.to_static(misfit)
    jacobian = tostatic.to_static(tostatic.jacobian(misfit))
    measured = tostatic.to_static(readings)(TRUE_CONDUCTIVITY)

    with tqdm(desc="Fitting", unit=" solves") as bar:

        def counted(conductivity, measured):
            found = residuals(conductivity, measured)
            bar.set_postfix(misfit=f"{np.abs(found).max():.1e}", refresh=False)
            bar.update()
            return found

        fit = scipy.optimize.least_squares(
            counted, np.ones(len(KNOTS)), jacobian, bounds=(0.1, 10), args=(measured,)
        )
    print("fitted", " ".join(f"{value:.4f}" for value in fit.x))
    print("true  ", " ".join(f"{value:.4f}" for value in TRUE_CONDUCTIVITY))
    print(f"{fit.nfev} solves and {fit.njev} Jacobians; Programs: {jacobian.cache_info().misses}")


if __name__ == "__main__":
    main()
