import os
import shutil
import subprocess
import sys

import pytest

import tostatic
from support.processes import environment, run_python, write_script
from tostatic.cli import main

SOURCE = """
    import types, zlib
    import numpy as np
    from tostatic import InputSpec, to_static
    from command_sibling import shift

    print("loading")

    @to_static
    def softmax(x, scale):
        while x.max() > 1:
            x = x / 2
        e = np.exp(shift(x) * scale)
        return e / e.sum(axis=-1, keepdims=True)

    class Model:
        def __init__(self):
            self.weights = np.ones((3, 2), "float32")

        @to_static(input_spec=[InputSpec([None, 3])])
        def forward(self, x):
            return x @ self.weights

    def checksum(x):
        return zlib.crc32(x)

    unlisted = types.SimpleNamespace(in_part=to_static(checksum, full_graph=False))

    def mismatched(x):
        return x @ x
"""
SPECS = ["--spec", "float32[?,64]", "--spec", "-1e-3"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    folder = tmp_path / "a folder"
    folder.mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path])
    write_script(folder, "def shift(x):\n    return x - x.max(-1)[:, None]", "command_sibling.py")
    yield write_script(folder, SOURCE, "command_model.py")
    for name in ("command_sibling", "command_model"):
        sys.modules.pop(name, None)


@pytest.fixture
def command(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_a_bare_file_dumps_every_decorated_function(command, file):
    status, out, _ = command("dump", file)
    assert status == 0
    assert "# softmax" in out and "# Model.forward" in out
    assert "checksum" not in out and "loading" not in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("program", "while("),
        ("optimized", "exp("),
        ("schedule", "kernel("),
        ("c", "#include"),
        ("cuda", "__global__"),
        ("dot", 'label="kernel 1"'),
    ],
)
def test_each_stage(command, file, stage, sign):
    status, out, _ = command("dump", f"{file}:softmax", "--stage", stage, *SPECS)
    assert status == 0 and sign in out


def test_the_schedule_has_been_through_the_passes_of_its_back_end(command, file):
    words = "dump", f"{file}:softmax", "--stage", "schedule", *SPECS
    _, for_cpu, _ = command(*words)
    status, for_gpu, _ = command(*words, "--backend", "cuda")
    assert command(*words, "--backend", "cpu")[1] == for_cpu
    assert "in parallel" in for_cpu
    assert status == 0 and "reduce" in for_gpu and "kernel(" not in for_gpu


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_the_blocks_and_kernels(command, file):
    _, text, _ = command("dump", f"{file}:softmax", "--stage", "dot", *SPECS)
    drawn = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, text=True, check=True)
    assert not drawn.stderr
    assert "loop body" in drawn.stdout and "kernel 1" in drawn.stdout


def test_a_method_takes_its_specs_from_the_decorator(command, file):
    status, out, _ = command("dump", f"{file}:Model.forward", "--stage", "program")
    assert status == 0 and "matmul" in out


def test_explain_names_the_lines_of_both_files(command, file):
    status, out, _ = command("explain", f"{file}:softmax", *SPECS)
    assert status == 0
    assert "command_model.py:12  e = np.exp(shift(x) * scale)" in out
    assert "command_sibling.py:2" in out


@pytest.mark.parametrize(
    ("target", "options", "status", "message"),
    [
        ("{}x.py", [], 1, "there is no file"),
        ("{}:absent", [], 1, "has no absent"),
        ("{}:Model", [], 1, "not a function"),
        ("no_such_module:f", [], 1, "cannot load no_such_module"),
        ("{}:softmax", ["--stage", "c"], 2, "one --spec for each argument"),
        ("{}:softmax", ["--stage", "c", "--spec", "float[x]"], 2, "cannot read the spec"),
        ("{}:softmax", ["--backend", "cuda"], 2, "give --stage schedule too"),
        ("{}:softmax", ["--stage", "asm"], 2, "invalid choice"),
        ("{}:checksum", ["--stage", "c", "--spec", "float32[2]"], 1, "zlib.crc32(x)"),
        (
            "{}:unlisted.in_part",
            ["--stage", "c", "--spec", "float32[2]"],
            1,
            "run `tostatic profile`",
        ),
        ("{}:mismatched", ["--stage", "c", "--spec", "float32[2,3]"], 1, "raises ValueError"),
    ],
)
def test_mistakes(command, file, target, options, status, message):
    got, out, errors = command("dump", target.format(file), *options)
    assert (got, out) == (status, "")
    assert message in errors and "Traceback" not in errors


def test_version_and_help(command):
    assert run_python("-m", "tostatic", "--version").stdout == f"tostatic {tostatic.__version__}\n"
    for words in ([], ["dump"], ["explain"], ["profile"], ["bench"], ["doctor"]):
        status, out, _ = command(*words, "--help")
        assert status == 0 and "examples:" in out
    assert command()[0] == 2


def test_a_terminal_gets_colour(file):
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "tostatic", "dump", f"{file}:checksum"]
    subprocess.run(
        arguments, stdout=theirs, env=environment(TERM="xterm", NO_COLOR=None), check=True
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"\x1b[" in terminal.read(4096)


def test_doctor_reports_each_part(command):
    status, out, _ = command("doctor")
    report = dict(line.split(":", 1) for line in out.splitlines())
    assert status == 0 and {"CuPy", "GPU", "engines"} < set(report)
    assert "a test function ran" in report["compiler"]
    assert not [part for part in ("BLAS", "threads", "cache") if "unavailable" in report[part]]


def test_doctor_says_how_to_get_a_compiler(command, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "install gcc or clang" in command("doctor")[1]
