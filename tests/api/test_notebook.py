"""What a notebook shows, and functions that are defined under its magics."""

import shutil
import sys
import textwrap
from html.parser import HTMLParser

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tostatic import to_static

X = np.ones((3, 4))
MARKUP = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def marked_up(x, label):
    return x * len(label) if x.sum() < 3 else x + len("<b>&amp;")


def with_markup_in_its_file_name():
    function = type(marked_up)(marked_up.__code__, globals())
    program = to_static(function).get_program(X, MARKUP)
    for op in program._ir.global_block().walk():
        op.location = op.location._replace(file='<img src="x">&lt;.py')
    return program


def test_an_explanation_has_sections_and_no_markup_of_the_users():
    page = Page(to_static(marked_up).explain(X, MARKUP)._repr_html_())
    assert "details" in page.tags and page.tags.isdisjoint({"script"})
    assert MARKUP in page.text and 'len("<b>&amp;")' in page.text


def test_a_program_is_shown_as_its_text():
    program = with_markup_in_its_file_name()
    page = Page(program._repr_html_())
    assert page.text == str(program) and "img" not in page.tags


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_drawing_is_a_picture():
    page = Page(with_markup_in_its_file_name().draw()._repr_html_())
    assert "svg" in page.tags and "img" not in page.tags
    assert '<img src="x">&lt;.py' in page.text and "kernel 1" in page.text


def test_without_graphviz_a_drawing_says_so(monkeypatch):
    drawing = to_static(marked_up).get_program(X, "").draw()
    monkeypatch.setenv("PATH", "")
    assert drawing.startswith("digraph") and "Install Graphviz" in drawing._repr_html_()


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("import numpy as np, tostatic").raise_error()
    return shell


@pytest.mark.parametrize("magic", ["%%time", "%%capture\n%%time", "%%prun -q"])
def test_a_function_that_is_defined_under_a_magic(magic, shell):
    functions = {}
    for limit in (1, 3):
        body = f"""
            %xmode Plain
            @tostatic.to_static(backend="reference")
            def halve(x):
                while x.max() > {limit}:
                    x = x / 2
                return x
            first = halve(np.array([8.0]))
        """
        shell.run_cell(magic + textwrap.dedent(body)).raise_error()
        functions[limit] = halve = shell.user_ns["halve"]
        assert shell.user_ns["first"] == halve(np.array([16.0])) == {1: 1, 3: 2}[limit]
        assert halve.cache_info().misses == 1
    for limit, halve in functions.items():
        assert f"while x.max() > {limit}:" in halve.explain(np.ones(500))


def test_a_refusal_under_a_magic_shows_its_line(shell):
    body = """
        import zlib
        def checksum(x):
            return zlib.crc32(x * 2)
    """
    shell.run_cell("%%time" + textwrap.dedent(body)).raise_error()
    with pytest.warns(RuntimeWarning, match=r"line 3, in checksum\n +return zlib.crc32"):
        (partly := to_static(shell.user_ns["checksum"], full_graph=False))(X)
    assert "3 Python   | return zlib.crc32(x * 2)" in partly.explain()
