"""A machine that lacks something: a compiler, a writable folder or a sound cache."""

import gc
import sys
import weakref

import numpy as np
import psutil
import pytest

from support.processes import output_of, run_python, write_script
from tostatic import to_static

DOUBLE = """
    import logging, sys
    import numpy as np, tostatic
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
    print(tostatic.to_static(lambda x: x * 2)(np.ones(2)))
    print(tostatic.to_static(lambda x: x + 2)(np.ones(2)))
"""


def test_without_a_compiler_there_is_one_warning_and_the_right_result(tmp_path):
    script = write_script(tmp_path, f"\n    import sys; sys.modules['ziglang'] = None{DOUBLE}")
    finished = run_python(script, PATH=tmp_path, CC=None)
    assert finished.stdout == "[2. 2.]\n[3. 3.]\n"
    assert finished.stderr.count("install gcc or clang") == 1
    assert "tostatic[compiler]" in finished.stderr


def test_with_only_zig_the_code_is_native_and_the_home_folder_is_left_alone(tmp_path):
    places = {"HOME": tmp_path / "home", "XDG_CACHE_HOME": None, "PATH": tmp_path, "CC": None}
    finished = run_python("-m", "tostatic", "doctor", TOSTATIC_CACHE_DIR=tmp_path, **places)
    (line,) = [x for x in finished.stdout.splitlines() if x.startswith("compiler:")]
    assert "from the extra `compiler`" in line and line.endswith("a test function ran")
    assert len([*tmp_path.glob("*/*.so")]) >= 3
    assert not (tmp_path / "home/.cache/zig").exists()


def test_clang_reads_the_right_one_of_several_strided_items(tmp_path):
    script = """
        import numpy as np, tostatic

        @tostatic.to_static
        def highest(balls):
            best = balls[0]
            for ball in balls:
                if ball["height"] > best["height"]:
                    best = ball
            return best.copy()

        heights = [3.0, 0.2, 7, -1, 4, 0.5, 2]
        fields = [("height", "f8"), ("speed", "f8"), ("number", "i4")]
        balls = np.array([(height, 0, i) for i, height in enumerate(heights)], fields)
        print(highest(balls)["number"], highest(balls[::-1])["number"])
    """
    assert output_of(tmp_path, script, PATH=tmp_path, CC=None) == "2 2\n"


def test_where_no_file_can_be_written_there_is_a_warning_and_the_right_result(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    script = write_script(tmp_path, f"\n    {full}{DOUBLE}".replace("INFO", "ERROR"))
    finished = run_python("-B", script, TOSTATIC_CACHE_DIR=tmp_path / "cache")
    assert finished.stdout == "[2. 2.]\n[3. 3.]\n"
    assert finished.stderr.count("cannot be written or loaded") == 1


def test_a_second_process_compiles_only_what_is_damaged(tmp_path):
    def compilations():
        printed = output_of(tmp_path, DOUBLE, TOSTATIC_CACHE_DIR=tmp_path / "cache")
        assert "[2. 2.]\n" in printed and "[3. 3.]\n" in printed
        return printed.count("INFO:tostatic")

    assert compilations() >= 2
    assert compilations() == 0
    truncated, corrupt, *_ = (tmp_path / "cache").glob("*/*.so")
    truncated.write_bytes(truncated.read_bytes()[:100])
    corrupt.write_bytes(corrupt.read_bytes()[::-1])
    assert compilations() == 2


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_failed_allocation_is_a_memory_error_and_the_next_call_works(backend):
    @to_static(backend=backend)
    def prefix_sums(size):
        return np.cumsum(np.ones(size[0]))

    with pytest.raises(MemoryError):
        prefix_sums(np.array([2**50]))
    assert prefix_sums(np.array([3])).tolist() == [1, 2, 3]


def test_an_array_past_two_to_the_31st_elements():
    @to_static
    def survey(x):
        x[-1] = 7
        return x.sum(), np.argmax(x), x[::-1][0]

    # Pages of zeros that are only read take no memory.
    x = np.zeros(2**31 + 10, "int8")
    x[2**31 + 1] = 2
    assert survey(x) == (9, 2**31 + 9, 7)


@pytest.mark.slow
def test_a_result_past_two_to_the_31st_elements():
    x = np.zeros((2**16 + 1, 2**15), "int8")
    x[-1, -1] = 4
    result = to_static(lambda x: x + 1)(x)
    assert (result[0, 0], result[-1, -2], result[-1, -1]) == (1, 1, 5)


def resident_bytes():
    gc.collect()
    return psutil.Process().memory_info().rss


def test_a_hundred_thousand_calls_leak_nothing():
    @to_static
    def step(x, rate):
        if x[0] < 0:
            raise ValueError(f"negative: {x[0]}")
        return np.cumsum(x * rate), x.sum()

    def calls(count):
        for k in range(count):
            try:
                step(x if k % 10 else -x, 0.5)
            except ValueError:
                pass

    x = np.ones(64)
    calls(1000)
    references, objects, resident = sys.getrefcount(x), sys.getallocatedblocks(), resident_bytes()
    calls(100_000)
    assert resident_bytes() - resident < 2**21
    assert sys.getallocatedblocks() - objects < 1000
    assert sys.getrefcount(x) == references


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_no_argument_outlives_its_call(backend):
    class Settings:
        rate = 2.0

    compiled = to_static(lambda x, settings: x * settings.rate, backend=backend)
    for _ in range(2):
        arguments = np.ones(3), Settings()
        watched = [weakref.ref(each) for each in (*arguments, compiled(*arguments))]
        del arguments
        gc.collect()
        assert [each() for each in watched] == [None] * 3


def compile_and_drop(number, backend):
    weights = np.full(10_000, float(number))
    compiled = to_static(lambda x: x * weights, backend=backend)
    assert compiled(np.ones(10_000))[0] == number
    return weakref.ref(compiled), weakref.ref(weights)


@pytest.mark.slow
def test_a_thousand_dropped_functions_leak_nothing():
    for number in range(50):
        compile_and_drop(number, "cpu")
    resident = resident_bytes()
    watched = [each for number in range(1000) for each in compile_and_drop(number, "cpu")]
    assert resident_bytes() - resident < 2**23
    assert not any(each() is not None for each in watched)


def loaded_libraries(folder):
    return sum(str(folder) in mapping.path for mapping in psutil.Process().memory_maps())


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")
def test_the_machine_code_of_a_dropped_function_is_unloaded(tmp_path, monkeypatch):
    to_static(lambda x: x + 1)(np.ones(2))
    monkeypatch.setenv("TOSTATIC_CACHE_DIR", str(tmp_path))
    compiled = to_static(lambda x: x - 1)
    compiled(np.ones(2))
    assert loaded_libraries(tmp_path) == 1
    del compiled
    gc.collect()
    assert loaded_libraries(tmp_path) == 0
