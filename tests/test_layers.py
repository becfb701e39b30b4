"""The package's shape: who may import whom."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import langmem_rolling

ROOT = Path(langmem_rolling.__file__).parent
LAYERS = [
    {"cli"},
    {"__init__", "memory"},
    {"integrations", "transfer"},
    {"graph"},
    {"thread"},
    {"identity", "erasure", "archive", "window", "summaries", "recall", "facts", "core"},
    {"storage"},
    {"messages", "settings", "_internal"},
    {"types", "errors"},
]
FACES = {"cli", "memory", "graph"}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in ROOT.rglob("*.py")
}


def package_of(module):
    return "core" if module in ("_internal.core", "_internal.hooks") else module.partition(".")[0]


def names_imported(tree):
    """Yield every dotted name that a module imports, inside its functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would escape these checks"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def modules_imported(tree):
    for name in names_imported(tree):
        if name.startswith("langmem_rolling."):
            name = name.removeprefix("langmem_rolling.")
            parent = name.rpartition(".")[0]
            tries = (name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__")
            yield next(module for module in tries if module in TREES)


IMPORTS = {module: set(modules_imported(tree)) for module, tree in TREES.items()}
PACKAGE_IMPORTS = {
    (package_of(module), package_of(other)) for module in IMPORTS for other in IMPORTS[module]
}


def test_imports_point_only_down():
    depth = {name: at for at, layer in enumerate(LAYERS) for name in layer}
    assert {package_of(module) for module in TREES} == depth.keys()
    assert [pair for pair in PACKAGE_IMPORTS if depth[pair[0]] > depth[pair[1]]] == []


def test_no_modules_import_each_other():
    # It raises CycleError if there is a cycle.
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(TREES)


@pytest.mark.parametrize("module", [name for name in TREES if package_of(name) in FACES])
def test_the_public_names_open_no_transaction(module):
    assert "storage" not in map(package_of, IMPORTS[module])
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Attribute):
            assert node.attr != "database" or ast.unparse(node.value) == "options", (
                f"line {node.lineno} could open a transaction"
            )
            is_private = re.match("_[^_]", node.attr) and node.attr not in ("_asdict", "_replace")
            assert not is_private or ast.unparse(node.value) == "self", f"line {node.lineno}"


def test_one_module_refuses_a_user():
    raising = [
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Raise) and "OwnershipError" in ast.unparse(node)
    ]
    assert set(raising) == {"identity.ownership"}


def test_one_module_names_langgraphs_private_parts():
    naming = {
        module
        for module, tree in TREES.items()
        if "__pregel_" in ast.unparse(tree)
        or any(re.match(r"lang(graph|chain)\S*\._", name) for name in names_imported(tree))
    }
    assert naming == {"_internal.langgraph_internals"}
