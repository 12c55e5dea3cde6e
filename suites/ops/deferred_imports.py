"""Lets a library import a slow module, and name its functions, without loading it until one is called."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def deferring(*modules: str) -> Iterator[None]:
    """Only the imports inside this get a stand-in. Later ones get the module itself."""
    for name in modules:
        sys.modules.setdefault(name, _Deferred(name))
    try:
        yield
    finally:
        _remove_stand_ins()


@contextlib.contextmanager
def hiding(*modules: str) -> Iterator[None]:
    """Inside this, those of the modules that are not loaded yet seem not to be installed."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _remove_stand_ins() -> None:
    for name in [name for name, module in list(sys.modules.items()) if type(module) is _Deferred]:
        del sys.modules[name]


class _Deferred(ModuleType):
    """A module, or what lies at a path of attributes in it."""

    def __init__(self, module: str, *path: str) -> None:
        super().__init__(".".join([module, *path]))
        self._module, self._path = module, path

    def __getattr__(self, name: str) -> "_Deferred":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Deferred(self._module, *self._path, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if type(sys.modules.get(self._module)) is _Deferred:
            _remove_stand_ins()
        function: Any = functools.reduce(getattr, self._path, importlib.import_module(self._module))
        return function(*args, **kwargs)
