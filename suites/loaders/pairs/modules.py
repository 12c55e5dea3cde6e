"""Makes a function of a module: its parameters and buffers become arguments, named like `self.linear.weight`.

The judge then casts them, guards them and differentiates by them, as it does with any other argument.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from farm.authoring import leaves

from ...torch_internals import with_state
from .attributes import Snapshot
from .example import MAX_ELEMENTS, STATE, Example, Extents
from .placement import OnDevice

#: Modules are constructed under this seed, so that two which draw their weights alike get the same ones.
CONSTRUCTION_SEED = 0


def construct(cls: Callable[..., Any], init: tuple[Any, ...], device: str | None = None) -> Any:
    """With a `device`, the module is made there, whichever device its code names."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_seeded())
        for mode in (torch.device(device), OnDevice(device)) if device else ():
            stack.enter_context(mode)
        return cls(*init)


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(CONSTRUCTION_SEED)
        yield


def state_of(module: Any) -> dict[str, Tensor]:
    """The floating-point parameters and buffers. A function has none."""
    return {name: x for name, x in _tensors(module) if not is_lazy(x) and x.is_floating_point() and x.numel()}


def _tensors(module: Any) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(), *module.named_buffers()] if isinstance(module, nn.Module) else []


class Instances:
    """Code that is ready to call: a class is constructed, and lazy layers get their weights. The last one is kept."""

    def __init__(self, code: Any, device: str | None = None) -> None:
        self._code, self._device = code, device
        self._key: object = None
        #: The weights of a lazy layer depend on the shapes of its inputs.
        self._is_lazy = False
        self._last: Any = None

    def get(self, example: Example, extents: Extents) -> Any:
        if self.at_hand(example, extents) is None:
            is_class = isinstance(self._code, type)
            made = construct(self._code, example.init(extents), self._device) if is_class else self._code
            if lazy := [x for _, x in _tensors(made) if is_lazy(x)]:
                self._is_lazy = True
                _materialise(made, example, extents if is_class else example.extents, lazy[0].device)
            self._last, self._key = made, self._key_of(example, extents)
        return self._last

    def at_hand(self, example: Example, extents: Extents) -> Any:
        """As `get`, but None if that would run any of the code."""
        return None if isinstance(self._code, type) and self._key != self._key_of(example, extents) else self._last

    def _key_of(self, example: Example, extents: Extents) -> object:
        return repr(example.init(extents)), self._is_lazy and dict(extents)


def _materialise(module: nn.Module, example: Example, extents: Extents, device: torch.device) -> None:
    shapes = {name: example.shape(name, extents) for name in example.tensors}
    if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS:
        raise MemoryError("the example is too large to run its lazy layers on. Call the module once beforehand")
    zeros = {name: torch.zeros(shapes[name], dtype=x.dtype, device=device) for name, x in example.tensors.items()}
    args, kwargs = example.arguments(extents, zeros)
    with _seeded(), torch.no_grad(), _in_mode(module, training=False):
        module(*args, **kwargs)


def functional(module: nn.Module, names: Mapping[str, str], training: bool | None = None) -> Callable[..., Any]:
    """Calls the module with the state that is among the keyword arguments, and leaves its own state as it was.

    `names` has the module's own name for each of those. If `training` is given, the module runs in that mode.
    """
    shapes = {name: x.shape for name, x in state_of(module).items()}

    def call(*args: Any, **kwargs: Any) -> Any:
        state = {own: kwargs[STATE + name].view(shapes[own]) for name, own in names.items()}
        device = next((x.device for x in leaves((args, kwargs)) if isinstance(x, Tensor)), None)
        state |= {name: x.to(device, copy=True) for name, x in module.named_buffers() if name not in state}
        state |= {name: x.detach().to(device) for name, x in module.named_parameters() if name not in state}
        with _in_mode(module, training), with_state(module, state):
            return module(*args, **{key: x for key, x in kwargs.items() if not key.startswith(STATE)})

    return call


def as_reference(module: nn.Module, names: Mapping[str, str], training: bool | None = None) -> Callable[..., Any]:
    """As `functional`, but it forgets what it caches in a call, since the next call has other weights or dtypes."""
    function = functional(module, names, training)

    def call(*args: Any, **kwargs: Any) -> Any:
        with Snapshot(module).restoring():
            return function(*args, **kwargs)

    return call


@contextlib.contextmanager
def _in_mode(module: nn.Module, training: bool | None) -> Iterator[None]:
    before = {} if training is None else {part: part.training for part in module.modules()}
    for part in before:
        part.training = bool(training)
    try:
        yield
    finally:
        for part, was in before.items():
            part.training = was
