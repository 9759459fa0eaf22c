"""The disk cache, and finding the compiler."""

import errno
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.schedules import sum_of_squares
from tostatic.kernels import cache
from tostatic.kernels.cache import cached_file
from tostatic.kernels.cpu import NoCompilerError
from tostatic.kernels.cpu.compiler import compile_library


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TOSTATIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Build:
    calls = 0

    def __call__(self, path):
        self.calls += 1
        path.write_bytes(b"x" * 1000)
        path.with_name("litter").touch()


def test_a_system_without_user_ids_gets_a_temporary_folder(folder, monkeypatch):
    monkeypatch.delattr(os, "geteuid")
    path = cached_file(["windows"], ".bin", Build())
    assert path.read_bytes() == b"x" * 1000 and folder not in path.parents


def test_an_entry_is_built_once_for_each_key_in_a_private_folder(folder):
    build = Build()
    paths = [cached_file(key, ".bin", build) for key in (["a", "b"], ["ab"], ["a", "b"])]
    assert build.calls == 2 and paths[0] == paths[2] != paths[1]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert set(folder.glob("*/*")) == set(paths)


@pytest.mark.parametrize("damaged", [b"", b"x" * 999, b"x" * 999 + b"y"])
def test_a_damaged_entry_is_rebuilt(damaged):
    cached_file(["key"], ".bin", Build()).write_bytes(damaged)
    assert cached_file(["key"], ".bin", Build()).read_bytes() == b"x" * 1000


def test_a_failed_build_leaves_nothing(folder):
    def fail(path):
        path.write_text("half")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        cached_file(["key"], ".bin", fail)
    assert not list(folder.glob("*/*"))


def test_racing_builds_all_get_a_whole_file():
    barrier = threading.Barrier(4)

    def build(path):
        barrier.wait(10)
        path.write_text(str(threading.get_ident() % 3) * 100_000)

    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: cached_file(["key"], ".bin", build), range(4)))
    assert [len(path.read_text()) for path in paths] == [100_000] * 4


@pytest.mark.parametrize("fault", ["a file", "open to all"])
def test_an_unusable_folder_gives_way_to_a_temporary_one(folder, fault):
    if fault == "a file":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    build = Build()
    paths = [cached_file([fault], ".bin", build) for _ in range(2)]
    assert build.calls == 1 and paths[0].exists() and folder not in paths[0].parents


def test_a_folder_that_is_deleted_during_a_build(folder):
    def build(path):
        shutil.rmtree(folder, ignore_errors=True)
        path.write_text("whole")

    assert cached_file(["deleted"], ".bin", build).read_text() == "whole"


def test_a_folder_that_is_deleted_between_building_and_loading(folder, monkeypatch):
    evict = cache._evict

    def delete_once(shard):
        monkeypatch.setattr(cache, "_evict", evict)
        shutil.rmtree(shard)

    monkeypatch.setattr(cache, "_evict", delete_once)
    assert sum_of_squares().compile()(2, np.array([3, 4], "f4")) == (25,)


def test_a_disk_that_fills_during_a_build(folder, monkeypatch):
    def build(path):
        if folder in path.parents:
            raise RuntimeError("the compiler could not write")
        path.write_text("whole")

    def no_room(**options):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    assert cached_file(["full"], ".bin", build).read_text() == "whole"


def test_the_least_recently_used_entries_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAXIMUM_BYTES", 32_000)
    for number in range(150):
        favourite = cached_file(["favourite"], ".bin", build := Build())
        assert build.calls == (number == 0)
        os.utime(cached_file([str(number)], ".bin", Build()), (number, number))
    assert favourite.exists()
    assert sum(path.stat().st_size for path in folder.glob("*/*")) <= 32_000


def test_a_warm_cache_starts_no_process(monkeypatch):
    sum_of_squares().compile()
    monkeypatch.delattr(subprocess, "Popen")
    assert sum_of_squares().compile()(2, np.array([3, 4], "f4")) == (25,)


@pytest.mark.parametrize(
    ("variable", "value"), [("CC", "no-such-compiler"), ("CC", "false"), ("PATH", "")]
)
def test_a_missing_or_broken_compiler(variable, value, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(NoCompilerError, match="install gcc or clang"):
        sum_of_squares().compile()


def test_rejected_code_is_not_blamed_on_the_compiler():
    with pytest.raises(RuntimeError, match="rejected") as caught:
        compile_library("not C", [])
    assert not isinstance(caught.value, NoCompilerError)
