"""The exact CUDA source, run on the host by the test-only device."""

import numpy as np
import pytest

import tostatic
from support.host_device import emulated_gpu
from tostatic import nn, optimizer, static
from tostatic.kernels import cuda
from tostatic.runtime.lod import row_kernels

BATCH = [[1, 5, 1], [], [7, 0]]


def stepped(kind, compiled, place):
    tostatic.seed(0)
    layer = nn.SparseEmbedding(40) if kind == "table" else nn.Embedding(8, 40, sparse=True)
    layer.to(place)
    trainer = optimizer.Adam(0.1, parameters=layer.parameters())

    def step(ids):
        rows = layer(ids)
        loss = (static.sequence_pool(rows, "average") * static.sequence_pool(rows, "max")).sum()
        loss.backward()
        trainer.step()
        trainer.clear_grad()

    function = tostatic.to_static(step) if compiled else step
    for _ in range(2):
        function(static.create_lod_tensor(BATCH, [[3, 0, 2]], place))
    return layer


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", ["table", "matrix"])
def test_layers_train_as_on_the_host(kind, compiled):
    expected = stepped(kind, False, tostatic.CPUPlace()).weight.numpy()
    with emulated_gpu() as gpu:
        layer = stepped(kind, compiled, tostatic.CUDAPlace(0))
        assert gpu.launches and layer.weight._table.on_device
        np.testing.assert_allclose(layer.weight.numpy(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (row_kernels._taking, ()),
        (row_kernels._putting, (True,)),
        (row_kernels._reducing, ("add", True)),
        (row_kernels._spreading, ()),
    ],
)
def test_nvrtc_compiles_the_row_kernels(make, options):
    pytest.importorskip("cuda.bindings.nvrtc")
    source = cuda.render(make(False, np.dtype(np.float32), 40, *options))
    assert "prefetch" not in source and cuda.compile_cubin(source, "sm_80")
