"""The CuPy layer, without a GPU: its logic on a stand-in, and its names against the real CuPy."""

import functools
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.host_device.building import Builder
from tostatic.kernels import cuda, ir
from tostatic.kernels.cuda.cupy_device import CupyDevice


class Pointer:
    device_id = 0

    def __init__(self, block, offset=0):
        self.block, self.offset, self.ptr = block, offset, block.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.block, self.offset + offset)

    def memset_async(self, value, size):
        self.block[self.offset :][:size] = value

    def copy_from_device_async(self, src, size):
        self.block[self.offset :][:size] = src.block[src.offset :][:size]


class Array(np.ndarray):
    def __new__(cls, shape, dtype, memptr=None, strides=None):
        place = () if memptr is None else (memptr.block, memptr.offset, strides)
        return super().__new__(cls, shape, dtype, *place)

    @property
    def data(self):
        return Pointer(self.reshape(-1).view(np.uint8, np.ndarray))

    def set(self, arr):
        self[...] = arr

    def get(self, out):
        out[...] = self


def stand_in():
    return SimpleNamespace(
        ndarray=Array,
        matmul=np.matmul,
        sort=np.sort,
        argsort=functools.partial(np.argsort, stable=True),
        flatnonzero=lambda a: np.flatnonzero(a).view(Array),
        ascontiguousarray=lambda a: np.ascontiguousarray(a).view(Array),
        cuda=SimpleNamespace(
            alloc=lambda size: Pointer(np.empty(size, np.uint8)),
            get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
            Device=lambda number: SimpleNamespace(
                compute_capability="90", attributes={"MultiProcessorCount": 132}
            ),
        ),
    )


def test_copies_and_library_calls():
    build = Builder()
    x, mask, scalar = build.input("f8"), build.input("?"), build.scalar_input("f8")
    product, ordered, places = build.arena("f8", 4), build.output("f8", 2, 2), build.output("i8", 2)
    left, right = ir.Matrices(x, 2, (3, 1)), ir.Matrices(x, 0, (1, 2))
    build.add(ir.MatrixProduct(product, left, right, (), 2, 2, 2))
    build.add(ir.Sort(ordered, product, 2, 2, positions=False))
    build.add(ir.Nonzero(places, mask, 3, 2))
    schedule = build.schedule(ordered, places, ir.Region(x, (7,)), scalar)
    run = cuda.load(schedule, [], CupyDevice(stand_in(), 0))
    data = np.array([9.0, 8, 1, 2, 0, 3, 4])
    want = [np.sort(data[[[2, 3], [5, 6]]] @ data[:4].reshape(2, 2).T), [0, 2], data, 1.5]
    for kind in (np.ndarray, Array):
        got = run(data.view(kind), np.array([True, False, True]), np.array(1.5).view(kind))
        assert [type(each) for each in got] == [kind, kind, kind, np.float64]
        for pair in zip(got, want, strict=True):
            assert_array_equal(*pair)


def test_arrays_that_a_kernel_would_misread_are_refused():
    array = np.zeros((2, 3)).view(Array)
    with pytest.raises(ValueError, match="on GPU 0, but the current device is GPU 1"):
        CupyDevice(stand_in(), 1).memory_of(array)
    with pytest.raises(ValueError, match="C-contiguous"):
        CupyDevice(stand_in(), 0).memory_of(array.T)


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        ("RawModule", "path="),
        ("RawModule.get_function", "name"),
        ("RawKernel.__call__", "grid, block, args"),
        ("ndarray", "shape, dtype=float, memptr=None, strides=None"),
        ("ndarray.get", "out=None, blocking=True"),
        ("ndarray.set", "arr, stream=None"),
        ("matmul", "out=None"),
        ("sort", "axis=-1"),
        ("argsort", "axis=-1"),
        ("flatnonzero", "(a)"),
        ("ascontiguousarray", "(a"),
        ("cuda.alloc", "(size)"),
        ("cuda.MemoryPointer.__add__", ""),
        ("cuda.MemoryPointer.ptr", ""),
        ("cuda.MemoryPointer.device_id", ""),
        ("cuda.MemoryPointer.memset_async", "value, size_t size, stream=None"),
        ("cuda.MemoryPointer.copy_from_device_async", "src, size_t size, stream=None"),
        ("cuda.Device.compute_capability", ""),
        ("cuda.Device.attributes", ""),
        ("cuda.Stream.synchronize", ""),
        ("cuda.get_current_stream", ""),
        ("cuda.runtime.getDevice", ""),
        ("cuda.runtime.getDeviceCount", ""),
    ],
)
def test_cupy_has_what_is_called(path, parameters):
    found = functools.reduce(getattr, path.split("."), pytest.importorskip("cupy"))
    # Cython gives its signatures in docstrings.
    described = str(inspect.signature(found)) if inspect.isfunction(found) else found.__doc__
    assert parameters in (described or "")
