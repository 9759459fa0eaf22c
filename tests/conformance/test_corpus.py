import pytest

from conformance.judging import CASES, assert_conforms


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    assert_conforms(name, backend)
