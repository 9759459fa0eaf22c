import json

import numpy as np
import pytest

from tostatic import InputSpec, jit
from tostatic.cli import main
from tostatic.cli.timing import Job, in_own_process

SOURCE = """
import os, zlib
import numpy as np
from tostatic import InputSpec, nn, py_func, randn, to_static, to_tensor

def layer(x, scale):
    print("noise")
    return np.tanh(x @ x.T * scale + 1), x[0, 0] if x[0, 0] > 9 else 0

linear, offset = nn.Linear(3, 2), np.random.rand()

def drawn(x):
    return linear(to_tensor(x)) + offset + randn([2])

@to_static(full_graph=False)
def in_part(x):
    return zlib.crc32(x + 1)

def unstable(x):
    return py_func(os.getpid, out=InputSpec([], "int64"))
"""


@pytest.fixture
def bench(tmp_path, monkeypatch, capfd):
    (tmp_path / "bench_subject.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        status = main(["bench", "--seconds", "0", *line.split()])
        return status, *capfd.readouterr()

    return run


def test_a_function_as_json(bench):
    line = "bench_subject.py:layer --spec float32[?,3] --spec 0.5 --only eager --only onnxruntime"
    status, output, errors = bench(f"{line} --json")
    assert status == 0, errors
    report = json.loads(output)
    assert report["agrees_with"] == "eager"
    assert [each["name"] for each in report["results"]] == ["eager", "onnxruntime"]
    for each in report["results"]:
        assert 0 < each["median_seconds"] <= each["p95_seconds"] and each["error"] < 1e-5
        assert each["first_call_seconds"] > 0 < each["calls_per_second"]
        assert each["peak_memory_bytes"] > 2**20


@pytest.mark.slow
def test_a_saved_model_as_a_table(bench):
    jit.save(lambda x, rows: x + rows.size, "model", [InputSpec([None]), InputSpec([2], "int64")])
    np.savez("inputs.npz", np.ones(9, np.float32), np.array([8, 0]))
    status, output, errors = bench("model --inputs inputs.npz")
    assert status == 0, errors
    heading, *lines = output.splitlines()
    assert heading.split()[:4] == ["first", "call", "median", "p95"]
    assert [line.split()[0] for line in lines[:2]] == ["reference", "cpu"]
    assert "All agree with reference" in output and "onnxruntime was not run: no three" in output


@pytest.mark.slow
def test_every_process_draws_the_same_weights(bench):
    status, output, errors = bench("bench_subject.py:drawn --spec float32[4,3] --only reference")
    assert status == 0 and "All agree with eager" in output, errors


@pytest.mark.slow
def test_the_decorators_options_are_kept(bench):
    status, output, errors = bench("bench_subject.py:in_part --spec int8[4] --only reference")
    assert status == 0 and "All agree with eager" in output, errors


def test_without_a_compiler_cpu_is_not_timed(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    measurement, _ = in_own_process(Job("", False, (), 0, None), "cpu", [])
    assert "install gcc or clang" in measurement.skipped


def test_a_disagreement_reports_no_time(bench):
    status, output, errors = bench("bench_subject.py:unstable --spec 1 --only reference")
    assert (status, output) == (1, "") and "reference does not agree" in errors


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("missing.tostatic", 1, "there is no saved model"),
        ("damaged", 1, "not a valid saved model"),
        ("bench_subject.py:layer --spec 1", 2, "one --spec for each argument"),
        ("bench_subject.py:layer --spec 1 --spec 1", 1, "eager raised AttributeError"),
        ("bench_subject.py:layer --spec 1 --inputs damaged", 1, "cannot read damaged"),
        ("bench_subject.py:layer --size -1", 2, "not negative"),
    ],
)
def test_mistakes(bench, tmp_path, line, status, message):
    (tmp_path / "damaged").write_bytes(b"text")
    found, _, errors = bench(line)
    assert found == status and message in errors and "Traceback" not in errors
