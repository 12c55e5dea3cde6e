"""Reads KernelBench's files.

A task has `Model`, `get_inputs()` and `get_init_inputs()`, and a candidate has `ModelNew`. Many tasks have inputs of
several GiB, so `get_inputs()` is run on the meta device for its shapes, and in miniature for its values.
"""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from farm import Promise
from farm.authoring import map_leaves
from farm.model.errors import UsageError
from farm.model.verification import Scope
from farm.system.user_code import load_file, user_errors
from farm.verification.scope import narrowed

from .domains import observe
from .example import MAX_ELEMENTS, Example, Slot, example_of, name_leaves
from .extensions import building_alone
from .placement import OnDevice

# No dimension of a miniature is longer. It is enough to show that a matrix is triangular.
_MINIATURE = 16
_SIZED_FACTORIES = (torch.rand, torch.randn, torch.ones, torch.zeros, torch.empty, torch.eye)


def load_task(path: Path) -> tuple[type, Example]:
    task = _load(path)
    if missing := [name for name in ("Model", "get_inputs") if not callable(vars(task).get(name))]:
        raise UsageError(f"{path} has no {missing[0]}. A task has Model, get_inputs() and get_init_inputs().")
    with user_errors(path):
        example = example_of(task.Model, *_arguments(task, "meta"))
    domains = example.domains
    # If the miniature does not fit together, the values are taken to be like those of `torch.rand`.
    with contextlib.suppress(Exception), _Miniature():
        domains = observe(_tensors(task))
    loadable = sum(x.numel() for x in example.tensors.values()) <= MAX_ELEMENTS
    load = partial(_tensors, task) if loadable else None
    return task.Model, replace(example, domains=domains, load=load, names=dict(_named_sizes(task, example)))


def load_candidate(path: Path, task: Path | None, scope: Scope) -> tuple[type, Scope]:
    """The candidate's class, and the scope with what the file declares. A task is its own candidate."""
    found = vars(_load(path))
    if not callable(cls := found.get("ModelNew", found.get("Model") if path == task else None)):
        raise UsageError(f"{path} has no ModelNew.")
    with user_errors(path):
        promise = found.get("FARM_PROMISE", Promise())
        return cls, narrowed(scope, found.get("FARM_SIZES"), found.get("FARM_LAYOUTS", "any"), promise)


def _load(path: Path) -> ModuleType:
    # Without a GPU, Triton runs only under its interpreter, which must be chosen before it is imported.
    if "triton" not in sys.modules and not torch.accelerator.is_available() and importlib.util.find_spec("triton"):
        os.environ.setdefault("TRITON_INTERPRET", "1")
    # A search writes one candidate after another to the same file.
    with building_alone():
        return load_file(path, again=True)


def _arguments(task: ModuleType, device: str) -> tuple[Any, dict[str, Any], Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        init = vars(task).get("get_init_inputs", tuple)()
        with torch.device(device), OnDevice(device):
            return task.get_inputs(), {}, init


def _tensors(task: ModuleType) -> dict[str, Tensor]:
    named = name_leaves(task.Model, *_arguments(task, "cpu"))[1]
    return {name: x.detach() for name, x in named.items() if isinstance(x, Tensor)}


def _named_sizes(task: ModuleType, example: Example) -> Iterator[tuple[Slot, str]]:
    """Doubles each of the file's integers in turn, and sees which slots follow it.

    In `torch.rand(N, N)` both dimensions follow N. A candidate may then rely on a square matrix.
    """
    before = example.extents
    for name, value in list(vars(task).items()):
        if type(value) is not int or value < 2 or value not in before.values():
            continue
        after: Mapping[Slot, int] = {}
        setattr(task, name, 2 * value)
        with contextlib.suppress(Exception):
            after = example_of(task.Model, *_arguments(task, "meta")).extents
        setattr(task, name, value)
        yield from ((slot, name) for slot, n in after.items() if (before.get(slot), n) == (value, 2 * value))


class _Miniature(TorchFunctionMode):
    """Shortens the dimensions of each new tensor. It refuses to make a large one by any other means."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def shorten(leaf: Any) -> Any:
            return min(leaf, _MINIATURE) if type(leaf) is int else leaf

        kwargs = dict(kwargs or {})
        if func in _SIZED_FACTORIES:
            args = map_leaves(shorten, map_leaves(lambda x: tuple(x) if isinstance(x, torch.Size) else x, args))
        elif func in (torch.randint, torch.full, torch.normal):
            args = tuple(tuple(map(shorten, x)) if isinstance(x, (tuple, list)) else x for x in args)
        elif any(type(x) is int and x > _MINIATURE for x in args) and func in (Tensor.repeat, Tensor.expand):
            raise MemoryError
        if "size" in kwargs:
            kwargs["size"] = tuple(map(shorten, kwargs["size"]))
        return func(*args, **kwargs)
