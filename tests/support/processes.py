"""Runs Python in a process of its own, as a user would: without the tests' verifiers."""

import os
import subprocess
import sys
import textwrap


def environment(**changes):
    variables = {**os.environ, "TOSTATIC_VERIFY": None, **changes}
    return {name: str(value) for name, value in variables.items() if value is not None}


def run_python(*arguments, cwd=None, timeout=300, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def write_script(folder, source, name="script.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def output_of(folder, source, **variables):
    """What a script prints. It has to succeed."""
    finished = run_python(write_script(folder, source), cwd=folder, **variables)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
