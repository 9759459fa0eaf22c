import os
import re

import pytest

from support.host_device import HostDevice, emulated_gpu
from support.real_gpu import real_gpu
from tostatic.kernels import cuda
from tostatic.kernels.cuda.nvrtc import find_nvrtc

_IS_REAL = os.environ.get("TOSTATIC_TEST_GPU") == "real"
"""`python -m gpu_check` sets this, and runs the tests that take the `gpu` fixture."""


def pytest_collection_modifyitems(items):
    if _IS_REAL:
        items[:] = [item for item in items if "gpu" in item.fixturenames]


@pytest.fixture
def gpu():
    with real_gpu() if _IS_REAL else emulated_gpu(both_orders=True) as found:
        yield found


@pytest.fixture
def device():
    return HostDevice()


@pytest.fixture
def load(device):
    """Loads what a `Builder` holds on the host device."""
    return lambda build, *outputs: cuda.load(build.schedule(*outputs), build.handlers, device)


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
