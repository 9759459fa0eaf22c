import pytest


@pytest.fixture(autouse=True)
def verify_every_stage(monkeypatch):
    monkeypatch.setenv("TOSTATIC_VERIFY", "1")
