"""Keeps what a candidate changes in torch away from the reference and the judge, which share its process."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from ...torch_internals import GLOBAL_FORWARD_HOOKS, MODE_STACKS, NN_BUILTINS

_LAYERS = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
_MODULES = (torch, nn, nn.functional, NN_BUILTINS, torch.linalg, torch.special, torch.fft)
_NAMESPACES: tuple[Any, ...] = (*_MODULES, Tensor, *_LAYERS)
# torch.compile replaces these for the whole process, and none of them computes anything.
_PATCHED_BY_DYNAMO = ("manual_seed", "__init__", "__setstate__", "___needs_generation_tag_patch")
_ABSENT = object()


class Patches:
    """A candidate's changes to torch. They hold only while it is loaded or called, as if it had a process alone."""

    def __init__(self, classes: Iterable[type] = ()) -> None:
        """`classes` are the reference's own."""
        self._owners = [*dict.fromkeys([*_NAMESPACES, *classes]), *GLOBAL_FORWARD_HOOKS]
        self._views: list[Any] = [x if isinstance(x, dict) else vars(x) for x in self._owners]
        self._changes: list[tuple[Any, str, Any]] = []
        self._modes: list[list[Any]] = [[] for _ in MODE_STACKS]

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        before, depths = [x.copy() for x in self._views], [x.depth() for x in MODE_STACKS]
        for change in self._changes:
            _assign(*change)
        for stack, modes in zip(MODE_STACKS, self._modes, strict=True):
            stack.push(modes)
        try:
            yield
        finally:
            self._modes = [stack.pop_to(depth) for stack, depth in zip(MODE_STACKS, depths, strict=True)]
            self._changes = []
            for owner, now, old in zip(self._owners, self._views, before, strict=True):
                for name in _changed_names(owner, now, old):
                    self._changes.append((owner, name, now.get(name, _ABSENT)))
                    _assign(owner, name, old.get(name, _ABSENT))


def _changed_names(owner: Any, now: Any, old: dict[str, Any]) -> list[str]:
    # This is much faster than the search below, but cannot compare two different tensors.
    with contextlib.suppress(RuntimeError, ValueError):
        if now == old:
            return []
    # A module's new names are those of lazy imports. A class's new name hides a method of its base.
    names = old.keys() if inspect.ismodule(owner) else old.keys() | now.keys()
    return [x for x in names if now.get(x, _ABSENT) is not old.get(x, _ABSENT) and x not in _PATCHED_BY_DYNAMO]


def _assign(owner: Any, name: str, value: Any) -> None:
    if not isinstance(owner, dict):
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    elif value is _ABSENT:
        owner.pop(name, None)
    else:
        owner[name] = value


def earlier_patch_used_by(reference: Any, run: Callable[[], object]) -> str | None:
    """Names a function of torch that was replaced before the farm could see it, if the reference calls that.

    Importing a candidate may have done so. `run` calls the reference.
    """
    patches = [(owner, name, x) for owner in _NAMESPACES for name, x in vars(owner).items() if _is_foreign(x)]
    used = [each for each in patches if each[2] is reference]

    def spy(patch: tuple[Any, str, FunctionType]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            used.append(patch)
            return patch[2](*args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(patch[0], patch[1], spy(patch)))
        if patches:
            run()
    if not used:
        return None
    owner, name, function = used[0]
    return f"{owner.__name__}.{name}, which {Path(function.__code__.co_filename).name} has replaced"


def _is_foreign(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    # Unlike `__module__`, this is not copied by `functools.wraps`.
    package = value.__globals__.get("__name__", "").partition(".")[0]
    return package not in ("torch", "typing_extensions") and package not in sys.stdlib_module_names
