"""The API page lists every public name with its arguments, so it is what pins them."""

import importlib
import pkgutil
import runpy
from pathlib import Path

import pytest

import tostatic

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_api.py"))
INTERNAL_PACKAGES = {"cli", "kernels", "runtime", "translator"}


def test_the_code_has_what_the_page_lists_and_no_more():
    message = (
        "a name or an argument on the page is kept for good; "
        "after adding one, run `python docs/generate_api.py`"
    )
    assert GENERATOR["PAGE"].read_text("utf-8") == GENERATOR["render"](), message


def test_every_module_is_listed_or_plainly_internal():
    found = {module.name for module in pkgutil.iter_modules(tostatic.__path__)}
    public = {f"tostatic.{name}" for name in found - INTERNAL_PACKAGES if name[0] != "_"}
    assert public == {name for name in GENERATOR["MODULES"] if name.count(".") == 1}


@pytest.mark.parametrize("name", GENERATOR["MODULES"])
def test_a_star_import_gives_the_public_names(name):
    namespace = {}
    exec(f"from {name} import *", namespace)
    del namespace["__builtins__"]
    assert sorted(namespace) == sorted(importlib.import_module(name).__all__)


def test_a_public_module_shows_no_internal_function_or_class():
    modules = [*map(importlib.import_module, GENERATOR["MODULES"])]
    public = {id(getattr(module, name)) for module in modules for name in module.__all__}
    shown = [
        f"{module.__name__}.{name}"
        for module in modules
        for name, value in vars(module).items()
        if name[0] != "_" and id(value) not in public
        if getattr(value, "__module__", "").startswith("tostatic")
    ]
    assert shown == []


def test_a_refusal_shows_only_its_listed_attributes():
    shown = {name for name in vars(tostatic.TranslationError("cause")) if name[0] != "_"}
    assert shown == {"cause", "fix", "location"}


def test_no_grad_shows_no_attribute():
    assert [name for name in dir(tostatic.no_grad()) if name[0] != "_"] == []
