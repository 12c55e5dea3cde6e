"""The rarer public names, for backends and for suites that build their own `Call`s. The common ones are in `farm`.

Every submodule is private. Importing this package loads only the standard library.
"""

from .backend import (
    BackendOptions,
    CallOutputs,
    Context,
    DeviceAbsent,
    DeviceInfo,
    Fault,
    Rejected,
    ReproTemplate,
    describe_error,
    run_call,
)
from .builtin import Builtin
from .inputs import Choice, ScalarInput, TensorInput
from .model import Model, Submodule
from .outputs import outputs_by_path
from .program import Program
from .recipe import Recipe
from .suite import POISON, Backward, Kind, leaves, map_leaves
from .triton_kernels import autotune_configs

__all__ = [
    "POISON",
    "BackendOptions",
    "Backward",
    "Builtin",
    "CallOutputs",
    "Choice",
    "Context",
    "DeviceAbsent",
    "DeviceInfo",
    "Fault",
    "Kind",
    "Model",
    "Program",
    "Recipe",
    "Rejected",
    "ReproTemplate",
    "ScalarInput",
    "Submodule",
    "TensorInput",
    "autotune_configs",
    "describe_error",
    "leaves",
    "map_leaves",
    "outputs_by_path",
    "run_call",
]
