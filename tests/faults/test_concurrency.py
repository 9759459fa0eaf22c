"""Compiled functions under threads, re-entry, `fork` and signals."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.processes import environment, output_of, write_script
from tostatic import InputSpec, py_func, to_static


def settle(x, limit):
    while x.sum() > limit:
        x = x / 2
    return x


def test_many_threads_share_the_first_call():
    compiled, start = to_static(settle), threading.Barrier(8)

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 99, 200_000).astype(float)
        start.wait()
        return all(np.array_equal(compiled(x, 9e4), settle(x, 9e4)) for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert compiled.cache_info().misses == 1


def test_threads_trace_different_functions_and_shapes_at_once():
    shared, start = to_static(settle, backend="reference"), threading.Barrier(8)

    def work(size):
        own = to_static(lambda x: settle(x, 1.0) * size, backend="reference")
        x = np.arange(size + 2.0)
        start.wait()
        return np.array_equal(own(x), shared(x, 1.0) * size)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_host_op_calls_the_function_that_is_running_it(backend):
    @to_static(backend=backend)
    def count_down(x):
        doubled = x * 2
        if x[0] > 0:
            doubled += py_func(again, x - 1, out=InputSpec([2], "float64"))
        return doubled

    def again(x):
        return count_down(x)

    assert count_down(np.array([3.0, 4.0])).tolist() == [12, 20]
    assert count_down.cache_info().misses == 1


def test_fork_after_threads_have_run_and_while_one_compiles(tmp_path):
    script = """
        import os, signal, threading, time
        import numpy as np, tostatic

        @tostatic.to_static
        def total(x):
            return np.sqrt(x).sum()

        x = np.ones(2_000_000)
        assert total(x) == x.size
        thread = threading.Thread(target=total, args=[x.astype("float32")])
        thread.start()
        time.sleep(0.05)
        if os.fork() == 0:
            signal.alarm(60)  # a deadlocked child must not outlive the test
            os._exit(int(total(x) != x.size or total(x.astype("int32")) != x.size))
        print(os.wait()[1])
        thread.join()
    """
    assert output_of(tmp_path, script, TOSTATIC_NUM_THREADS=2, TOSTATIC_CACHE_DIR=tmp_path) == "0\n"


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.slow
def test_a_pool_of_processes_races_to_fill_the_cache(method, tmp_path):
    script = f"""
        import multiprocessing
        import numpy as np, tostatic

        @tostatic.to_static
        def norm(x):
            return np.sqrt((x * x).sum())

        def compilations(_):
            return norm.cache_info().misses

        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(3) as pool:
                print(*pool.map(norm, [np.full(4, float(k)) for k in range(6)], 1))
                print(max(pool.map(compilations, range(6), 1)))
    """
    printed = output_of(tmp_path, script, TOSTATIC_CACHE_DIR=tmp_path / "cache")
    assert printed == "0.0 2.0 4.0 6.0 8.0 10.0\n1\n"


INTERRUPTED = """
    import signal, numpy as np, tostatic

    # A shell's background job, which the tests may be, starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    @tostatic.to_static
    def spin(x):
        print("running", flush=True)
        while x[0] > 0:
            x = x + 1
        return x

    try:
        spin(np.ones(3))
    except KeyboardInterrupt:
        print(spin(-np.ones(3)))
"""


def test_ctrl_c_ends_an_endless_loop_and_the_function_works_afterwards(tmp_path):
    command = [sys.executable, write_script(tmp_path, INTERRUPTED)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0] == "running\n[-1. -1. -1.]\n"
        finally:
            child.kill()


def test_ctrl_c_during_compilation_leaves_nothing_half_built(tmp_path):
    # The first compiler that starts interrupts the whole process group, as a terminal would.
    compiler = write_script(
        tmp_path,
        f"""
        #!/bin/sh
        if mkdir "{tmp_path}/once" 2>/dev/null; then kill -INT 0; sleep 60; fi
        exec cc "$@"
        """,
        "interrupting-cc",
    )
    compiler.chmod(0o755)
    finished = subprocess.run(
        [sys.executable, write_script(tmp_path, INTERRUPTED)],
        env=environment(CC=compiler, TOSTATIC_CACHE_DIR=tmp_path / "cache"),
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (finished.stdout, finished.stderr) == ("running\n[-1. -1. -1.]\n", "")
    assert not list((tmp_path / "cache").glob("*/building-*"))
