"""Library idioms that set up their state on first use."""

import math
import threading

import numpy as np

from support.agreement import compiled

X = np.arange(3.0)
settings = threading.local()
lazy_math = lazy_root = None


def scaled_by_setting(x):
    if not hasattr(settings, "scale"):
        settings.scale = 2.0
    return x * settings.scale


def test_each_thread_sets_its_own_attribute():
    static, seen = compiled(scaled_by_setting), []

    def call():
        seen.append((static(X).tolist(), settings.scale))

    settings.scale = 5.0
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    call()
    assert seen == [([0, 2, 4], 2.0), ([0, 5, 10], 5.0)]


def scaled_by_imports(x):
    global lazy_math, lazy_root
    if lazy_math is None:
        import math as lazy_math
        from math import sqrt as lazy_root
    return x * lazy_math.floor(2.5) * lazy_root(4)


def test_an_import_binds_a_global(monkeypatch):
    monkeypatch.setitem(globals(), "lazy_math", None)
    monkeypatch.setitem(globals(), "lazy_root", None)
    static = compiled(scaled_by_imports)
    assert static(X).tolist() == static(X).tolist() == [0, 4, 8]
    assert lazy_math is math and lazy_root is math.sqrt
