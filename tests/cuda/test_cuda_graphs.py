import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tostatic import to_static


def rotate(x, steps, shift):
    for _ in range(steps):
        x = x[::-1] + shift
    return x


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setenv("TOSTATIC_CUDA_GRAPHS", "1")


def test_they_are_off_unless_asked_for(gpu, monkeypatch):
    monkeypatch.delenv("TOSTATIC_CUDA_GRAPHS", raising=False)
    to_static(rotate)(gpu.cupy.asarray(np.zeros(4100, np.float32)), 200, 1.0)
    assert gpu.replays == 0 and gpu.launches >= 200


@pytest.mark.usefixtures("graphs")
def test_a_counted_loop_is_replayed_on_the_current_stream(gpu):
    compiled, values = to_static(rotate), np.arange(4100, dtype=np.float32)
    for shift in 1.0, 2.0:
        with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
            x = gpu.cupy.asarray(values)
            gpu.reset_counts()
            assert_array_equal(compiled(x, 200, shift).get(), rotate(values, 200, shift))
        assert gpu.replays >= 2 and stream.ptr in gpu.streams


@pytest.mark.usefixtures("graphs")
def test_reads_checks_and_host_ops_see_the_launches_before_them(gpu, capsys):
    def settle(x, places):
        rounds = 0
        while x[0] < 6:
            for _ in range(40):
                x[:] = x[::-1] + 1 / 32
            print(x[places[rounds]])
            rounds += 1

    wanted, places = np.zeros(4100, np.float32), np.array([0, 1, 2, 3, 9999])
    x = gpu.cupy.asarray(wanted)
    with pytest.raises(IndexError):
        settle(wanted, places)
    printed = capsys.readouterr().out
    with pytest.raises(IndexError):
        to_static(settle)(x, gpu.cupy.asarray(places))
    assert capsys.readouterr().out == printed and gpu.replays
    assert_array_equal(x.get(), wanted)
