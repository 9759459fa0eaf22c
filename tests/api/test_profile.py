"""Profiles are tested by their steps, counts and bytes, and never by their times."""

import json
import re
import runpy
import sys
import threading
import traceback
import zlib
from html.parser import HTMLParser

import numpy as np
import pytest

import tostatic
from support.host_device.emulation import emulated_gpu
from support.processes import write_script
from tostatic import InputSpec, nn, to_static
from tostatic.cli import main
from tostatic.kernels.profiling import MOST_EVENTS
from tostatic.kernels.wording import source_line

X = np.linspace(0, 1, 60 * 40).reshape(60, 40)
W = np.linspace(-1, 1, 40 * 40).reshape(40, 40)


def row_at(profile, kind, text):
    (row,) = (
        row
        for row in profile.rows
        if row.kind == kind and any(text in source_line(*line) for line in row.lines)
    )
    return row


def events_of(profile, folder):
    profile.save_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def relax(x, w, log):
    for step in range(12):
        x = x @ w
        print("<b>step</b>", step)
        x = x / 40
    log.append(1)
    return x


RELAX = to_static(relax, input_spec=[InputSpec([None, 40], "float64")])


@pytest.mark.parametrize("rows", [60, 1, 0])
def test_steps_have_their_lines_counts_and_bytes(rows, capsys):
    x, log = X[:rows], []
    profile = RELAX.profile(x, W, log)
    assert capsys.readouterr().out.count("step") == 12 and log == [1]
    np.testing.assert_array_equal(profile.result, RELAX(x, W, []))
    product, kernel = row_at(profile, "matrix product", "x @ w"), row_at(profile, "kernel", "/ 40")
    assert product.calls == kernel.calls == row_at(profile, "host op", "print(").calls == 12
    assert product.bytes == 12 * (2 * x.nbytes + W.nbytes)
    assert (kernel.bytes or 0) == 12 * 2 * x.nbytes
    assert row_at(profile, "scalar code", "for step").calls == 1
    assert [row.seconds for row in profile.rows] == sorted(x.seconds for x in profile.rows)[::-1]


def test_kernels_are_named_as_in_the_explanation():
    kernel = row_at(RELAX.profile(X, W, []), "kernel", "/ 40")
    explained = f"{kernel.description}\n      {source_line(*kernel.lines[0])}"
    assert explained in RELAX.explain(X, W, [])


def test_ordinary_calls_keep_their_runner_and_compiling_is_counted_apart():
    compiled = to_static(relax, input_spec=[InputSpec([None, 40], "float64")])
    tracer = sys.gettrace()
    first = compiled.profile(X, W, [])
    (entry,) = compiled._cache.programs()
    runner = entry.runner
    second = compiled.profile(X, W, log=[])
    assert entry.runner is runner and type(runner) is type(len) and sys.gettrace() is tracer
    assert first.compile_seconds and "Compiling" in str(first)
    assert not second.compile_seconds and "Compiling" not in str(second)
    assert {x[:4] for x in first.rows} == {x[:4] for x in second.rows}
    assert compiled.cache_info().misses == 1


def test_html_escapes_the_source():
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    page = RELAX.profile(X, W, [])._repr_html_()
    parser.feed(page)
    assert "&lt;b&gt;step" in page and "<b>step" not in page and {"table", "pre"} <= tags


def test_the_trace_nests_each_run_in_its_program(tmp_path):
    events = events_of(RELAX.profile(X, W, []), tmp_path)
    (program,) = (event for event in events if event["name"] == "Program")
    products = [event for event in events if event["cat"] == "matrix product"]
    assert len(products) == 12 and "x @ w" in products[0]["args"]["source"]
    assert all(0 <= x["ts"] - program["ts"] <= program["dur"] - x["dur"] for x in products)


def long_loop(x, turns):
    total = 0.0
    for turn in range(turns[0]):
        x[turn % 7] = total % 1
        total += x.sum()
    for item in range(turns[0]):
        total = total * 0.5 + item
    return total


