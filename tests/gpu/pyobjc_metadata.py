"""What PyObjC's package says of Metal, read from its macOS wheel on any system."""

import contextlib
import sys
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from tests.conftest import need

#: `make install` puts the wheel here.
FOLDER = Path(sys.prefix, "pyobjc")

#: PyObjC lists only selectors that need annotating, and asks the Objective-C runtime about the rest.
#: These were compared with Apple's metal-cpp headers, and test_on_device.py asks a Mac about them.
UNLISTED = {
    "MTLCompileOptions": ["setLanguageVersion:", "setMathMode:", "setMathFloatingPointFunctions:"],
    "MTLComputePipelineReflection": ["bindings"],
    "MTLTextureDescriptor": ["setArrayLength:", "setStorageMode:", "setTextureType:", "setUsage:"],
}


@dataclass(frozen=True)
class Metadata:
    selectors: dict[str, dict]
    constants: dict[str, int]
    functions: set[str]


@cache
def metadata():
    wheels = sorted(FOLDER.glob("pyobjc_framework_[mM]etal-*.whl"))
    need(wheels, f"the macOS wheel of pyobjc-framework-Metal in {FOLDER}, which `make install` downloads")
    with zipfile.ZipFile(wheels[-1]) as wheel:
        code = wheel.read("Metal/_metadata.py")
    selectors, names = {}, {}

    def register(owner, selector, facts):
        selectors[selector.decode()] = facts

    with stand_in_modules(objc=mock.MagicMock(arch="arm64", registerMetaDataForSelector=register)):
        exec(code, names)
    pairs = (entry.split("@") for entry in names["enums"].strip("$").split("$"))
    constants = {name: int(value) for name, value in pairs if value.lstrip("-").isdigit()}
    return Metadata(selectors, constants, set(names["functions"]))


@contextlib.contextmanager
def stand_in_modules(**modules):
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        yield
