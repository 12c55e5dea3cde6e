"""Identifies all that a reference's answer depends on besides its call: the code, the processor and their settings."""

import hashlib
import importlib.util
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch

from .backends.cpu import processor_name
from .torch_internals import replaced_cpu_kernels

_LOADED_AT = time.time_ns()
# Every file of these packages counts, because an edit or a development build changes them while the version stays.
_PACKAGES = ("farm", "farm.workers", "farm.suites", "torch")
_CODE = re.compile(r"\.(py|dylib|so[.\d]*)$")
_WITHOUT_CODE = ("__pycache__", "include", "share")
# The second references come from these. Installing one again changes its first file.
_LIBRARIES = ("numpy", "scipy", "mpmath")
#: The prefixes of the variables with which these libraries choose code and threads.
SETTINGS = tuple("ATEN_ TORCH_ PYTORCH_ MKL OMP_ OPENBLAS_ VECLIB_ ONEDNN_ DNNL_ NPY_ GLIBC_TUNABLES".split())
# These name further files, of which the digest knows only the paths.
_SEARCH_PATHS = ("LD_", "DYLD_", "PYTHONPATH")


@cache
def reference_build() -> str | None:
    """A digest. It is None if a file has changed since this process loaded its code, which is then unknown."""
    try:
        files = sorted((path, stat.st_size, stat.st_mtime_ns) for path in _paths() for stat in [os.stat(path)])  # noqa: PTH116
    except OSError:
        return None
    if any(changed > _LOADED_AT for _, _, changed in files):
        return None
    software = (sys.version, platform.libc_ver(), torch.__config__.show(), sorted(replaced_cpu_kernels()))
    settings = sorted(item for item in os.environ.items() if item[0].startswith(SETTINGS + _SEARCH_PATHS))
    processor = (processor_name(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads())
    return hashlib.sha256(repr((files, software, settings, processor)).encode()).hexdigest()


@cache
def torch_edits() -> str:
    """A digest that tells builds of torch apart if they have one version. A wheel gives the same one on each host."""
    folder = Path(torch.__file__).parent
    is_built_in_place = folder.parent.name not in ("site-packages", "dist-packages")
    found = (os.stat(path) for path in sorted(_code_in(str(folder))))  # noqa: PTH116
    return hashlib.sha256(repr([(x.st_size, is_built_in_place and x.st_mtime_ns) for x in found]).encode()).hexdigest()


def _paths() -> Iterator[str]:
    for name in _PACKAGES:
        for folder in importlib.import_module(name).__path__:
            yield from _code_in(folder)
    yield from (spec.origin for spec in map(importlib.util.find_spec, _LIBRARIES) if spec and spec.origin)
    # This folder changes with each package that is installed, and torch loads some extensions unasked.
    yield str(Path(torch.__file__).parents[1])


def _code_in(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if _CODE.search(entry.name) and entry.is_file():
            yield entry.path
        elif entry.name not in _WITHOUT_CODE and entry.is_dir():
            yield from _code_in(entry.path)
