"""Takes the tensors out of nested Python values, and builds fresh values around other tensors.

A module's arguments may be objects that it changes, such as a KV cache, so each run needs its own. `copy.deepcopy`
would do, but `torch.compile` cannot trace it. It can trace `rebuild` and `follow`.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

#: The way to a value inside another. Each step is an attribute's name if its flag is set, and otherwise a key.
Path = tuple[tuple[bool, Any], ...]

# A class with another constructor may hold more than its items and attributes.
_PLAIN_CONSTRUCTORS = (object.__new__, dict.__new__, list.__new__, OrderedDict.__new__, SimpleNamespace.__new__)


@dataclass(frozen=True)
class _Slot:
    position: int


@dataclass(frozen=True, eq=False)
class _Constant:
    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant):
            return False
        return self.value is other.value or (type(self.value) in (int, float, str) and self.value == other.value)


@dataclass(frozen=True)
class _Container:
    kind: Any
    #: The same for each place that holds this very object.
    number: int
    children: tuple[tuple[bool, Any, "Template"], ...]


Template = _Slot | _Constant | _Container


def _children(value: Any) -> list[tuple[bool, Any, Any]] | None:
    """The items and attributes of a value, or None if it has to be used as it is."""
    if isinstance(value, tuple):
        return None if isinstance(value, torch.Size) else [(False, n, x) for n, x in enumerate(value)]
    if callable(value) or isinstance(value, (Enum, ModuleType)) or type(value).__new__ not in _PLAIN_CONSTRUCTORS:
        return None
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    attributes = getattr(value, "__dict__", None)
    if items is None and (attributes is None or bool(getattr(value, "__slots__", None))):
        return None
    return [(False, key, x) for key, x in items or ()] + [(True, key, x) for key, x in (attributes or {}).items()]


def take_apart(value: Any) -> tuple[Template, list[Tensor]]:
    """The value's template, and its distinct tensors."""
    tensors: list[Tensor] = []
    seen: dict[int, Template] = {}

    def visit(value: Any) -> Template:
        if id(value) in seen:
            return seen[id(value)]
        if isinstance(value, Tensor):
            tensors.append(value)
            return seen.setdefault(id(value), _Slot(len(tensors) - 1))
        if (children := _children(value)) is None:
            return _Constant(value)
        # What an object holds may refer back to it.
        number, seen[id(value)] = len(seen), _Constant(value)
        seen[id(value)] = _Container(type(value), number, tuple((flag, key, visit(x)) for flag, key, x in children))
        return seen[id(value)]

    return visit(value), tensors


def rebuild(template: Template, tensors: Any, made: dict[int, Any]) -> Any:
    """A new value with these tensors. `made` starts empty, and collects the objects that several places may hold."""
    if isinstance(template, _Slot):
        return tensors[template.position]
    if isinstance(template, _Constant):
        return template.value
    if template.number in made:
        return made[template.number]
    kind = template.kind
    children = [(flag, key, rebuild(child, tensors, made)) for flag, key, child in template.children]
    if issubclass(kind, tuple):
        items = [child for _, _, child in children]
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    value: Any = {} if kind is dict else [] if kind is list else kind.__new__(kind)
    for is_attribute, key, child in children:
        if is_attribute:
            object.__setattr__(value, key, child)
        elif issubclass(kind, list):
            value.append(child)
        else:
            value[key] = child
    made[template.number] = value
    return value


def tensors_by_path(value: Any, path: Path = (), outer: tuple[int, ...] = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif id(value) not in outer:
        for is_attribute, key, child in _children(value) or ():
            # Hugging Face's output classes hold each field as an item and as an attribute.
            if not (is_attribute and isinstance(value, dict) and key in value):
                yield from tensors_by_path(child, (*path, (is_attribute, key)), (*outer, id(value)))


def follow(value: Any, path: Path) -> Any:
    for is_attribute, key in path:
        value = getattr(value, key) if is_attribute else value[key]
    return value


def spell(path: Path) -> str:
    return "".join(f".{key}" if is_attribute else f"[{key!r}]" for is_attribute, key in path)
