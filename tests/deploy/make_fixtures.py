"""Adds saved models that every later release must open. It never replaces one.

From the `tests` folder: `python -m deploy.make_fixtures SUFFIX`. Beside each model it writes the
inputs and outputs of one call, so that a change in what an op means is noticed too.
"""

import collections
import dataclasses
import math
import sys
from pathlib import Path

import numpy as np

import tostatic
from support.op_samples import NAMES, model_of, samples
from tostatic import InputSpec, inference, jit, nn, static
from tostatic.runtime.saving.files import save_model

FOLDER = Path(__file__).parent / "fixtures"
Range = collections.namedtuple("Range", "low high")
MATRIX = np.array([[2.0, 1.0], [0.5, 3.0]])
CALLS = np.zeros(1, np.int64)


@dataclasses.dataclass
class Report:
    steps: int
    sizes: list


class Diverged(ArithmeticError):
    pass


def iterate(state, mode):
    CALLS[0] += 1
    x, steps, sizes = state["x"], 0, []
    while np.abs(x).max() > state["limits"][0]:
        x = np.linalg.solve(MATRIX, x.T).T if steps % 2 else x / 2
        if np.abs(x).max() > 100:
            raise Diverged(f"step {steps} gave {x.max():.1f}")
        sizes.append(float(np.abs(x).max()))
        steps += 1
    print(mode, f"took {steps:>2} steps", end="!\n")
    spectrum = np.fft.fft(x[0].astype(complex) * np.array([1j, 2]))
    return Range(x.min(), x[x > 0]), Report(steps, sizes), spectrum, math.comb(steps, 2), CALLS[0]


def describe(x):
    constants = [None, True, 3, math.inf, 2j, "text", ..., slice(1, None), range(3), float]
    constants += [np.dtype("int8"), np.float32(1.5), collections.OrderedDict(key=(1,))]
    return constants, f"{x[0]:.1f}", x if x[0] > 0 else None, tostatic.to_tensor(x)


def embedder():
    embedding = nn.SparseEmbedding(2, seed=7)
    embedding(tostatic.to_tensor([3, 2**40]))
    return lambda ids: (static.sequence_pool(embedding(ids), "sum"), embedding(ids))


def record(path, inputs):
    outputs = inference.create_predictor(inference.Config(path, backend="reference")).run(inputs)
    np.savez_compressed(
        path.with_suffix(".npz"),
        **{f"input_{k}": np.asarray(x) for k, x in enumerate(inputs)},
        **{f"lod_{k}": x.lod() for k, x in enumerate(inputs) if isinstance(x, static.LoDTensor)},
        **{f"output_{k}": x for k, x in enumerate(outputs)},
    )


def main(suffix):
    paths = {x: FOLDER / f"{x}_{suffix}.tostatic" for x in ("ops", "iterate", "tables", "nests")}
    if any(path.exists() for path in paths.values()):
        raise SystemExit(f"there are fixtures with the suffix {suffix} already")
    chosen = [samples(name)[0] for name in NAMES] + samples("view")[1:14]
    save_model(model_of(chosen, persistable=range(9))[0], paths["ops"])
    record(paths["ops"], [])
    specs = [{"x": InputSpec([None, 2], "float64"), "limits": [InputSpec([], "float64")]}, "it"]
    jit.save(iterate, paths["iterate"], specs)
    record(paths["iterate"], [np.array([[8.0, -4.0], [1.0, 2.0]]), np.array(0.5)])
    ids = static.create_lod_tensor([[3, 5], [], [2**40]], [[2, 0, 1]])
    jit.save(embedder(), paths["tables"], [ids])
    record(paths["tables"], [ids])
    jit.save(describe, paths["nests"], [InputSpec([None], "float64")])


if __name__ == "__main__":
    main(*sys.argv[1:])
