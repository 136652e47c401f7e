"""The package's files import each other in one direction only."""

import ast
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
