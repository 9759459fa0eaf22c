"""The environment of every test, and the `--backend` option."""

import os
from pathlib import Path

from support import backends

# Every stage checks what it produces.
os.environ.setdefault("TOSTATIC_VERIFY", "1")
# The tests leave the user's own cache alone, and a fresh checkout compiles everything anew.
os.environ.setdefault("TOSTATIC_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["reference", "cpu"],
        help="run every case on this back end (default: all on reference, and a sample on cpu)",
    )


def pytest_configure(config):
    backends.chosen = config.getoption("backend")
