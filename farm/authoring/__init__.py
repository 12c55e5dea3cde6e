"""What authors of kernels, suites and backends use. The common names are in `farm`, and the rarer ones are here."""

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

__all__ = [
    "BackendOptions",
    "CallOutputs",
    "Context",
    "DeviceAbsent",
    "DeviceInfo",
    "Fault",
    "Rejected",
    "ReproTemplate",
    "describe_error",
    "run_call",
]
