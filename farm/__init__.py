"""The conformance farm.

The public Python API is the names below, and those in `farm.authoring.__all__`. Everything else is private.
Importing this package loads only the standard library, because executors import it too.
"""

import sys
from typing import TYPE_CHECKING

from farm.authoring.backend import Backend, Bypassed
from farm.authoring.device import Buffer, Device, Limits, Texture
from farm.authoring.inputs import choice, scalar, size, tensor
from farm.authoring.kernel import Kernel, kernel
from farm.authoring.model import CallablePackage
from farm.authoring.operator import Operator, operator
from farm.authoring.recipe import seeded
from farm.authoring.suite import Call, Suite, Traits, Unjudgeable, Unsupported, layout_of
from farm.model import Case, Depth, Group, Promise
from farm.model.errors import UsageError
from farm.verification import Task, assert_correct, verify
from farm.verification.report import Report

# `farm.model` is both the public decorator and a private package, which stays importable.
if TYPE_CHECKING:
    from farm.authoring.model import model
sys.modules["farm.model"].__class__ = CallablePackage

__version__ = "0.2.0"

__all__ = [
    "Backend",
    "Buffer",
    "Bypassed",
    "Call",
    "Case",
    "Depth",
    "Device",
    "Group",
    "Kernel",
    "Limits",
    "Operator",
    "Promise",
    "Report",
    "Suite",
    "Task",
    "Texture",
    "Traits",
    "Unjudgeable",
    "Unsupported",
    "UsageError",
    "assert_correct",
    "choice",
    "kernel",
    "layout_of",
    "model",
    "operator",
    "scalar",
    "seeded",
    "size",
    "tensor",
    "verify",
]
