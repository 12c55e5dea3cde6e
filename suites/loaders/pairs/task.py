"""A reference with its example. It makes the calls, and keeps them and their references for the next candidate."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from farm import Call, Traits
from farm.authoring.reference_cache import with_cache
from farm.authoring.suite import tensor_keys
from farm.model.verification import TaskSpec

from ...generate import variants
from ...generate.layouts import with_layout
from ...generate.sweep import TARGET, SweepPoint
from .answers import dtype_of
from .domains import Domain
from .example import STATE, Example
from .kernelbench import load_task
from .modules import state_of
from .space import Space, infer_space
from .weights import redrawn

#: The variants that are not points of the sweep: the example as it was given, and random layers in training mode.
EXAMPLE, TRAINING = "attached", "training"

# The kept calls may cost this much in all, in the probe's unit. With their references, that is under 1 GiB.
_MAX_KEPT_COST = 1 << 24


@dataclass(frozen=True)
class Weights:
    """Whether a reference's parameters and buffers are passed to both as arguments, and which are drawn anew."""

    shared: bool = False
    redrawn: frozenset[str] = frozenset()
    #: Those that the candidate holds in another form. It cannot give their gradients.
    unmatched: tuple[str, ...] = ()
    #: Whether some keep their values, because a copy of them is held.
    have_copies: bool = False


class TaskCalls:
    def __init__(self, spec: TaskSpec, keeps_calls: bool) -> None:
        self.spec = spec
        loaded = load_task(spec.reference) if isinstance(spec.reference, Path) else (spec.reference, spec.example)
        self.reference = loaded[0]
        self.example: Example = loaded[1]
        self.dtype = dtype_of(self.example.tensors.values())
        self._calls: dict[object, Call] = {}
        self._kept_cost, self._max_kept_cost = 0.0, _MAX_KEPT_COST if keeps_calls else 0

    def forget_calls(self) -> None:
        self._calls, self._kept_cost = {}, 0.0

    @cached_property
    def space(self) -> Space:
        with torch.random.fork_rng(devices=[]):
            return infer_space(self.reference, self.example)

    def training_at(self, point: SweepPoint) -> bool | None:
        return None if point.variant == TRAINING else self.space.prober.training

    def call(self, space: Space, name: str, point: SweepPoint, weights: Weights, seed: int) -> Call:
        """The call of the reference at a point. Its inputs depend on the point's name, and not on any candidate."""
        if (key := (name, *space.extents(point.sizes).values(), weights, seed)) not in self._calls:
            call = self.new_call(space, name, point, weights, seed, {})
            if (cost := space.trial(point.sizes).cost) + self._kept_cost > self._max_kept_cost:
                return call
            self._kept_cost += cost
            self._calls[key] = call
        return self._calls[key]

    def new_call(
        self, space: Space, name: str, point: SweepPoint, weights: Weights, seed: int, given: Mapping[str, Tensor]
    ) -> Call:
        """`given` has the values of some of the weights."""
        rng = np.random.default_rng(zlib.crc32(f"{name} {seed}".encode()))
        prober, extents = space.prober, space.extents(point.sizes)
        is_example = point.variant == EXAMPLE
        tensors = dict(prober.own_tensors()) if is_example else prober.draw(extents, space.domains, point.values, rng)
        if point.layout and point.layout[0] != TARGET:
            tensors[str(point.layout[0])] = with_layout(tensors[str(point.layout[0])], point.layout[1])
        own = state_of(prober.instance(extents)) if weights.shared else {}
        state = {STATE + key: given.get(key, x).detach().cpu().view(x.shape) for key, x in own.items()}
        if not is_example:
            state |= {STATE + key: redrawn(key, x, seed) for key, x in own.items() if key in weights.redrawn}
        args, kwargs = self.example.arguments(extents, tensors)
        reference = prober.function(extents, {key: key for key in own}, self.training_at(point))
        call = Call(
            "", self.dtype, reference, args, kwargs | state, reference=reference, sizes=point.sizes, custom=True
        )
        buffers = [state[STATE + key] for key, x in own.items() if not isinstance(x, nn.Parameter)]
        constrained = [x for key, x in tensors.items() if space.domains[key] != Domain()]
        constrained += state.values() if weights.have_copies else buffers
        keys = zip(tensor_keys(call.args, call.kwargs), call.tensors(), strict=True)
        fixed = tuple(key for key, x in keys if any(x is other for other in constrained))
        call = replace(call, traits=Traits(fixed=fixed, support=_anything if point.variant == TRAINING else None))
        if point.variant == "gradient":
            left = [*buffers, *(x for key, x in state.items() if key.removeprefix(STATE) in weights.unmatched)]
            wanted = (n for n, x in enumerate(call.tensors()) if _has_gradient(x) and not any(x is y for y in left))
            layout = point.layout[1] if point.layout and point.layout[0] == TARGET else None
            call = variants.with_gradient(call, tuple(wanted), layout, rng)
        return with_cache(call)


def _has_gradient(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _anything(call: Call, draw: Tensor) -> Tensor:
    return torch.ones(draw.shape, dtype=torch.bool)
