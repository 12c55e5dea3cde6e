"""What a case did on a worker, and what that worker promised."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict, get_args

# The store keeps a status, a reason and a rule as its position in these lists: only ever append.
Status = Literal["pass", "fail", "crash", "timeout", "unsupported", "bypassed", "unjudged", "missing"]
Reason = Literal[
    "values",
    "accuracy",
    "shape",
    "dtype",
    "layout",
    "gradient",
    "input-changed",
    "out-of-bounds",
    "unwritten",
    "race",
    "raised",
    "not-raised",
    "build",
    "assertion",
    "setup",
    "teardown",
    "collection",
    "unexpected-pass",
    "aliased",
]
Rule = Literal["structure", "exact", "ulp", "budget", "property", "promise"]

STATUSES: tuple[Status, ...] = get_args(Status)
REASONS: tuple[Reason, ...] = get_args(Reason)
RULES: tuple[Rule, ...] = get_args(Rule)

FAILURES: tuple[Status, ...] = ("fail", "crash", "timeout")
JUDGED: tuple[Status, ...] = ("pass", *FAILURES)

# `error` and `ulp` are capped so that they stay finite, in JSON and in a 32-bit column.
ERROR_CAP = 1e30

#: In a result's log, faulthandler's stack of a crash or a hang follows this, with the innermost frame first.
STACK_TITLE = "(most recent call first):"


def backend_of(column: str) -> str:
    """`opencl` for the column `opencl.pocl`, and for the column `opencl`."""
    return column.partition(".")[0]


@dataclass(frozen=True)
class Promise:
    """What a kernel or a backend guarantees. It is judged by this in place of the farm's own limits.

    An answer may miss by `ulp` units in the last place or by `absolute`, whichever is more.
    """

    ulp: float | None = None
    absolute: float | None = None
    finite_only: bool = False
    flushes_subnormals: bool = False
    accumulator: str | None = None

    def __post_init__(self) -> None:
        for name in ("ulp", "absolute"):
            limit = getattr(self, name)
            if limit is not None and not 0 < limit < float("inf"):
                raise ValueError(f"a promised {name} must be a positive number, not {limit!r}")
        accumulators = ("float16", "bfloat16", "float32", "float64")
        if self.accumulator not in (None, *accumulators):
            raise ValueError(f"accumulator {self.accumulator!r} is not one of {', '.join(accumulators)}")

    def __or__(self, other: Promise) -> Promise:
        """Both promises together. If both set a field, `other` wins."""
        if not any(vars(other).values()):
            return self
        return Promise(**{f.name: getattr(other, f.name) or getattr(self, f.name) for f in fields(self)})

    def __str__(self) -> str:
        given = ((name, value) for name, value in vars(self).items() if value)
        return " ".join(name if value is True else f"{name}={value}" for name, value in given)


@dataclass(frozen=True)
class WorstElement:
    """The element that used most of its allowance. Values are text, so that NaN and -0.0 survive."""

    output: int
    index: tuple[int, ...]
    expected: str
    observed: str
    inputs: tuple[str, ...] = ()


class ShrunkProgram(TypedDict):
    """What is left of a failing program once nothing more can be removed."""

    source: str
    #: The ATen ops that it calls, those of them that are pointwise, and what else it needs, such as `symbolic sizes`.
    aten: list[str]
    pointwise: list[str]
    features: list[str]
    #: The ops that only stand for steps whose op does not matter.
    stand_ins: list[str]


class Detail(TypedDict, total=False):
    """What only some results have. It is stored as JSON, and a user's suite may add keys through `Call.detail`."""

    #: For a failure: a line for each argument, where the wrong elements lie, and the worst of them.
    inputs: list[str]
    where: str
    elements: list[dict[str, Any]]
    #: How far the worst element was allowed to be from its reference.
    allowed: float
    #: Set if torch gives the same failure without the backend's `context`.
    in_torch: bool
    #: For a failure of a compiler or an exporter: the stage at which it first shows.
    stage: str
    #: For a failure of a program.
    shrunk: ShrunkProgram
    #: For a failure of a raw kernel: its name. The result's ATen ops are then only those of its reference.
    raw_kernel: str
    #: For a wrong model: the qualified name of the first wrong submodule, and its position among the calls to check.
    submodule: str
    submodule_call: int
    #: The ways in which the backend ran the call, where it has several.
    paths: list[str]
    #: How to make each input of an attached case.
    recipes: Any
    #: For a math function: its limit in ULP, and rows of [lowest exponent, inputs, failures, worst miss in ULP].
    #: Each row covers `binades` exponents.
    limit: float | None
    histogram: list[list[float]]
    binades: int


@dataclass(frozen=True)
class Verdict:
    """The outcome of a case, from the judge. After a crash or a timeout it comes from the supervisor."""

    status: Status
    message: str = ""
    reason: Reason | None = None
    rule: Rule | None = None
    error: float | None = None
    ulp: float | None = None
    worst: WorstElement | None = None
    detail: Detail | None = None

    @property
    def in_torch(self) -> bool:
        """Whether it is a failure that torch also gives without the backend's `context`."""
        return "in_torch" in (self.detail or ())


@dataclass(frozen=True)
class Result:
    """What one case did on one backend. `digest` identifies the bits of its inputs."""

    case: str
    verdict: Verdict
    duration: float = 0.0
    digest: int | None = None
    aten: tuple[str, ...] = ()
    promise: str = ""
    log: str = ""


@dataclass(frozen=True)
class Worker:
    """One backend on one device of one host. It takes cases only if `problem` is empty."""

    backend: str
    host: str
    device: str = ""
    driver: str = ""
    build: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    #: The ATen ops for which the device has kernels of its own.
    registered: tuple[str, ...] = ()
