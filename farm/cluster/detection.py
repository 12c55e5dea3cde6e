"""Finds the devices that this host can offer."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence

from farm.model import registry
from farm.model.config import Config
from farm.model.errors import UsageError
from farm.run.fleet import Fleet, without_broken_bundled

from .offers import Device


def working_devices(
    settings: Config, names: Sequence[str], stop: threading.Event, say: Callable[[str], None]
) -> list[Device]:
    """Those that pass their known-answer tests. Each that is named, as `cuda` or `cuda:1`, must."""
    asked = [_parse(name) for name in " ".join(names).replace(",", " ").split()]
    backends = settings.select([name for name, _ in asked])
    with Fleet(registry.start_supervisor, stop) as fleet:
        usable, notes = without_broken_bundled(fleet.gather(backends, suites=()))
    for note in notes:
        say(note)
    members = {(x.backend.spec.name, x.number): x for x in usable}
    for name, number in asked:
        if number is not None and (name, number) not in members:
            raise UsageError(f"this host has no {name}:{number}. `farm doctor` lists its devices, which count from 0.")
    found = []
    for (name, number), member in members.items():
        if asked and {(name, None), (name, number)}.isdisjoint(asked):
            continue
        refusal = f"{name}:{number} is not offered: {member.problem.rstrip('.')}. {member.advice}".strip()
        if not member.problem:
            found.append(Device(name, number, member.survey.worker.device))
            say(f"Offering {name}:{number}, {member.survey.worker.device}.")
        elif asked:
            raise UsageError(refusal)
        elif not member.is_absent:
            say(refusal)
    if not found:
        raise UsageError("no device of this host works. See why with `farm doctor`.")
    return found


def _parse(typed: str) -> tuple[str, int | None]:
    if match := re.fullmatch(r"([^:]+)(?::([0-9]{1,4}))?", typed.lower()):
        return match[1], int(match[2]) if match[2] else None
    raise UsageError(f"-b takes a backend such as cuda, or one of its devices such as cuda:1, not {typed[:80]!r}.")
