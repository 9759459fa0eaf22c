"""Run a compiled function over the chunks of a Dask array, on a cluster of local processes.

Needs the extra `dask`. To use other machines, give `Client` their scheduler's address.
"""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import tostatic


@tostatic.to_static
def eccentric_anomaly(mean_anomaly, eccentricity):
    """Solve Kepler's equation by Newton's method. Each chunk takes as many steps as it needs."""
    anomaly = np.full_like(mean_anomaly, np.pi)
    while True:
        error = anomaly - eccentricity * np.sin(anomaly) - mean_anomaly
        if np.abs(error).max() < 1e-12:
            return anomaly
        anomaly -= error / (1 - eccentricity * np.cos(anomaly))


def programs_built():
    return len(tostatic.ProgramTranslator().get_program_cache())


def main():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        angles = da.linspace(0, 2 * np.pi, 3_200_000, chunks=100_000)
        # With `meta`, Dask does not try the function on an empty array to learn its dtype.
        solved = angles.map_blocks(eccentric_anomaly, 0.9, meta=np.empty(0))
        residual = abs(solved - 0.9 * da.sin(solved) - angles).max().compute()
        print(f"{angles.npartitions} chunks solved; the largest residual is {residual:.0e}.")
        print("Programs built by each worker:", *client.run(programs_built).values())
    if not residual < 1e-11:
        raise SystemExit("The solution is wrong.")


if __name__ == "__main__":
    main()
