"""Describes a worker: its libraries, its build, its suites and its device."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import platform
import socket
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import numpy as np
import torch

import farm
from farm.model import Worker
from farm.model.errors import UsageError
from farm.model.protocol import BackendSpec, SuiteIndex, WorkerInfo

from .backends.base import DeviceAbsent

if TYPE_CHECKING:
    from .runner import Runner


def describe_host(runner: Runner, spec: BackendSpec) -> WorkerInfo:
    """The part of the survey that needs no device."""
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "farm": farm.__version__,
    }
    worker = Worker(spec.name, socket.gethostname(), build=torch.version.git_version, versions=versions)
    try:
        catalogues = tuple(_catalogue_of(name, suite, worker.build) for name, suite in runner.suites.items())
        _ = runner.context
    except UsageError as error:
        return WorkerInfo(worker, bad_input=str(error))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    worker = replace(worker, build="+".join([worker.build or "", *_extensions(spec)]))
    if spec.shunned and (culprit := next(_drawn_from(Path(spec.shunned)), None)):
        return WorkerInfo(replace(worker, problem=f"it would use {culprit}, which is the change's"), devices=1)
    return WorkerInfo(worker, cores=cores, catalogues=catalogues)


def _catalogue_of(name: str, suite: farm.Suite, build: str) -> SuiteIndex:
    sources: dict[str, tuple[str, ...]] = getattr(suite, "sources", dict)()
    criteria: dict[str, str] = getattr(suite, "criteria", dict)()
    collected = getattr(suite, "collected", "")
    return SuiteIndex(name, build, suite.fingerprint(), tuple(suite.groups()), sources, collected, criteria)


def _extensions(spec: BackendSpec) -> Iterator[str]:
    """A digest of each of the modules that register the device. What `setup` builds is alike by its sources."""
    for name in () if spec.setup else spec.imports:
        package = name.partition(".")[0]
        loaded = {
            getattr(x, "__file__", None) for key, x in list(sys.modules.items()) if key.partition(".")[0] == package
        }
        contents = sorted(
            hashlib.sha256(Path(file).read_bytes()).digest() for file in loaded if file and Path(file).is_file()
        )
        yield f"{package}.{hashlib.sha256(b''.join(contents)).hexdigest()[:8]}"


def _drawn_from(folder: Path) -> Iterator[str]:
    """What this process could import, or was installed, from the folder. The farm and its environment may lie there."""
    own = [Path(sys.prefix), *(Path(sys.modules[x].__file__ or "").parent for x in ("farm", "farm.workers"))]

    def within(path: str) -> bool:
        found = Path(path).resolve()
        return found.is_relative_to(folder) and not any(found.is_relative_to(x.resolve()) for x in own)

    yield from filter(within, sys.path)
    for package in importlib.metadata.distributions():
        url = json.loads(package.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file:") and within(unquote(urlsplit(url).path)) and package.name != "conformance-farm":
            yield f"the package {package.name}"


def describe_device(runner: Runner, survey: WorkerInfo) -> WorkerInfo:
    """Adds the device. It computes nothing, so a driver that dies on its first kernel is still described."""
    try:
        found = runner.backend.describe()
    except DeviceAbsent as absent:
        return survey.with_problem(str(absent))
    worker = replace(
        survey.worker,
        device=found.device,
        driver=found.driver,
        versions=survey.worker.versions | found.versions,
        registered=tuple(sorted(runner.backend.registered())),
    )
    slots = survey.cores if found.on_processor else 1
    return replace(
        survey,
        worker=worker,
        devices=found.devices,
        label=found.label,
        slots=slots,
        bundled=found.bundled,
        notes=found.notes,
    )
