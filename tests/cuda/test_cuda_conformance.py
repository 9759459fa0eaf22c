"""The conformance corpus, with NumPy arguments that are copied in and out."""

import pytest

from conformance.judging import CASES, assert_conforms


@pytest.mark.parametrize("name", CASES)
def test_case(gpu, name):
    assert_conforms(name, "cuda")
