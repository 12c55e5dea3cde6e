"""Remembers the answers that have passed, so that a host judges each of them once, for all backends and runs.

The backend always runs. If it returns, bit for bit, what has passed before for the same case, inputs, promise and
references, the judge would only repeat itself. Anything else is judged, and so is every answer that did not pass.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from farm import Backend, Call, Case
from farm.authoring import CallOutputs
from farm.model import Result, Verdict, WorstElement
from farm.model.protocol import WorkerSpec
from farm.system.record_cache import RecordCache

from .reference_build import reference_build
from .tensors import pieces

#: Set this variable to 0 to judge every answer.
SWITCH = "FARM_VERDICT_CACHE"
# 512 MiB in all. A file holds the largest group of `standard`.
_FILES, _FILE_BYTES = 1024, 512 << 10
# No hard case has a larger output. A wrong one may be a huge view, of which the judge would only read the shape.
_MAX_ELEMENTS = 1 << 24


class VerdictCache:
    """The passes that one executor can look up, and may add to."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._records = RecordCache("verdicts", _FILES, _FILE_BYTES)
        # Only these suites' cases are fixed by code that `reference_build` sees.
        self._suites = {x.name for x in spec.suites if x.path is None and x.implementation.startswith("farm.")}
        # A user's code may have changed torch itself, and the references with it. They could then pass a wrong answer.
        self._writes = spec.backend.is_built_in and len(self._suites) == len(spec.suites)

    @cached_property
    def _build(self) -> str | None:
        with contextlib.suppress(OSError):
            return None if os.environ.get(SWITCH) == "0" else reference_build()
        return None

    def known_passes(self, case: Case, call: Call, inputs: int, backend: Backend) -> "KnownPasses | None":
        """None if the verdict may depend on more than one answer, or on more than the build. `inputs` is a digest."""
        is_torch_op = not (call.custom or call.kernel or call.builtin or call.program)
        # The judge asks a random operator for many more answers.
        if case.suite not in self._suites or not is_torch_op or call.traits.support or self._build is None:
            return None
        rules = (self._spec.backend.promise, sorted(backend.narrows), backend.keeps_views)
        question = repr((self._build, case.id, case.recipe, self._spec.seed, inputs, rules))
        return KnownPasses(self._records, f"{case.op} {case.dtype}", question, self._writes)


@dataclass(frozen=True)
class KnownPasses:
    """The answers to one case that have passed."""

    records: RecordCache
    topic: str
    #: All that the verdict depends on, except the answer.
    question: str
    writes: bool

    def result(self, observed: CallOutputs, judge: Callable[[], Result]) -> Result:
        """What `judge` returns. It is not called if this answer has passed before."""
        state = hashlib.sha256(self.question.encode())
        try:
            _hash_answer(observed, state.update)
        except (_Unreadable, RuntimeError):
            return judge()
        key = state.hexdigest()[:32].encode()
        if record := self.records.get(self.topic, key):
            return _decode(record)
        if (result := judge()).verdict.status == "pass" and self.writes:
            self.records.put(self.topic, key, _encode(result))
        return result


class _Unreadable(Exception):
    """The answer has a tensor whose bits cannot simply be read."""


def _hash_answer(answer: CallOutputs, update: Callable[[bytes], None]) -> None:
    """Takes in every field, so that one that is added later is not forgotten."""
    fields: dict[str, Any] = vars(answer) | {x: len(vars(answer)[x]) for x in ("outputs", "inputs", "repeats")}
    tensors = (*answer.outputs, *answer.inputs)
    update(repr((fields, [x if x is None else _outline(x) for x in tensors])).encode())
    for tensor in tensors:
        for piece in () if tensor is None else pieces(tensor):
            update(piece)
    for repeat in answer.repeats:
        _hash_answer(repeat, update)


def _outline(tensor: Tensor) -> tuple[object, ...]:
    if type(tensor) is not Tensor or not tensor.is_cpu or tensor.is_quantized or tensor.numel() > _MAX_ELEMENTS:
        raise _Unreadable
    return tensor.dtype, *tensor.shape, tensor.stride() if tensor.layout == torch.strided else tensor.layout


def _encode(result: Result) -> bytes:
    verdict = result.verdict
    worst = verdict.worst and list(vars(verdict.worst).values())
    row = [verdict.message, verdict.rule, verdict.error, verdict.ulp, worst, verdict.detail]
    return json.dumps([*row, result.aten, result.promise]).encode()


def _decode(record: bytes) -> Result:
    message, rule, error, ulp, worst, detail, aten, promise = json.loads(record.decode())
    if worst:
        output, index, expected, observed, inputs = worst
        worst = WorstElement(output, tuple(index), expected, observed, tuple(inputs))
    return Result("", Verdict("pass", message, None, rule, error, ulp, worst, detail), aten=tuple(aten), promise=promise)
