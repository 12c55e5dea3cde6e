"""Imports a user's Python files, and says where they went wrong."""

import contextlib
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.model.errors import UsageError, unknown_name_error

from .user_modules import prefer_helpers_of

_files_loaded: set[str] = set()


def load_file(path: Path, again: bool = False) -> ModuleType:
    """The module in that file, which may import the files beside it. It is run once per process, unless `again`."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    name = path.stem
    if not name.isidentifier() or _is_taken(name, path):
        name = f"farm_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules and not again:
        return sys.modules[name]
    _files_loaded.add(str(path))
    prefer_helpers_of(path, again, not_helpers=_files_loaded)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with user_errors(path):
            if again:
                # Cached bytecode would hide an edit that was made within a second and kept the file's size.
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
            else:
                spec.loader.exec_module(module)
    except UsageError:
        del sys.modules[name]
        raise
    return module


def load_object(target: str, what: str) -> Callable[..., Any]:
    """The function or class at `FILE.py:NAME` or `MODULE:NAME`."""
    source, _, name = target.rpartition(":")
    module = load_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        raise unknown_name_error(what, name, (key for key, x in vars(module).items() if callable(x)))
    return found


def _is_taken(name: str, path: Path) -> bool:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) != str(path)
    found = importlib.util.find_spec(name)
    return found is not None and found.origin != str(path)


@contextlib.contextmanager
def user_errors(source: Path | str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turns whatever the user's code raises into a UsageError that names the line. `passing` errors are left alone."""
    try:
        yield
    except passing:
        raise
    except SyntaxError as error:
        place = f"{error.filename or source}:{error.lineno or 1}"
        raise UsageError(f"{place}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:  # noqa: BLE001
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(source)]
        place = f"{source}:{lines[-1]}" if lines else str(source)
        kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        raise UsageError(f"{place}: {kind}{error}") from None
