"""Writes a candidate as Python source, so that a script can have it.

The source is some statements and then one expression, on its last line.
"""

import ast
import base64
import contextlib
import inspect
import linecache
import math
import pkgutil
import re
import zlib
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import torch

_MAX_PICKLE_BYTES = 1 << 20
_LITERALS = (bool, int, str, type(None), torch.dtype)
_SCRIPTS_OWN = re.compile(r"f|own|result|module|[xg]\d+")


def source_of(code: Any) -> str | None:
    """It is imported if it can be, so that the script sees a later fix. Otherwise it is quoted, or at last pickled."""
    if name := importable_name(code):
        module, _, inner = name.partition(":")
        return f"import {module}\n{module}.{inner}"
    with contextlib.suppress(_CannotQuote, SyntaxError):
        statements: dict[str, str] = {}
        last = _quote(code, statements)
        return "\n".join([*filter(None, statements.values()), last])
    # Pickling raises whatever an object's own methods do.
    with contextlib.suppress(Exception):
        import cloudpickle

        if len(data := zlib.compress(cloudpickle.dumps(code))) <= _MAX_PICKLE_BYTES:
            text = base64.b85encode(data).decode()
            return f"import pickle\npickle.loads(zlib.decompress(base64.b85decode({text!r})))"
    return None


class _CannotQuote(Exception):
    pass


def importable_name(code: Any) -> str | None:
    # torch's own functions have a qualified name that is not theirs.
    for attribute in ("__qualname__", "__name__"):
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            name = f"{code.__module__}:{getattr(code, attribute)}"
            if code.__module__ != "__main__" and pkgutil.resolve_name(name) is code:
                return name
    return None


def _quote(code: Any, statements: dict[str, str]) -> str:
    """An expression for a function or a Triton kernel. It adds a statement for each name that this uses."""
    function = code
    while type(function).__module__.startswith("triton."):
        function = function.fn
    if not inspect.isfunction(function):
        raise _CannotQuote
    tree = ast.parse("".join(linecache.getlines(function.__code__.co_filename)))
    node = _definition(function.__code__, tree)
    if not all(isinstance(x, ast.Constant) for x in (*node.args.defaults, *filter(None, node.args.kw_defaults))):
        raise _CannotQuote
    if isinstance(node, ast.FunctionDef) and function is code:
        # This is the function under its decorators.
        node.decorator_list = []
    cells = dict(zip(function.__code__.co_freevars, (x.cell_contents for x in function.__closure__ or ()), strict=True))
    known = function.__globals__ | cells
    for name in dict.fromkeys(x.id for x in ast.walk(node) if isinstance(x, ast.Name)):
        if name in known and name not in statements and name not in function.__code__.co_varnames:
            if _SCRIPTS_OWN.fullmatch(name):
                raise _CannotQuote
            # This ends a recursion. The statement then goes after those that it needs.
            statements[name] = ""
            statement = _statement(name, known[name], tree, statements)
            del statements[name]
            statements[name] = statement
    if isinstance(node, ast.Lambda):
        return ast.unparse(node)
    statements[f"def {node.name}"] = ast.unparse(node)
    return node.name


def _statement(name: str, value: Any, tree: ast.Module, statements: dict[str, str]) -> str:
    if isinstance(value, ModuleType):
        return f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}"
    if isinstance(value, _LITERALS) or (isinstance(value, float) and math.isfinite(value)):
        return f"{name} = {value!r}"
    if type(value) in (dict, list, set, tuple):
        # A cache must start as it did in its file, and not as the cases have left it.
        for assignment in (x for x in tree.body if isinstance(x, ast.Assign)):
            if name in (x.id for target in assignment.targets for x in ast.walk(target) if isinstance(x, ast.Name)):
                with contextlib.suppress(ValueError):
                    ast.literal_eval(assignment.value)
                    return ast.unparse(assignment)
    if found := importable_name(value):
        module, _, inner = found.partition(":")
        return f"import {module}\n{name} = {module}.{inner}"
    return "" if (expression := _quote(value, statements)) == name else f"{name} = {expression}"


def _definition(code: CodeType, tree: ast.Module) -> ast.FunctionDef | ast.Lambda:
    def first_line(node: ast.FunctionDef | ast.Lambda) -> int:
        return min(x.lineno for x in (node, *(node.decorator_list if isinstance(node, ast.FunctionDef) else ())))

    functions = (x for x in ast.walk(tree) if isinstance(x, (ast.FunctionDef, ast.Lambda)))
    found = [x for x in functions if first_line(x) == code.co_firstlineno]
    # One line may have several lambdas. They mostly differ in their names or their constants.
    matching = found if len(found) == 1 else [x for x in found if _outline(code) in _outlines(x)]
    if len({ast.dump(x) for x in matching}) != 1:
        raise _CannotQuote
    return matching[0]


def _outlines(node: ast.AST) -> Iterator[object]:
    return (_outline(x) for x in compile(ast.unparse(node), "", "exec").co_consts if isinstance(x, CodeType))


def _outline(code: CodeType) -> object:
    constants = [x for x in code.co_consts if not isinstance(x, CodeType)]
    return {*code.co_names, *code.co_freevars}, code.co_varnames, constants
