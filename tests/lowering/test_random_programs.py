"""Random Programs give the same results, writes and effects however they are run."""

import pytest

from .random_programs import random_program


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_schedules_agree_with_the_reference(first):
    for seed in range(first, first + 20):
        sketch = random_program(seed)
        for optimized in (False, True):
            try:
                sketch.interpreted(optimized)
            except Exception as error:
                error.add_note(f"seed {seed}, {optimized=}\n{sketch.program}")
                raise


@pytest.mark.parametrize("seed", range(1000, 1006))
def test_compiled_schedules_agree_with_the_reference(seed):
    random_program(seed, length=25).compiled()
