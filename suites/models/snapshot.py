"""Makes one call of a module a pure function of tensors, so that any backend and the judge can repeat it.

A snapshot holds all that the call may read: its arguments, the parameters and buffers, and some attributes. Running it
puts those into the module, calls that, and leaves it as it was.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..torch_internals import unset_buffers
from .templates import Path, Template, rebuild, spell, take_apart

#: An attribute of a module: the module, and the name.
Place = tuple[nn.Module, str]

# The value of an attribute that does not exist yet.
_ABSENT = Ellipsis
_MODULE_OWN = frozenset(vars(nn.Module()))


@dataclass(frozen=True, eq=False)
class Snapshot:
    module: nn.Module
    #: The attributes that it holds, by qualified name.
    places: Mapping[str, Place]
    template: Template
    tensors: Sequence[Tensor]

    def run(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        """Calls the module with these tensors for its own. Returns `contents` after the call, and the `output`."""
        held: dict[str, Any] = rebuild(self.template, tensors, {})
        before = _read(self.places)
        try:
            _write(self.places, held["attributes"])
            args, kwargs = held["args"], held["kwargs"]
            output = torch.func.functional_call(self.module, held["state"], args, kwargs, tie_weights=False)
            return {**held, "attributes": _read(self.places), "output": output}
        finally:
            _write(self.places, before)


def contents(module: nn.Module, args: Any, kwargs: Any, places: Mapping[str, Place]) -> dict[str, Any]:
    """All that a call may read. A tied weight is in `state` under each of its names."""
    state = {
        name: tensor
        for prefix, part in module.named_modules()
        for named in (part.named_parameters, part.named_buffers)
        for name, tensor in named(prefix, recurse=False, remove_duplicate=False)
        if name not in places
    }
    return {"args": args, "kwargs": kwargs, "state": state, "attributes": _read(places)}


def places_within(module: nn.Module, places: Collection[Place]) -> dict[str, Place]:
    prefixes = {part: f"{name}." if name else "" for name, part in module.named_modules()}
    return {prefixes[part] + name: (part, name) for part, name in places if part in prefixes}


def take(module: nn.Module, args: Any, kwargs: Any, attributes: Mapping[Place, Any]) -> Snapshot:
    """A snapshot in which the attributes have these values. It shares its tensors with the caller."""
    places = places_within(module, attributes)
    held = contents(module, args, kwargs, places)
    held["attributes"] = {name: attributes[place] for name, place in places.items()}
    return Snapshot(module, places, *take_apart(held))


def stateful_attributes(module: nn.Module, args: Any, kwargs: Any) -> dict[Place, Any]:
    """The attributes that hold tensors or that a call changes, with their values. It calls the module to find out."""
    before = _attributes(module)
    buffers = {(part, name) for part in module.modules() for name, _ in part.named_buffers(recurse=False)}
    snapshot = take(module, args, kwargs, before)
    with torch.no_grad():
        after = snapshot.run([x if isinstance(x, nn.Parameter) else copy_of(x) for x in snapshot.tensors])["attributes"]
    stateful = {}
    for name, place in snapshot.places.items():
        template, tensors = take_apart(before[place])
        if tensors or template != take_apart(after[name])[0]:
            stateful[place] = before[place]
    now = [*_attributes(module), *((x, name) for x in module.modules() for name, _ in x.named_buffers(recurse=False))]
    for place in (x for x in now if x not in before and x not in buffers):
        delattr(*place)
        stateful[place] = _ABSENT
    return stateful


def copy_of(tensor: Tensor) -> Tensor:
    """A copy with the same strides, outside any autograd graph."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided or not tensor.numel():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def name_at(path: Path) -> str:
    """What a user calls the tensor at this path of what `Snapshot.run` returns."""
    (_, part), *rest = path
    if part == "output":
        return f"output{spell(tuple(rest))}"
    return f"{'argument ' if part in ('args', 'kwargs') else ''}{rest[0][1]}{spell(tuple(rest[1:]))}"


def _attributes(module: nn.Module) -> dict[Place, Any]:
    own = ((part, name) for part in module.modules() for name in (*vars(part), *unset_buffers(part)))
    return {(part, name): getattr(part, name) for part, name in own if name not in _MODULE_OWN}


def _read(places: Mapping[str, Place]) -> dict[str, Any]:
    return {key: getattr(part, name, _ABSENT) for key, (part, name) in places.items()}


def _write(places: Mapping[str, Place], values: Mapping[str, Any]) -> None:
    for key, (part, name) in places.items():
        if values[key] is not _ABSENT:
            setattr(part, name, values[key])
        elif hasattr(part, name):
            delattr(part, name)