@pytest.mark.slow
def test_a_long_loop_is_counted_whole_and_traced_in_part(tmp_path):
    turns = MOST_EVENTS + 5000
    profile = to_static(long_loop).profile(np.ones(2000), np.array([turns]))
    assert row_at(profile, "kernel", "x.sum()").calls == turns
    assert row_at(profile, "loop", "for item").calls == 1
    assert len(profile._events) == MOST_EVENTS


def two_scans(x, sizes):
    total = 0.0
    for step in range(sizes[0]):
        for first in range(sizes[1]):
            total = total * 0.5 + x[first]
        for second in range(sizes[1] * step):
            total = total * 0.25 + x[second % 7]
    return total


def test_inner_loops_have_rows_only_while_they_are_long():
    compiled, x = to_static(two_scans), X.ravel()
    profile = compiled.profile(x, np.array([5, 2000]))
    assert profile.result == two_scans(x, [5, 2000])
    calls = {source_line(*x.lines[0]).split()[2]: x.calls for x in profile.rows if x.kind == "loop"}
    assert calls == {"step": 1, "first": 5, "second": 4}
    assert row_at(compiled.profile(x, np.array([5, 2])), "loop", "for second").calls == 1


def heat(u, steps):
    for _ in range(steps):
        v = u.copy()
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u = v
    return u


@pytest.mark.slow
def test_deferred_kernels_share_the_time_of_their_batch(tmp_path):
    u = np.random.default_rng(0).random((700, 700))
    profile = to_static(heat).profile(u, 20)
    np.testing.assert_array_equal(profile.result, heat(u, 20))
    (stencil,) = (row for row in profile.rows if "[698, 698]" in row.description)
    assert stencil.calls == 20 and stencil.seconds
    assert stencil.bytes == pytest.approx(20 * 2 * u.nbytes, rel=0.01)
    assert "batch" in {event["cat"] for event in events_of(profile, tmp_path)}
    assert "batch" not in {row.kind for row in profile.rows}


def two_layers(x, a, b):
    hidden = np.maximum(x @ a, 0)
    return np.tanh(hidden @ b)


@pytest.mark.slow
def test_steps_on_threads_are_counted_and_timed(tmp_path):
    x, a, b = (np.random.default_rng(0).random(s) for s in [(4000, 256), (256, 256), (256, 64)])
    profile = to_static(two_layers).profile(x, a, b)
    np.testing.assert_allclose(profile.result, two_layers(x, a, b))
    assert any("among threads" in event["name"] for event in events_of(profile, tmp_path))
    kernel = row_at(profile, "kernel", "np.tanh")
    assert kernel.bytes == 2 * profile.result.nbytes and kernel.seconds
    assert kernel.calls == row_at(profile, "matrix product", "hidden @ b").calls > 1


def halves(x, depth):
    if depth == 0:
        return x
    return np.sqrt(halves(x + 1, depth - 1)) * halves(x, depth - 1)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def recursions(x, depths):
    return halves(x, depths[0]) + fibonacci(depths[1])


def test_functions_are_timed_inside_unless_they_are_brief():
    depths = np.array([3, 12])
    profile = to_static(recursions).profile(X, depths)
    np.testing.assert_array_equal(profile.result, recursions(X, depths))
    (inside,) = (row for row in profile.rows if "scalar code of function" in row.description)
    (whole,) = (row for row in profile.rows if "timed as a whole" in row.description)
    assert (inside.calls, whole.calls) == (15, 1)
    assert any("halves(x + 1" in source_line(*line) for line in inside.lines)
    assert any("fibonacci(n - 1)" in source_line(*line) for line in whole.lines)


def checksum(y):
    return zlib.crc32(
        y.tobytes(),
    )


def partly(x, log):
    for _ in range(3):
        for _ in range(20):
            x = x * 0.5 + x.mean()
        log.append(checksum(x))
    return x


