"""Remembers the answers that have passed, so that a host judges each of them once, for all backends and runs.

The backend always runs. If it returns, bit for bit, what has passed before for the same case, inputs, promise and
references, the judge would only repeat itself. Anything else is judged, and so is every answer that did not pass.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from farm import Backend, Call, Case
from farm.authoring import CallOutputs
from farm.model import Result, Verdict, WorstElement
from farm.model.protocol import WorkerSpec

from .host_cache import HostCache, is_built_in
from .tensors import pieces

# One of this many files holds the largest group of `standard`.
_FILES = 1024
# No hard case has a larger output. A wrong one may be a huge view, of which the judge would only read the shape.
_MAX_ELEMENTS = 1 << 24


class VerdictCache:
    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._lines = HostCache(spec, "verdicts", _FILES)
        # The cache cannot tell when a user's reference has changed.
        self._suites = {x.name for x in spec.suites if is_built_in(x)}

    def known_passes(self, case: Case, call: Call, inputs: int, backend: Backend) -> KnownPasses | None:
        """None unless the call is one of torch's, which is judged by one answer. `inputs` is its digest."""
        is_torch_op = not (call.custom or call.kernel or call.builtin or call.program)
        # The judge asks a random operator for many more answers.
        if case.suite not in self._suites or not is_torch_op or call.traits.support:
            return None
        rules = (str(self._spec.backend.promise), sorted(backend.narrows), backend.keeps_views)
        question = repr((case.id, case.recipe, self._spec.seed, inputs, rules))
        return KnownPasses(self._lines, f"{case.op} {case.dtype}", question)


@dataclass(frozen=True)
class KnownPasses:
    """The answers to one case that have passed."""

    lines: HostCache
    topic: str
    #: All that the verdict depends on, except the build and the answer.
    question: str

    def result(self, observed: CallOutputs, judge: Callable[[], Result]) -> Result:
        """What `judge` returns. It is not called if this answer has passed before."""
        state = hashlib.sha256()
        try:
            _hash_answer(observed, state.update)
        except (_Unreadable, RuntimeError):
            return judge()
        key = self.question + state.hexdigest()
        if line := self.lines.get(self.topic, key):
            return _decode(line)
        if (result := judge()).verdict.status == "pass":
            self.lines.put(self.topic, key, partial(_encode, result))
        return result


class _Unreadable(Exception):
    """The answer has a tensor whose bits cannot simply be read."""


def _hash_answer(answer: CallOutputs, update: Callable[[bytes], None]) -> None:
    """Takes in every field that is set, so that one that is added later is not forgotten."""
    fields = {name: x for name, x in vars(answer).items() if x is not getattr(CallOutputs, name, None)}
    fields.update(outputs=len(answer.outputs), inputs=len(answer.inputs), repeats=len(answer.repeats))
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


def _decode(line: bytes) -> Result:
    message, rule, error, ulp, worst, detail, aten, promise = json.loads(line.decode())
    if worst:
        output, index, expected, observed, inputs = worst
        worst = WorstElement(output, tuple(index), expected, observed, tuple(inputs))
    return Result(
        "", Verdict("pass", message, None, rule, error, ulp, worst, detail), aten=tuple(aten), promise=promise
    )
