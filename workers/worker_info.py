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
from farm import Suite
from farm.authoring import DeviceAbsent
from farm.model import Worker
from farm.model.errors import UsageError
from farm.model.protocol import BackendSpec, SuiteIndex, WorkerInfo

from .reference_build import torch_edits
from .suite_protocols import ProgramGenerator, PytestRunner, UserSuite
from .torch_internals import replaced_cpu_kernels

if TYPE_CHECKING:
    from .runner import Runner


def describe_host(runner: Runner) -> WorkerInfo:
    """The part of the description that needs no device."""
    spec = runner.spec.backend
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "farm": farm.__version__,
    }
    worker = Worker(spec.name, socket.gethostname(), build=torch.version.git_version, versions=versions)
    try:
        indexes = tuple(suite_indexes(runner, worker.build))
        _ = runner.context
    except UsageError as error:
        return WorkerInfo(worker, bad_input=str(error))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    worker = replace(worker, build="+".join([worker.build or "", *_extension_digests(spec)]))
    if spec.forbidden_folder and (culprit := next(_code_in_use_from(Path(spec.forbidden_folder)), None)):
        return WorkerInfo(replace(worker, problem=f"it would use {culprit}, which is the change's"), devices=1)
    return WorkerInfo(worker, cores=cores, suite_indexes=indexes)


def suite_indexes(runner: Runner, build: str) -> Iterator[SuiteIndex]:
    spec = runner.spec.backend
    kernels = [
        x for suite in runner.suites.values() if isinstance(suite, UserSuite) for x in suite.raw_kernels.values()
    ]
    for name, suite in runner.suites.items():
        index = SuiteIndex(name, build, _fingerprint(suite), tuple(suite.groups()))
        if isinstance(suite, ProgramGenerator):
            index = replace(index, weights=suite.weights())
        if isinstance(suite, UserSuite):
            sources = suite.sources([*spec.imports, *spec.user_code], kernels) if runner.spec.finds_sources else {}
            index = replace(index, sources=sources, criteria=suite.criteria())
        yield replace(index, collected=suite.collected) if isinstance(suite, PytestRunner) else index


def _fingerprint(suite: Suite) -> str | None:
    """A suite may choose its cases by trying them on the CPU, so its list depends on all of torch's kernels."""
    own = suite.fingerprint()
    return f"{own} {torch_edits()}" if own and not replaced_cpu_kernels() else None


def _extension_digests(spec: BackendSpec) -> Iterator[str]:
    """A digest of each of the modules that register the device. With a `setup`, the commit identifies them."""
    for name in () if spec.setup else spec.imports:
        package = name.partition(".")[0]
        loaded = {
            getattr(x, "__file__", None) for key, x in list(sys.modules.items()) if key.partition(".")[0] == package
        }
        contents = sorted(
            hashlib.sha256(Path(file).read_bytes()).digest() for file in loaded if file and Path(file).is_file()
        )
        yield f"{package}.{hashlib.sha256(b''.join(contents)).hexdigest()[:8]}"


def _code_in_use_from(folder: Path) -> Iterator[str]:
    """The import paths and installed packages that come from the folder, except the farm and its environment."""
    own = [Path(sys.prefix), *(Path(sys.modules[x].__file__ or "").parent for x in ("farm", "farm.workers"))]

    def within(path: str) -> bool:
        found = Path(path).resolve()
        return found.is_relative_to(folder) and not any(found.is_relative_to(x.resolve()) for x in own)

    yield from filter(within, sys.path)
    for package in importlib.metadata.distributions():
        url = json.loads(package.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file:") and within(unquote(urlsplit(url).path)) and package.name != "conformance-farm":
            yield f"the package {package.name}"


def describe_device(runner: Runner, info: WorkerInfo) -> WorkerInfo:
    """Adds the device. It computes nothing, so a driver that dies on its first kernel is still described."""
    try:
        found = runner.backend.describe()
    except DeviceAbsent as absent:
        return info.with_problem(str(absent))
    except UsageError as error:
        return replace(info, bad_input=str(error))
    worker = replace(
        info.worker,
        device=found.device,
        driver=found.driver,
        versions=info.worker.versions | found.versions,
        registered=tuple(sorted(runner.backend.registered_ops())),
    )
    slots = info.cores if found.on_processor else 1
    return replace(
        info,
        worker=worker,
        devices=found.devices,
        label=found.label,
        slots=slots,
        bundled=found.bundled,
        notes=found.notes,
        device_memory=found.memory,
        needs_context=found.needs_context,
    )
