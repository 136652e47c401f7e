"""The package's files import each other in one direction only, and a class's name has one meaning."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import ibrun

PACKAGE = Path(ibrun.__file__).parent


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    files = {}
    for path in PACKAGE.rglob("*.py"):
        files[".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")] = path

    graph = TopologicalSorter()
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph.add(module, *(alias.name for alias in node.names))
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph.add(module, *(name if name in files else node.module for name in names))
    graph.prepare()  # raises an error that lists a circle


def test_no_two_public_classes_share_a_name():
    names = Counter()
    for path in PACKAGE.rglob("*.py"):
        names.update(node.name for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