@pytest.mark.filterwarnings("ignore:.*compiled in part")
def test_python_statements_and_regions_have_rows():
    compiled, x, log, tracer = (
        to_static(partly, full_graph=False),
        np.ones(50_000),
        [],
        sys.gettrace(),
    )
    for calls in (1, 2):
        profile = compiled.profile(x, log)
        assert len(log) == 3 * calls and sys.gettrace() is tracer
        assert row_at(profile, "Python", "zlib.crc32").calls == 3
        assert row_at(profile, "Python", "log.append").calls == 3
    assert row_at(profile, "region", "range(20)").calls == 3
    assert max(row.calls for row in profile.rows if row.kind == "kernel") == 60
    assert not any(
        "x.mean" in source_line(*x.lines[0]) for x in profile.rows if x.kind == "Python" and x.lines
    )
    np.testing.assert_allclose(profile.result, partly(x, []))


class Scaler:
    factor = 3.0

    @to_static(backend="reference")
    def apply(self, x):
        return x * self.factor


def test_methods_and_layers_can_be_profiled():
    profile = Scaler().apply.profile(X)
    np.testing.assert_array_equal(profile.result, X * 3)
    assert "`reference` back end" in str(profile) and "Scaler.apply ran in" in str(profile)
    layer, x = nn.Linear(40, 30), tostatic.to_tensor(X.astype("float32"))
    profile = to_static(layer, backend="reference").profile(x)
    profile.result.sum().backward()
    np.testing.assert_array_equal(layer.bias.grad, np.full(30, 60))


@pytest.mark.slow
def test_repeated_layers_fold_into_a_short_table():
    model = nn.Sequential(*(x for _ in range(3) for x in (nn.Linear(40, 40), nn.Tanh())))
    profile = to_static(model).profile(tostatic.to_tensor(X.astype("float32")))
    assert [row.calls for row in profile.rows if row.kind == "matrix product"] == [3]


def test_an_objects_own_attribute_of_that_name_is_still_forwarded():
    layer = nn.Tanh()
    compiled = to_static(layer)
    compiled.profile = "fast"
    assert compiled.profile == layer.profile == "fast"


def pick(x, position):
    return x[position[0]]


def test_an_error_is_the_calls_own_and_ends_the_profile():
    compiled = to_static(pick, backend="reference")
    with pytest.raises(IndexError) as caught:
        compiled.profile(X, np.array([99]))
    names = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert names[1:] == ["pick"]
    np.testing.assert_array_equal(compiled.profile(X, np.array([1])).result, X[1])


def test_other_threads_and_host_ops_are_not_profiled():
    other, found = to_static(pick, backend="reference"), []

    def meanwhile(x):
        thread = threading.Thread(target=lambda: found.append(other(x, np.array([2]))))
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="only one can be at a time"):
            other.profile(x, np.array([2]))
        return other(x, np.array([1]))

    def outer(x):
        return tostatic.py_func(meanwhile, x, out=InputSpec([40], "float64"))

    profile = to_static(outer, backend="reference").profile(X)
    np.testing.assert_array_equal([profile.result, *found], X[1:3])
    assert [row.calls for row in profile.rows if row.kind == "Program"] == [1]


