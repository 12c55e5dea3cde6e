"""An operator with its samples: all that is needed to turn a twist into a call, and to try it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farm import Call
from farm.authoring.suite import leaves, map_leaves

from ...generate import variants
from ..opinfo import Sample
from .mutation import TARGET, Mutation, Shape, tensors_of
from .sandbox import Attempts


@dataclass(frozen=True)
class SampledOperator:
    #: The operator's call in a dtype, without arguments.
    model: Callable[[str], Call]
    in_place: Callable[..., Any] | None
    #: By name, in the dtype `source`.
    samples: Mapping[str, Sample]
    source: str
    _shapes: dict[str, list[Shape]] = field(default_factory=dict, init=False)

    def call(self, twist: Mutation, dtype: str, rng: np.random.Generator) -> Call:
        call = self.model(dtype)
        made = twist.apply(self.samples[twist.sample], getattr(torch, dtype), rng, call.traits.pointwise)
        call = replace(call, args=made.args, kwargs=made.kwargs)
        target = twist.layouts.get(TARGET)
        if twist.variant in ("out", "aten_out"):
            return variants.with_out(variants.lowered(call) if twist.variant == "aten_out" else call, target)
        if twist.variant == "inplace":
            assert self.in_place is not None
            return variants.in_place(call, self.in_place)
        if twist.variant == "gradient":
            return variants.with_gradient(call, twist.differentiated, target, rng)
        return replace(call, invalid="structure") if twist.variant == "error" else call

    def shapes(self, twist: Mutation) -> list[Shape]:
        if twist.sample not in self._shapes:
            self._shapes[twist.sample] = [tuple(x.shape) for x in tensors_of(self.samples[twist.sample])]
        return [twist.shapes.get(n, shape) for n, shape in enumerate(self._shapes[twist.sample])]

    def elements(self, twist: Mutation) -> int:
        return max(map(math.prod, self.shapes(twist)), default=0)


@dataclass(frozen=True)
class Accepted:
    """What a call that was tried did."""

    #: Its outputs, on the meta device, since thousands of trials are remembered.
    tensors: list[Tensor]
    #: The tensors that it changed.
    written: frozenset[int]
    random: bool
    sparse: bool


class Prober:
    """Tries twists on the CPU. It belongs in a sandbox."""

    def __init__(self, subject: SampledOperator, attempts: Attempts) -> None:
        self.subject = subject
        self._attempts = attempts
        self._known: dict[tuple[str, str], Accepted | Exception] = {}

    def __call__(self, twist: Mutation, dtype: str | None = None) -> Accepted | Exception:
        dtype = dtype or self.subject.source
        key = (repr(twist), dtype)
        if key not in self._known:
            self._known[key] = self._attempts(lambda: self._try(twist, dtype))
        return self._known[key]

    def accepts(self, twist: Mutation, dtype: str | None = None) -> bool:
        return isinstance(self(twist, dtype), Accepted)

    def infers(self, twist: Mutation) -> bool:
        """Whether the meta device accepts it. It checks shapes that some CPU kernels take on trust."""

        def attempt() -> None:
            made = twist.outline(self.subject.samples[twist.sample], getattr(torch, self.subject.source))
            self.subject.model(self.subject.source).function(*made.args, **made.kwargs)

        return self._attempts(attempt) is None

    def always_refuses(self, twist: Mutation) -> bool:
        """Whether the CPU also refuses it with zeros after each tensor, and not for what it read past an end."""

        def attempt() -> None:
            call = self.subject.call(twist, self.subject.source, np.random.default_rng(0))
            args, kwargs = map_leaves(_followed_by_zeros, (call.args, dict(call.kwargs)))
            call.function(*args, **kwargs)

        return type(self._attempts(attempt)) is type(self(twist))

    def ops(self, twist: Mutation) -> int:
        """How many ATen ops do the work of a twist that is accepted."""

        def attempt() -> int:
            call = self.subject.call(twist, self.subject.source, np.random.default_rng(0))
            args, kwargs = _cloned(call)
            with variants.ComputeOpRecorder() as work:
                call.function(*args, **kwargs)
            return len(work.calls)

        return counted if isinstance(counted := self._attempts(attempt), int) else 1

    def _try(self, twist: Mutation, dtype: str) -> Accepted:
        call = self.subject.call(twist, dtype, np.random.default_rng(0))
        args, kwargs = _cloned(call)
        inputs = tensors_of(Sample(args, kwargs))
        wanted = [inputs[n].requires_grad_() for n in twist.differentiated]
        state = torch.get_rng_state()
        outputs = list(leaves([call.function(*args, **kwargs, **({} if call.out is None else {"out": call.out}))]))
        if any(output is NotImplemented for output in outputs):
            raise TypeError("it takes no such operand")
        if wanted:
            ends = [x for x in outputs if isinstance(x, Tensor) and x.requires_grad]
            torch.autograd.grad(ends, wanted, [torch.ones_like(x) for x in ends])
        if call.out is not None and [x.data_ptr() for x in outputs] != [x.data_ptr() for x in leaves([call.out])]:
            raise TypeError("it ignores out=")
        if call.in_place:
            (model,) = variants.outputs_of(call)
            if (model.shape, model.dtype) != (call.args[0].shape, call.args[0].dtype):
                raise TypeError("its answer does not fit its first argument")
        pairs = enumerate(zip(call.tensors(), inputs, strict=True))
        changed = (n for n, (x, y) in pairs if x.dtype == torch.float32 and not x.equal(y))
        tensors = [x for x in outputs if isinstance(x, Tensor)]
        return Accepted(
            [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors],
            frozenset(changed),
            random=not torch.equal(state, torch.get_rng_state()),
            sparse=any(x.layout != torch.strided for x in tensors),
        )


def _cloned(call: Call) -> Any:
    return map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, (call.args, dict(call.kwargs)))


def _followed_by_zeros(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    return leaf.new_zeros(4 * leaf.numel() + 64)[: leaf.numel()].view(leaf.shape).copy_(leaf)
