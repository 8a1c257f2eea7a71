"""The rules that keep the code easy to find, as docs/architecture.md states them."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ("fedward", "server", "client", "strategies", "core")
PACKAGES = ("fedward", *(f"fedward_{folder}" for folder in SOURCE[1:]))
MAX_MODULES = 17
"""About fifteen: split a folder before it needs this much room."""
PUBLIC_FLOWER = ("flwr.app", "flwr.serverapp", "flwr.clientapp")


def files_in(*folders):
    return [path for folder in folders for path in sorted((ROOT / folder).rglob("*.py"))]


def nodes_of(paths, *kinds):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, kinds):
                yield path.relative_to(ROOT), node


@pytest.fixture(scope="module")
def source_nodes():
    return list(nodes_of(files_in(*SOURCE), ast.ClassDef, ast.ImportFrom))


def test_no_modules_import_each_other_in_a_cycle():
    """An import inside a function counts. One that is only for type checking does not."""
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A cycle raises an error that names its modules.
    assert len(list(TopologicalSorter(imports).static_order())) >= len(files_in(*SOURCE))


def test_no_folder_has_too_many_modules():
    paths = files_in(*SOURCE, "benchmarks", "tests")
    sizes = Counter(path.parent.relative_to(ROOT) for path in paths if path.stem != "__init__")
    assert {str(folder): size for folder, size in sizes.items() if size > MAX_MODULES} == {}


def test_every_public_class_has_a_docstring(source_nodes):
    classes = [(path, node) for path, node in source_nodes if isinstance(node, ast.ClassDef)]
    public = [(path, node) for path, node in classes if not node.name.startswith("_")]
    assert public
    assert [f"{path}: {node.name}" for path, node in public if not ast.get_docstring(node)] == []


def test_tests_import_no_benchmark():
    imported = [
        (str(path), name)
        for path, node in nodes_of(files_in("tests"), ast.Import, ast.ImportFrom)
        for name in (
            [node.module or ""] if hasattr(node, "module") else [n.name for n in node.names]
        )
    ]
    assert [(path, name) for path, name in imported if name.split(".")[0] == "benchmarks"] == []


def test_every_private_name_of_flower_is_on_the_architecture_page(source_nodes):
    listed = set(re.findall(r"[\w.]+", (ROOT / "docs" / "architecture.md").read_text()))
    used = {
        name
        for _, node in source_nodes
        if isinstance(node, ast.ImportFrom)
        if (node.module or "").startswith("flwr") and node.module not in PUBLIC_FLOWER
        for name in (node.module, *(each.name for each in node.names))
    }
    assert used and used - listed == set()