@pytest.mark.slow
@pytest.mark.parametrize("graphs", ["0", "1"])
def test_launches_are_timed_with_device_events(graphs, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("TOSTATIC_CUDA_GRAPHS", graphs)
    monkeypatch.setattr("tostatic.kernels.cuda.plan.timers._MOST_PENDING", 8)
    with emulated_gpu() as gpu:
        compiled = to_static(relax, input_spec=[InputSpec([None, 40], "float64")])
        x, w = gpu.cupy.asarray(X), gpu.cupy.asarray(W)
        expected = compiled(x, w, []).get()
        gpu.reset_counts()
        profile = compiled.profile(x, w, [])
        assert sum(row.calls for row in profile.rows if row.kind == "kernel") == gpu.launches
        np.testing.assert_array_equal(profile.result.get(), expected)
    assert row_at(profile, "matrix product", "x @ w").calls == 12
    assert row_at(profile, "host op", "print(").calls == 12
    assert row_at(profile, "kernel", "/ 40").bytes == 12 * 2 * X.nbytes
    assert sum(event["cat"] == "matrix product" for event in events_of(profile, tmp_path)) == 12


def test_a_small_call_on_the_device():
    with emulated_gpu() as gpu:
        profile = to_static(lambda x: x * 2 + 1).profile(gpu.cupy.asarray(X))
        np.testing.assert_array_equal(profile.result.get(), X * 2 + 1)
    assert row_at(profile, "kernel", "x * 2")[3::2] == (1, 2 * X.nbytes)


@pytest.mark.slow
def test_a_sort_within_a_kernel_has_only_real_source_lines():
    with emulated_gpu() as gpu:
        places, weights = map(gpu.cupy.asarray, (np.arange(50_000) % 9000, np.ones(50_000)))
        profile = to_static(lambda i, w: np.bincount(i, w)).profile(places, weights)
    assert [file for file, _ in row_at(profile, "sort", "np.bincount").lines] == [__file__]


SCRIPT = """
    def scale(x, factor):
        print("called")
        return x * factor

    def pick(x):
        return x[x.argmax() + 999]
"""


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "_target", raising=False)
    file, trace = write_script(tmp_path, SCRIPT, "profile.py"), tmp_path / "trace.json"

    def command(name, *options):
        status = main(["profile", f"{file}:{name}", "--spec", "float64[?=128]", *map(str, options)])
        return status, *capsys.readouterr()

    status, out, err = command("scale", "--spec", "2.5", "--trace", trace)
    assert (status, err) == (0, "called\n")
    assert re.search(r" 1 +2.0 KiB .* kernel 1: over \[128\]\n +profile.py:\d+  return x \*", out)
    assert "host op: print" in {x["name"] for x in json.loads(trace.read_text())["traceEvents"]}
    assert command("scale", "--spec", "2.5", "--warmup", 2)[::2] == (0, "called\n" * 3)
    status, _, err = command("scale", "--spec", f"float64[{2**40},{2**40}]")
    assert status == 1 and "cannot make an array" in err
    status, _, err = command("scale")
    assert status == 2 and "give one --spec for each argument" in err
    status, out, err = command("scale", "--spec", "2.5", "--trace", tmp_path / "none" / "t.json")
    assert status == 1 and "cannot write the trace" in err and "kernel 1" in out
    status, _, err = command("pick", "--backend", "reference")
    assert status == 1 and "raises IndexError" in err and "x.argmax()" in err


def test_the_bytes_of_a_sort_are_those_of_the_part_that_is_sorted():
    profile = to_static(lambda x: np.sort(x[:100]), backend="cpu").profile(np.ones(5000))
    assert row_at(profile, "sort", "np.sort").bytes == 2 * 100 * 8


def test_an_explanation_of_a_call_on_the_device_lists_the_devices_kernels():
    def centred(x, w):
        hidden = np.tanh(x @ w)
        return hidden - hidden.mean()

    with emulated_gpu() as gpu:
        text = to_static(centred).explain(*map(gpu.cupy.asarray, (np.ones((2000, 40)), W)))
    assert "kernel 2: over [2000, 40]\n" in text and "among threads" not in text


def test_the_command_reports_a_function_that_exits(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    file = write_script(tmp_path, "def leave(x):\n    raise SystemExit(0)\n", "leaving.py")
    assert main(["profile", f"{file}:leave", "--spec", "1", "--backend", "reference"]) == 1
    assert "leave raises SystemExit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "newline", "indent"),
    [("utf-8-sig", "\r\n", "    "), ("latin-1", "\n", "\t"), ("utf-8", "\r", "  ")],
)
def test_source_lines_do_not_depend_on_how_the_file_is_saved(encoding, newline, indent, tmp_path):
    coding = "# coding: latin-1" if encoding == "latin-1" else "# UTF-8"
    line = "carré = données * 2  # doublé"
    source = newline.join([coding, "def f(données):", indent + line, indent + "return carré", ""])
    (path := tmp_path / "modèle.py").write_bytes(source.encode(encoding))
    compiled = to_static(runpy.run_path(str(path))["f"], backend="cpu")
    for report in (compiled.profile(X), compiled.explain(X)):
        assert f"modèle.py:3  {line}\n" in f"{report}\n" and line in report._repr_html_()
    assert re.search(r"carré: .*\(données, .*# modèle.py:3", str(compiled.get_program(X)))
