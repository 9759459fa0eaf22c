"""Files that earlier releases saved still open, and give what they gave. Never regenerate one."""

import collections
import math
from pathlib import Path

import numpy as np
import pytest

from support.op_samples import assert_close
from tostatic import inference, jit, static
from tostatic.runtime.saving import vocabulary

FOLDER = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.npz")))
def test_the_recorded_call(name):
    recorded = dict(np.load(FOLDER / f"{name}.npz"))
    inputs, outputs = ([x for key, x in recorded.items() if word in key] for word in ("in", "out"))
    for position, values in enumerate(inputs):
        if f"lod_{position}" in recorded:
            inputs[position] = static.LoDTensor(values, recorded[f"lod_{position}"])
    config = inference.Config(FOLDER / f"{name}.tostatic", backend="reference")
    for got, wanted in zip(inference.create_predictor(config).run(inputs), outputs, strict=True):
        assert_close(got, wanted)


def test_the_fixtures_cover_every_op():
    """If this fails, add fixtures with `make_fixtures.py`, and keep those that are needed."""
    programs = [jit.load(path).program for path in FOLDER.glob("*.tostatic")]
    found = {op.primitive.name for program in programs for op in program.global_block().walk()}
    assert found == set(vocabulary.OPS)


def test_effects_of_version_1(capsys):
    iterate = jit.load(FOLDER / "iterate_1.tostatic", backend="reference")
    state = {"x": np.array([[2.0, 0.0]]), "limits": [1.0]}
    extremes, report, _, _, calls = iterate(state)
    assert repr(extremes) == "Range(low=np.float64(0.0), high=array([1.]))"
    assert (report.steps, report.sizes, calls, iterate(state)[-1]) == (1, [1.0], 1, 2)
    assert capsys.readouterr().out == "it took  1 steps!\n" * 2
    with pytest.raises(ArithmeticError, match=r"^step 0 gave 500\.0$"):
        iterate({"x": np.array([[1e3, 0.0]]), "limits": [1.0]})


def test_nests_of_version_1():
    describe = jit.load(FOLDER / "nests_1.tostatic", backend="reference")
    constants, text, chosen, tensor = describe(np.array([2.0]))
    wanted = [None, True, 3, math.inf, 2j, "text", ..., slice(1, None), range(3), float]
    wanted += [np.dtype("int8"), np.float32(1.5), collections.OrderedDict(key=(1,))]
    assert repr(constants) == repr(wanted)
    assert (text, chosen.tolist(), tensor.numpy().tolist()) == ("2.0", [2.0], [2.0])
    assert describe(np.array([-2.0]))[2] is None
