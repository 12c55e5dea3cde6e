"""Shrinks a program of the `graphs` suite by its lines."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from dataclasses import replace

from farm import Call
from farm.authoring.suite import compile_program

from ..process.messages import Edit


def proposals(call: Call) -> Iterator[Edit]:
    if tree := _program(call):
        *statements, ending = tree.body
        if isinstance(ending, ast.Return) and isinstance(ending.value, ast.Tuple):
            yield from (("returning", ast.unparse(name)) for name in ending.value.elts)
        yield from (("without_line", ast.unparse(line)) for line in reversed(statements))


def _program(call: Call) -> ast.FunctionDef | None:
    if not getattr(call.function, "is_program", False):
        return None
    tree = ast.parse(inspect.getsource(call.function)).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


def returning(call: Call, name: str) -> Call:
    tree = _program(call)
    assert tree is not None
    tree.body[-1] = ast.Return(ast.Name(name))
    return replace(call, function=compile_program(ast.unparse(tree) + "\n"))


def without_line(call: Call, text: str) -> Call:
    """What the line computed is replaced by its first operand."""
    tree = _program(call)
    assert tree is not None
    line = next(line for line in tree.body if ast.unparse(line) == text)
    tree.body.remove(line)
    if isinstance(line, ast.Assign) and isinstance(target := line.targets[0], ast.Name):
        names = [x for x in ast.walk(line.value) if isinstance(x, ast.Name) and x.id not in ("torch", "range")]
        operand, result = min(names, key=lambda name: name.col_offset).id, target.id
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id == result:
                node.id = operand
    return replace(call, function=compile_program(ast.unparse(tree) + "\n"))
