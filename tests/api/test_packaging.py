"""The package as users get it, run from outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.processes import environment, run_python, write_script

ROOT = Path(__file__).parents[2]
LAYERS = ("translator", "runtime", "kernels")


def run(*command, cwd=None, **variables):
    finished = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**{"PYTHONPATH": None, **variables}),
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools leaves stale files in the folder that it builds."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("tostatic", *LAYERS):
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=copy)
    return next((copy / "dist").glob("*.whl"))


def test_the_wheel_holds_every_file_and_runs_the_demo(wheel, tmp_path):
    wanted = {
        str(Path("tostatic" if folder in LAYERS else "", path.relative_to(ROOT)))
        for folder in ("tostatic", *LAYERS)
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == wanted
        archive.extractall(tmp_path / "site")
    script = write_script(tmp_path, (ROOT / "examples/poisson_solver.py").read_text())
    script.write_text(script.read_text() + "print(tostatic.__file__)\n")
    printed = run_python(script, cwd=tmp_path, PYTHONPATH=tmp_path / "site").stdout
    assert "agrees with NumPy" in printed and str(tmp_path / "site") in printed


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_new_environment_runs_the_demo(origin, wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    run(programs / "pip", "install", wheel if origin == "wheel" else f"git+{ROOT.as_uri()}")
    shutil.copy(ROOT / "examples/poisson_solver.py", tmp_path)
    assert "agrees with NumPy" in run(programs / "python", "poisson_solver.py", cwd=tmp_path)
    assert "def solve" in run(programs / "tostatic", "dump", "poisson_solver.py", cwd=tmp_path)
    assert "a test function ran" in run(programs / "tostatic", "doctor", cwd=tmp_path)
