"""The built-in suites use only what a user's suite could."""

import ast

import farm
import farm.authoring
from tests.command import ROOT

PUBLIC = {"farm": farm.__all__, "farm.authoring": farm.authoring.__all__}


def private_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (x.name for x in node.names if x.name.startswith("farm.") and x.name not in PUBLIC)
        elif isinstance(node, ast.ImportFrom) and node.level >= len(path.relative_to(ROOT).parts):
            yield "." * node.level + (node.module or "")
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module.partition(".")[0] == "farm":
            yield from (f"{node.module}.{x.name}" for x in node.names if x.name not in PUBLIC.get(node.module, ()))


def test_the_built_in_suites_import_only_public_names():
    suites = ("generate", "ops", "graphs", "kernels", "math")
    files = [path for suite in suites for path in (ROOT / "suites" / suite).rglob("*.py")]
    assert files
    assert [(str(path.relative_to(ROOT)), name) for path in files for name in private_imports(path)] == []
