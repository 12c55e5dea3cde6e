"""What a module or a function holds between calls: its attributes, its closure and the globals that it names."""

import contextlib
import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Enough for a function that names a helper, which closes over a list of objects that hold packed weights.
_MAX_DEPTH = 6
# A longer list or dict is data, and not a cache of weights.
_MAX_ITEMS = 1000
_CONTAINERS = (dict, list, OrderedDict, defaultdict)


def arrays_of(*code: Any) -> list[Any]:
    """The tensors, NumPy arrays and packed weights of more than one element that the code holds."""
    return [x for x in held_by(*code) if _is_array(x)]


def _is_array(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not nn.parameter.is_lazy(value) and value.numel() > 1
    return value.size > 1 if isinstance(value, np.ndarray) else type(value) in (bytes, bytearray, torch.ScriptObject)


def held_by(*code: Any) -> list[Any]:
    found, level = {id(x): x for x in code}, list(code)
    for _ in range(_MAX_DEPTH):
        level = list({id(x): x for owner in level for x in _contents(owner) if id(x) not in found}.values())
        found |= {id(x): x for x in level}
    return list(found.values())


def _contents(owner: Any) -> Iterable[Any]:
    match owner:
        case Tensor() | ModuleType() | type():
            return ()
        case nn.Module():
            return [*owner.modules(), *owner.parameters(False), *owner.buffers(False), *vars(owner).values()]
        case dict() | list() | tuple():
            return () if len(owner) > _MAX_ITEMS else list(owner.values() if isinstance(owner, dict) else owner)
        case partial():
            return [owner.func, *owner.args, *owner.keywords.values()]
        case MethodType():
            return [owner.__self__, owner.__func__]
        case FunctionType():
            cells = [x.cell_contents for x in _cells(owner)]
            return [*cells, owner.__defaults__, owner.__kwdefaults__, *map(owner.__globals__.get, _globals(owner))]
    return list(vars(owner).values()) if inspect.getattr_static(owner, "__dict__", None) else ()


def _cells(function: FunctionType) -> list[CellType]:
    return [x for x in function.__closure__ or () if x != CellType()]


def _globals(function: FunctionType) -> set[str]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
            yield from names(inner)

    return function.__globals__.keys() & names(function.__code__)


class Snapshot:
    """Puts back what a module or a function held, so that it forgets what it has cached since."""

    def __init__(self, code: Any) -> None:
        self._steps: list[Callable[[], None]] = []
        held: list[Any] = []
        for part in code.modules() if isinstance(code, nn.Module) else ():
            held += [vars(part), *vars(part).values()]
        if isinstance(code, FunctionType):
            named = {name: code.__globals__[name] for name in _globals(code)}
            self._steps += [partial(setattr, x, "cell_contents", x.cell_contents) for x in _cells(code)]
            self._steps.append(partial(code.__globals__.update, named))
            held += _contents(code)
        self._steps += [partial(_refill, x, x.copy()) for x in held if type(x) in _CONTAINERS]

    def restore(self) -> None:
        for step in self._steps:
            step()

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.restore()


def _refill(container: Any, items: Any) -> None:
    if container or items:
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(items)
