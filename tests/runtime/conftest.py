"""Fixtures for Programs that are built by hand."""

import pytest

from tostatic import static


class Session:
    """A pair of Programs that are current, and a Scope of their own."""

    def __init__(self, backend):
        self.main, self.startup, self.scope = static.Program(), static.Program(), static.Scope()
        self.block = self.main.global_block()
        self.executor = static.Executor(backend=backend)

    def start(self):
        self.executor.run(self.startup, scope=self.scope)

    def run(self, feed, *fetches, program=None, **options):
        return self.executor.run(program or self.main, feed, fetches, self.scope, **options)


def _session(backend):
    session = Session(backend)
    with static.program_guard(session.main, session.startup):
        yield session


@pytest.fixture
def session():
    yield from _session("reference")


@pytest.fixture
def native_session():
    yield from _session("cpu")


@pytest.fixture(params=["reference", "cpu"])
def each_session(request):
    yield from _session(request.param)


@pytest.fixture
def compilations(monkeypatch):
    """The back end of each Program that an Executor compiles."""
    from tostatic.runtime.static import executor

    seen, compile_program = [], executor.compile_program

    def counted(program, backend):
        seen.append(backend)
        return compile_program(program, backend)

    monkeypatch.setattr(executor, "compile_program", counted)
    return seen
