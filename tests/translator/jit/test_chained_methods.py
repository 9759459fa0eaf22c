"""A method of a compiled Layer that returns the Layer returns the compiled one."""

import inspect
from unittest import mock

import numpy as np
import pytest

import tostatic
from support.agreement import compiled
from tostatic import nn


class Gate(nn.Layer):
    def __init__(self):
        self.linear = nn.Linear(2, 2)

    def frozen(self):
        return self.eval()

    def forward(self, x):
        return self.linear(x) if x.sum() > 0 else x


@pytest.mark.parametrize(
    "chain",
    [
        lambda model: model.eval(),
        lambda model: model.eval().train(),
        lambda model: model.to(tostatic.CPUPlace()),
        lambda model: model.frozen(),
    ],
)
def test_the_result_is_still_compiled(chain):
    model = chain(compiled(Gate()))
    model(tostatic.ones([1, 2]))
    assert model.cache_info().misses == 1


def test_other_methods_are_as_they_were(tmp_path):
    layer, x = Gate(), tostatic.ones([1, 2])
    model = compiled(layer)
    assert model.parameters()[0] is layer.linear.weight
    assert inspect.signature(model.forward) == inspect.signature(layer.forward)
    forward = model.forward
    tostatic.jit.save(forward, tmp_path / "model", [x])
    for run in (
        compiled(forward),
        compiled(lambda x: forward(x)),
        tostatic.jit.load(tmp_path / "model"),
    ):
        np.testing.assert_allclose(run(x).numpy(), layer(x).numpy(), atol=1e-6)


def test_an_attribute_of_a_compiled_layer_can_be_patched_and_deleted():
    layer = Gate()
    model = tostatic.to_static(layer)
    with mock.patch.object(model, "training", False):
        assert not layer.training
    assert layer.training
    del model.linear
    assert not hasattr(layer, "linear")
