"""The rules of docs/architecture.md that no other test or import contract holds."""

import ast
import doctest
import importlib
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from deepvct import engine
from deepvct.engine import registry

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    ".".join(("deepvct", *path.relative_to(ROOT).with_suffix("").parts)): path
    for folder in ("app", "engine")
    for path in sorted((ROOT / folder).rglob("*.py"))
}
GENERAL = ("app", "engine.trial", "engine.runner", "engine.results", "engine.report")
MAY_NAME = ("engine.results.migration", "app.files.acr")
# Words that are also a kind, where they stand for a column, a folder, a template or a command.
HOMONYMS = {
    "threshold": (
        "app.files.tools",
        "app.review.page",
        "app.viewers.plots",
        "engine.report.figures",
        "engine.runner.evaluate",
    ),
    "predictions": ("engine.results.store",),
    "density": ("app.document", "app.start.screen"),
    "acr": ("app.files.actions", "app.files.tools", "app.window"),
}


def imports_of(module):
    """Those inside functions, and those for type checking, count too."""
    names = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return names & SOURCES.keys()


def test_no_files_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter({module: imports_of(module) for module in SOURCES}).static_order())) == len(
        SOURCES
    )


def test_the_general_parts_name_no_task_and_no_kind_of_model():
    classes = {kind: registry.load(group, kind) for group in ("tasks", "models") for kind in registry.kinds(group)}
    folders = {"task", "model"}
    homes = tuple({re.sub(rf"\.({'|'.join(folders)})$", "", plugin.__module__) + "." for plugin in classes.values()})
    faults = []
    for module, path in SOURCES.items():
        if (name := module.removeprefix("deepvct.")).startswith(GENERAL) and name not in MAY_NAME:
            faults += [(name, other) for other in imports_of(module) if f"{other}.".startswith(homes)]
            words = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            faults += [(name, word) for word in words & classes.keys() if name not in HOMONYMS.get(word, ())]
    assert (faults, len(classes)) == ([], 22)


def test_the_page_on_architecture_names_every_part_of_the_engine_and_no_file_that_is_gone():
    named = set(re.findall(r"`([\w/.]+(?:/|\.py))`", (ROOT / "docs" / "architecture.md").read_text()))
    parts = {f"{path.name}/" if path.is_dir() else path.name for path in (ROOT / "engine").glob("[a-z]*")}
    assert parts - named == set()
    assert [name for name in named if not any((ROOT / top / name).exists() for top in ("", "engine", "app"))] == []


@pytest.mark.parametrize("name", [name for name in engine.__all__ if inspect.isfunction(getattr(engine, name))])
def test_a_public_function_describes_each_parameter_and_its_result(name):
    function = getattr(engine, name)
    text, signature = inspect.getdoc(function), inspect.signature(function)
    described = {word for names in re.findall(r"^(\w+(?:, \w+)*)(?: : .*)?$", text, re.M) for word in names.split(", ")}
    assert set(signature.parameters) - described == set()
    assert ("Returns" in described) == (signature.return_annotation is not None)


@pytest.mark.parametrize("module", [module for module, path in SOURCES.items() if ">>> " in path.read_text()])
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(module.removesuffix(".__init__")), optionflags=doctest.ELLIPSIS)
    assert (results.failed, results.attempted > 0) == (0, True)
