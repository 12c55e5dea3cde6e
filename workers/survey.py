"""Describes a worker: its libraries, its build, its suites and its device."""

from __future__ import annotations

import os
import platform
import socket
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

import farm
from farm.errors import UsageError
from farm.protocol import BackendSpec, Catalogue, Survey
from farm.words import Worker

from .backends.base import Absent
from .known_answers import problem_of

if TYPE_CHECKING:
    from .runner import Runner


def catalogue(runner: Runner, spec: BackendSpec) -> Survey:
    """The part of the survey that needs no device."""
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "farm": farm.__version__,
    }
    worker = Worker(spec.name, socket.gethostname(), build=torch.version.git_version, versions=versions)
    try:
        catalogues = tuple(
            Catalogue(name, worker.build, suite.fingerprint(), tuple(suite.groups()), getattr(suite, "sources", dict)())
            for name, suite in runner.suites.items()
        )
        _ = runner.context
    except UsageError as error:
        return Survey(worker, bad_input=str(error))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return Survey(worker, cores=cores, catalogues=catalogues)


def probe(runner: Runner, survey: Survey) -> Survey:
    """Adds the device and the outcome of its known-answer test."""
    try:
        found = runner.backend.describe()
    except Absent as absent:
        return replace(survey, worker=replace(survey.worker, problem=str(absent)))
    worker = replace(
        survey.worker,
        device=found.device,
        driver=found.driver,
        versions=survey.worker.versions | found.versions,
        problem=problem_of(runner.backend),
        registered=tuple(sorted(runner.backend.registered())),
    )
    slots = survey.cores if found.on_processor else 1
    return replace(survey, worker=worker, devices=found.devices, label=found.label, slots=slots)
