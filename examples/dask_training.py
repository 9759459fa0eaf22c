"""Train one model on data that is spread over a Dask cluster of local processes.

Each worker runs the compiled gradient on its own shards, and the client adds them up.
Needs the extra `dask`.
"""

import numpy as np
from distributed import Client, LocalCluster

import tostatic


def total_loss(parameters, features, targets):
    hidden = np.tanh(features @ parameters["hidden"] + parameters["bias"])
    return np.sum((hidden @ parameters["output"] - targets) ** 2)


loss_and_gradients = tostatic.to_static(tostatic.value_and_grad(total_loss))


def spread_gradients(client, parameters, shards):
    futures = [client.submit(loss_and_gradients, parameters, *shard) for shard in shards]
    losses, parts = zip(*client.gather(futures), strict=True)
    return sum(losses), {name: sum(part[name] for part in parts) for name in parameters}


def main():
    generator = np.random.default_rng(0)
    features = generator.standard_normal((8000, 4))
    targets = np.sin(features[:, 0]) + features[:, 1] * features[:, 2]
    parameters = {
        "hidden": generator.standard_normal((4, 32)) / 2,
        "bias": generator.standard_normal(32) / 2,
        "output": np.zeros(32) + 0.01,
    }
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        pieces = zip(np.split(features, 4), np.split(targets, 4), strict=True)
        shards = [client.scatter(list(piece)) for piece in pieces]

        _, spread = spread_gradients(client, parameters, shards)
        _, single = loss_and_gradients(parameters, features, targets)
        for name in parameters:
            np.testing.assert_allclose(spread[name], single[name], rtol=1e-9, atol=1e-9)
        print("The cluster's gradients equal those of one process.")

        velocity = {name: np.zeros_like(value) for name, value in parameters.items()}
        for step in range(61):
            loss, gradients = spread_gradients(client, parameters, shards)
            for name, gradient in gradients.items():
                velocity[name] = 0.9 * velocity[name] - 0.05 * gradient / len(targets)
            parameters = {name: value + velocity[name] for name, value in parameters.items()}
            if step % 20 == 0:
                print(f"step {step}: loss {loss / len(targets):.3f}")


if __name__ == "__main__":
    main()
