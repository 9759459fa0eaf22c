"""Random lowered Programs. Their arrays are tiny, so the size thresholds are moved to meet them."""

import pytest
from lowering.random_programs import random_program

from tostatic.kernels import cuda
from tostatic.kernels.cuda import launches, splitting, teams

_SPREAD = [(teams, "SMALL_WORK", -1), (teams, "SHORT", 0), (teams, "_REDUNDANT", 0)]
THRESHOLDS = {
    "one block": [],
    "threads": [(teams, "SMALL_WORK", -1)],
    "warps and columns": _SPREAD,
    "blocks": [*_SPREAD, (teams, "LONGEST_WARP_ROW", 0), (launches, "LONGEST_WARP_ROW", 0)],
    "chunks": [
        *_SPREAD,
        (splitting, "_FEWEST_CHUNKS", 0),
        (splitting, "_ROW_CHUNK", 2),
        (splitting, "_COLUMN_CHUNK", 2),
    ],
}


@pytest.mark.parametrize("seed", range(15))
def test_every_mapping_agrees_with_the_reference(gpu, monkeypatch, seed):
    for threshold in list(THRESHOLDS.values())[seed % len(THRESHOLDS)]:
        monkeypatch.setattr(*threshold)
    sketch = random_program(seed, length=25)
    sketch.agrees(cuda.load(*sketch.lowered()))
