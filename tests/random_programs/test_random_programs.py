"""Random programs do compiled what they do plainly.

TOSTATIC_TEST_PROGRAMS sets how many are tried, and TOSTATIC_TEST_SEED which. `survey.py` counts
the verdicts of a long run, and cuts a failing program down to size.
"""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from random_programs.comparison import compare
from random_programs.generator import write_program

COUNT = int(os.environ.get("TOSTATIC_TEST_PROGRAMS", "48"))
SEED = int(os.environ.get("TOSTATIC_TEST_SEED", "0"))


@pytest.mark.parametrize(("backend", "count"), [("reference", COUNT), ("cpu", -(-COUNT // 8))])
def test_random_programs(backend, count, tmp_path):
    kinds = []

    @seed(SEED)
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32 - 1))
    def agrees(number):
        source = write_program(number)
        verdict = compare(source, number, backend, tmp_path)
        kinds.append(verdict.kind)
        if verdict.kind == "wrong":
            raise AssertionError(f"program {number} differs:\n{source}") from verdict.error

    agrees()
    assert kinds.count("refused") <= 1 + len(kinds) // 20
