"""Tries a reference at other sizes, to learn whether it takes them and what they cost.

It runs on the CPU. The meta device would be cheaper, but it accepts shapes that do not fit, such as a convolution with
the wrong number of channels.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from farm.authoring import describe_error, leaves, outputs_by_path

from ...torch_internals import ObservingMode
from .domains import Domain
from .example import MAX_ELEMENTS, Example, Extents
from .modules import Instances, as_reference, construct, state_of
from .placement import on_cpu

Domains = Mapping[str, Domain]

# A cost is the number of elements that the judge has to handle. These are the costs of other things, in that unit.
_COST_OF_AN_OP, _MULTIPLICATIONS_PER_ELEMENT = 500, 32
#: A probe is abandoned at this cost.
MAX_COST = 8 * MAX_ELEMENTS


@dataclass(frozen=True)
class Trial:
    """What the reference did. If it raised, `error` says what."""

    error: str = ""
    cost: float = math.inf
    has_nan: bool = False
    random: bool = False

    def __bool__(self) -> bool:
        return not self.error


class Prober:
    def __init__(self, reference: Any, example: Example) -> None:
        self.example = example
        self._reference = reference
        #: The mode to run a module in. None leaves it as it is.
        self.training: bool | None = None
        self._trials: dict[object, Trial] = {}
        self._own = lru_cache(maxsize=1)(example.load or dict)
        self._instances = Instances(reference, "cpu")

    def instance(self, extents: Extents) -> Any:
        """The reference, constructed for these sizes if it is a class."""
        return self._instances.get(self.example, extents)

    def function(self, extents: Extents, names: Mapping[str, str], training: bool | None) -> Callable[..., Any]:
        """The reference as a function on the CPU. It takes the state in `names` as keyword arguments."""
        instance = self.instance(extents)
        function = as_reference(instance, names, training) if isinstance(instance, nn.Module) else instance
        return on_cpu(function) if torch.accelerator.is_available() else function

    def state_shapes(self, extents: Extents) -> list[torch.Size] | None:
        """The shapes of the weights, without allocating them. None if the constructor refuses these sizes."""
        try:
            is_class = isinstance(self._reference, type)
            module = construct(self._reference, self.example.init(extents), "meta") if is_class else self._reference
        except Exception:  # noqa: BLE001
            return None
        return [x.shape for x in state_of(module).values()]

    def elements(self, extents: Extents) -> int:
        """How many elements the arguments and the weights have."""
        shapes = [
            *(self.example.shape(name, extents) for name in self.example.tensors),
            *(self.state_shapes(extents) or ()),
        ]
        return sum(map(math.prod, shapes))

    def own_tensors(self) -> Mapping[str, Tensor]:
        return self._own()

    def draw(self, extents: Extents, domains: Domains, values: str, rng: Generator) -> dict[str, Tensor]:
        tensors = {}
        for name, model in self.example.tensors.items():
            domain = domains[name]
            if domain.below:
                high = min(domain.high or math.inf, extents[domain.below])
                domain = replace(domain, low=min(domain.low or 0, high - 1), high=high)
            if domain.structure == "kept":
                tensors[name] = self.own_tensors()[name].contiguous()
            else:
                tensors[name] = domain.draw(name, self.example.shape(name, extents), model.dtype, values, rng)
        return tensors

    def run(self, extents: Extents, domains: Domains) -> Trial:
        if (key := (*extents.values(), *domains.values(), self.training)) not in self._trials:
            self._trials[key] = self._try(extents, domains)
        return self._trials[key]

    def sample(self, extents: Extents, domains: Domains) -> dict[str, Tensor]:
        return {name: x.clone() for name, x in self.draw(extents, domains, "uniform", np.random.default_rng(0)).items()}

    def call(self, extents: Extents, tensors: Mapping[str, Tensor]) -> Any:
        args, kwargs = self.example.arguments(extents, tensors)
        # The fused kernels of attention do not check that their arguments fit together.
        with sdpa_kernel(SDPBackend.MATH):
            return self.function(extents, {}, self.training)(*args, **kwargs)

    def errors(self) -> list[str]:
        """What the reference has raised so far, in order."""
        return [trial.error for trial in self._trials.values() if trial.error]

    def _try(self, extents: Extents, domains: Domains) -> Trial:
        try:
            tensors = self.sample(extents, domains)
            given, before = (*tensors.values(), *state_of(self.instance(extents)).values()), torch.get_rng_state()
            with _CostMeter(sum(x.numel() for x in given)) as meter:
                returned = self.call(extents, tensors)
        except Exception as error:  # noqa: BLE001
            return Trial(describe_error(error))
        outputs = [x for x in outputs_by_path(returned).values() if isinstance(x, Tensor)]
        has_nan = any(bool(x.isnan().any()) for x in outputs)
        return Trial("", meter.cost, has_nan, not torch.equal(before, torch.get_rng_state()))


class _CostMeter(ObservingMode):
    def __init__(self, cost: float) -> None:
        super().__init__()
        self.cost = cost

    def observe(self, func: Any, args: Any, returned: Any) -> None:
        if func.is_view:
            return
        made = sum(x.numel() for x in leaves([returned]) if isinstance(x, Tensor))
        self.cost += _COST_OF_AN_OP + made
        if torch.Tag.pointwise not in func.tags:
            # An M x K matrix times a K x N one takes sqrt(MK * KN * MN) multiplications.
            *_, second, first = [0, 0, *sorted(x.numel() for x in leaves(args) if isinstance(x, Tensor))]
            self.cost += math.sqrt(first * second * made) / _MULTIPLICATIONS_PER_ELEMENT
        if self.cost > MAX_COST:
            raise MemoryError("it is too large to run in float64 on the CPU")
