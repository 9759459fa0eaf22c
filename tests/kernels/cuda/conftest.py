"""Fixtures for the emulated GPU, which `make gpu-check` swaps for a real one."""

import contextlib
import os
import re

import pytest

from support.host_device import HostDevice, emulated_gpu
from support.real_gpu import real_gpu
from tostatic.kernels import cuda
from tostatic.kernels.cuda.device.nvrtc import find_nvrtc

_GPU = os.environ.get("TOSTATIC_TEST_GPU")
"""`make gpu-check` sets "real". With "rehearsal", that same path runs on the emulated GPU."""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if _GPU:
        on_gpu = [item for item in items if {"gpu", "device"} & set(item.fixturenames)]
        number, count = map(int, os.environ.get("TOSTATIC_TEST_SHARD", "0/1").split("/"))
        items[:] = on_gpu[number::count]


@pytest.fixture
def gpu():
    with contextlib.ExitStack() as stack:
        if _GPU != "real":
            found = stack.enter_context(emulated_gpu(both_orders=True))
        yield stack.enter_context(real_gpu(_GPU == "real")) if _GPU else found


@pytest.fixture
def device(request):
    """Has `to_device`, the counters and the `sources`."""
    return request.getfixturevalue("gpu") if _GPU else HostDevice()


@pytest.fixture
def load(device):
    """Loads what a `Builder` holds on the `device`."""
    chosen = None if _GPU else device
    return lambda build, *outputs: cuda.load(build.schedule(*outputs), build.handlers, chosen)


@pytest.fixture
def compiles_cleanly():
    """Asserts that NVRTC takes a source with no warning and no spill."""
    try:
        find_nvrtc()
    except cuda.CudaUnavailableError:
        pytest.skip("NVRTC is not installed")

    def check(source, architectures=("sm_80", "sm_90")):
        for architecture in architectures:
            compiled = cuda.compile_cubin(source, architecture)
            assert compiled.cubin.startswith(b"\x7fELF")
            assert "warning" not in compiled.log
            assert set(re.findall(r"(\d+) bytes spill", compiled.log)) == {"0"}, compiled.log
        return compiled.log

    return check
