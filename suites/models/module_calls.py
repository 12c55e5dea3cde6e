"""Runs a model on the CPU, and keeps each call of each of its modules so that it can be made again alone."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from farm import Call

from ..generate.variants import with_gradient
from ..torch_internals import times_written
from .instance import WITH_OWN_DROPOUT, Instance, inputs_for, seeded
from .snapshot import Place, Snapshot, contents, copy_of, name_at, places_within
from .templates import Path, follow, take_apart, tensors_by_path

# Judging a gradient takes much memory for each element. So a call is differentiated by its smallest tensors, up to
# this many elements. A larger weight gets its gradient from its own module's call, or from an ATen call.
_MAX_GRADIENT_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class ModuleCall:
    #: The module's qualified name.
    name: str
    snapshot: Snapshot
    #: Where its results are: what it returns, and what it leaves in its arguments, buffers and attributes.
    results: tuple[Path, ...]
    #: The positions of the tensors that it writes to.
    written: tuple[int, ...]
    #: The positions of the tensors to differentiate by, each with its name.
    differentiated: dict[int, str]
    #: If it calls other modules: their classes, and the shapes of its tensors. Each block of a stack has the same.
    outline: tuple[object, ...] | None

    def output_names(self, gradient: bool) -> tuple[str, ...]:
        if gradient:
            return tuple(f"the gradient of {name}" for name in self.differentiated.values())
        return tuple(map(name_at, self.results))

    def call(self, op: str, gradient: bool, rng: np.random.Generator) -> Call:
        snapshot, results, written = self.snapshot, self.results, self.written

        def function(*tensors: Tensor) -> tuple[Tensor, ...]:
            after = snapshot.run([x.clone() if n in written else x for n, x in enumerate(tensors)])
            return tuple([follow(after, path) for path in results])

        floats = (x.dtype for x in snapshot.tensors if x.is_floating_point())
        dtype = max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
        call = Call(op, str(dtype).removeprefix("torch."), function, tuple(snapshot.tensors), custom=True)
        return with_gradient(call, tuple(self.differentiated), None, rng) if gradient else call


def module_calls(instance: Instance) -> list[ModuleCall]:
    """The calls in the order in which they end, so the model's own is the last. There are none if it has no result.

    No reference can follow dropout. So the innermost modules that draw random numbers are put in eval mode.
    """
    settings: dict[Place, Any] = {
        (part, "dropout"): 0.0 for part in instance.module.modules() if isinstance(part, WITH_OWN_DROPOUT)
    }
    while True:
        root = instance.snapshot(settings)
        tensors = inputs_for(root, instance.gradient)
        pairs = zip(tensors, root.tensors, strict=True)
        weights = {id(x): own in instance.inert for x, own in pairs if isinstance(own, nn.Parameter)}
        watcher = _Watcher(instance.module, root.places.values(), weights)
        with seeded(0), watcher.hooks():
            root.run(tensors)
        calmer = settings | {(part, "training"): False for part in watcher.random}
        if calmer == settings:
            return watcher.calls if watcher.calls and not watcher.calls[-1].name else []
        settings = calmer


@dataclass
class _OpenCall:
    snapshot: Snapshot
    args: Any
    kwargs: Any
    #: The tensors that the snapshot has copies of, and for each its name and how often it had been written to.
    live: Sequence[Tensor]
    names: dict[int, str]
    versions: list[int]
    random_state: Tensor = field(default_factory=torch.get_rng_state)
    has_children = has_random_children = False


class _Watcher:
    def __init__(self, model: nn.Module, places: Collection[Place], weights: Mapping[int, bool]) -> None:
        """`weights` says by id whether each parameter is inert. They do not change, and are not copied."""
        self._names = {part: name for name, part in model.named_modules()}
        self._places = places
        self._weights = weights
        self._open: list[_OpenCall] = []
        self.calls: list[ModuleCall] = []
        self.random: list[nn.Module] = []

    def hooks(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        # A module's own hooks are part of its call, so these go around them.
        for part in (x for x in self._names if not isinstance(x, torch.jit.ScriptModule)):
            stack.enter_context(part.register_forward_pre_hook(self._begin, prepend=True, with_kwargs=True))
            stack.enter_context(part.register_forward_hook(self._end, with_kwargs=True, always_call=True))
        return stack

    def _begin(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        places = places_within(module, self._places)
        template, live = take_apart(held := contents(module, args, kwargs, places))
        copies = [x.detach() if id(x) in self._weights else copy_of(x) for x in live]
        names = {id(x): name_at(path) for path, x in reversed(list(tensors_by_path(held)))}
        snapshot = Snapshot(module, places, template, copies)
        self._open.append(_OpenCall(snapshot, args, kwargs, live, names, list(map(times_written, live))))

    def _end(self, module: nn.Module, args: Any, kwargs: Any, output: Any = None) -> None:
        call = self._open.pop()
        is_random = not torch.equal(call.random_state, torch.get_rng_state())
        if is_random and not call.has_random_children:
            self.random.append(module)
        for parent in self._open[-1:]:
            parent.has_children = True
            parent.has_random_children |= is_random
        after = {"output": output, **contents(module, call.args, call.kwargs, call.snapshot.places)}
        written = tuple(n for n in range(len(call.live)) if self._was_written(call, n))
        unchanged = {id(x) for n, x in enumerate(call.live) if n not in written}
        results: dict[int, tuple[Path, Tensor]] = {}
        for path, tensor in tensors_by_path(after):
            if id(tensor) not in unchanged:
                results.setdefault(id(tensor), (path, tensor))
        if not results:
            return
        paths, tensors = zip(*results.values(), strict=True)
        wanted = self._to_differentiate(call) if any(x.requires_grad for x in tensors) else []
        shapes = (x.shape for x in (*call.live, *tensors))
        outline = (*map(type, module.modules()), *shapes) if call.has_children else None
        differentiated = {n: call.names[id(call.live[n])] for n in wanted}
        self.calls.append(ModuleCall(self._names[module], call.snapshot, paths, written, differentiated, outline))

    def _was_written(self, call: _OpenCall, n: int) -> bool:
        if times_written(tensor := call.live[n]) != call.versions[n]:
            return True
        # Batch norm updates its running statistics without counting that as a write.
        is_comparable = id(tensor) not in self._weights and tensor.layout == torch.strided
        return is_comparable and not torch.equal(tensor, call.snapshot.tensors[n])

    def _to_differentiate(self, call: _OpenCall) -> list[int]:
        # A gradient that is all rounding error would leave the whole call unjudged. Its own module still checks it.
        inert = [call.has_children and self._weights.get(id(x), False) for x in call.live]
        sizes = {n: x.numel() for n, x in enumerate(call.live) if x.requires_grad and not inert[n]}
        wanted = sorted(sizes, key=sizes.__getitem__)
        totals = accumulate(sizes[n] for n in wanted)
        return sorted(n for n, total in zip(wanted, totals, strict=True) if total <= _MAX_GRADIENT_ELEMENTS)
