"""Which devices a host offers. They are Ray resources, named `farm/BACKEND/NUMBER`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from farm.model.config import BackendConfig

#: Each backend's devices, by number.
Offers = Mapping[str, tuple[int, ...]]

_MARK = "farm"


class Device(NamedTuple):
    backend: str
    number: int
    name: str


def ray_resources(devices: Iterable[Device]) -> dict[str, float]:
    return {_MARK: 1, **{f"{_MARK}/{each.backend}/{each.number}": 1 for each in devices}}


def labels(devices: Iterable[Device]) -> dict[str, str]:
    """Ray labels with the devices' names, reduced to the characters that a label allows."""
    return {f"{_MARK}-{x.backend}-{x.number}": "_".join(re.findall(r"[\w.-]+", x.name, re.ASCII)) for x in devices}


def device_names(node: Any) -> dict[str, str] | None:
    """The name of each device of a node, by `backend:number`."""
    if (offered := of_node(node.resources_total)) is None:
        return None
    return {
        f"{backend}:{number}": node.labels.get(f"{_MARK}-{backend}-{number}", "").replace("_", " ")
        for backend, numbers in offered.items()
        for number in numbers
    }


def of_node(found: Iterable[str]) -> Offers | None:
    """None for a node that the farm did not start, which offers whatever it has."""
    names = sorted(found)
    offered: defaultdict[str, tuple[int, ...]] = defaultdict(tuple)
    for name in names:
        if name.startswith(f"{_MARK}/"):
            _, backend, number = name.split("/")
            offered[backend] += (int(number),)
    return dict(offered) if _MARK in names else None


def devices_for(offers: Offers | None, backend: BackendConfig) -> tuple[int, ...] | None:
    """The devices that may run a backend: those offered under its name, or else under that of its hardware."""
    if offers is None:
        return None
    if backend.spec.name in offers:
        return offers[backend.spec.name]
    offered = offers.get(backend.hardware, ())
    if backend.spec.device and offered:
        # The backend chooses a device by its own numbering, so the host must offer all of them.
        return None if set(offered) == set(range(len(offered))) else ()
    return offered
