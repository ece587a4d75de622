"""Imports run one way, between modules and between folders, and only the kernels' folder computes tiles."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = "qpsvr._numerics", "qpsvr.core", "qpsvr.solvers"


def name_of(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(["qpsvr"] * (parts[0] == "solvers") + list(parts))


FILES = {
    name_of(file): file
    for folder in ("qpsvr", "solvers")
    for file in (ROOT / folder).rglob("*.py")
    if file != ROOT / "qpsvr" / "solvers.py"
}


def imported_by(module):
    """Also what is imported inside a function, or for type checking only."""
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            start = module.split(".")[: -node.level] if node.level else []
            source = ".".join(filter(None, [*start, node.module]))
            for alias in node.names:
                named = f"{source}.{alias.name}"
                candidates = named, f"{named}.__init__", source, f"{source}.__init__"
                yield from [each for each in candidates if each in FILES][:1]


IMPORTS = {module: set(imported_by(module)) - {"qpsvr.__init__"} for module in FILES}


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(FILES)


@pytest.mark.parametrize("parent", ["qpsvr", "qpsvr.core", "qpsvr.solvers"])
def test_no_folders_import_each_other_in_a_circle(parent):
    def child(module):
        return module.split(".")[parent.count(".") + 1] if module.startswith(f"{parent}.") else None

    graph = {child(module): set() for module in FILES if child(module)}
    for module, imported in IMPORTS.items():
        if child(module):
            graph[child(module)] |= set(map(child, imported)) - {None, child(module)}
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_each_layer_imports_only_from_those_below_it():
    def layer(module):
        return next((place for place, name in enumerate(LAYERS) if module.startswith(name)), len(LAYERS))

    assert [(one, other) for one in FILES for other in IMPORTS[one] if layer(other) > layer(one)] == []


def test_tiles_are_computed_only_for_the_operator_and_for_predictions():
    tiles = {f"qpsvr.core.kernels.{name}" for name in ("tiles", "distances", "sparse_tiles")}
    callers = {module for module in FILES if IMPORTS[module] & tiles and ".kernels." not in module}
    assert callers == {"qpsvr.core.models", "qpsvr.solvers.cluster"}  # The latter is an operator too.
