"""Runs a model forward and backward on the CPU, and describes each distinct ATen call that it makes.

Some arguments of a backward op must agree with each other. `native_layer_norm_backward` takes an input and that input's
mean, and `max_pool2d_with_indices_backward` takes an index into each window. So the recipe of such a call includes the
forward call that saved those tensors, and a worker computes them again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from farm.authoring import leaves

from ..torch_internals import ObservingMode, schema_arguments
from .aten_call import AtenCall, encode
from .instance import Instance, cotangents_for, inputs_for, seeded
from .tensor_recipe import TensorRecipe, offset_of

# These are autograd's bookkeeping.
_IGNORED = ("alias", "detach", "detach_", "is_same_size", "lift_fresh", "resize_", "set_")
# The names that a backward op has for the output of its forward op.
_OUTPUT_NAMES = ("out", "output", "result")


def record(instance: Instance) -> list[AtenCall]:
    """The calls in the order in which they are first made."""
    taken = instance.snapshot({})
    tensors, recorder = inputs_for(taken, instance.gradient), _Recorder()
    with seeded(0), recorder:
        output = taken.run(tensors)["output"]
    ends, cotangents = cotangents_for(output)
    recorder.is_backward = True
    with seeded(0), recorder:
        torch.autograd.backward(ends, cotangents)
    return list(recorder.calls.values())


@dataclass(frozen=True)
class _Forward:
    call: AtenCall
    #: Its tensors and then its outputs. Holding them keeps their addresses from being used again.
    tensors: Sequence[Tensor | None]


class _Recorder(ObservingMode):
    def __init__(self) -> None:
        super().__init__()
        self.is_backward = False
        #: By all that makes a call distinct.
        self.calls: dict[str, AtenCall] = {}
        #: By the place in memory of each output: its call, and its position among the outputs.
        self._made_by: dict[object, tuple[_Forward, int]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if "empty" in name:
            # A recipe must not depend on what the memory held.
            return func(*args, **kwargs).zero_()
        tensors = list({id(x): x for x in leaves((args, kwargs)) if isinstance(x, Tensor)}.values())
        if func.namespace != "aten" or name in _IGNORED or any(x.layout != torch.strided for x in tensors):
            return func(*args, **kwargs)
        positions = {id(x): n for n, x in enumerate(tensors)}
        encoded = (
            encode(args, positions),
            {key: encode(x, positions) for key, x in kwargs.items() if key != "generator"},
        )
        key = json.dumps([func.__name__, encoded, [(x.shape, x.stride(), str(x.dtype), offset_of(x)) for x in tensors]])
        # The op may write to its tensors, so they are described first.
        recipes = [] if key in self.calls else list(map(TensorRecipe.of, tensors))
        state = torch.get_rng_state()
        returned = func(*args, **kwargs)
        outputs = [x if isinstance(x, Tensor) and x.layout == torch.strided else None for x in leaves([returned])]
        if key not in self.calls:
            is_random = kwargs.get("generator") is not None or not torch.equal(state, torch.get_rng_state())
            size = sum(x.numel() for x in outputs if x is not None)
            call = AtenCall(func.__name__, *encoded, recipes, _dtype_of([*tensors, *outputs]), size, is_random)
            self.calls[key] = self._with_forward(call, func, args, tensors) if call.is_backward else call
        if not (self.is_backward or func.is_view or self.calls[key].is_random):
            forward = _Forward(self.calls[key], [*tensors, *outputs])
            self._made_by |= {_place(x): (forward, n) for n, x in enumerate(outputs) if x is not None and x.numel()}
        return returned

    def _with_forward(self, call: AtenCall, func: Any, args: Any, tensors: Sequence[Tensor]) -> AtenCall:
        """The forward call is the one with a further output among the arguments, or with its first as the `output`."""
        named = zip((x.name for x in schema_arguments(func)), args, strict=False)
        made = [(name, *self._made_by[_place(x)]) for name, x in named if _place(x) in self._made_by]
        saved = [forward for _, forward, position in made if position]
        saved += [forward for name, forward, _ in made if name in _OUTPUT_NAMES]
        if not saved:
            return call
        # An input may be a further output of another op too. In a schema, the saved tensors come after the inputs.
        forward = saved[-1]
        theirs = {_place(x): n for n, x in enumerate(forward.tensors) if x is not None and x.numel()}
        shared = [(n, theirs[_place(x)]) for n, x in enumerate(tensors) if _place(x) in theirs]
        return replace(call, forward=forward.call, shared=shared)


def _place(value: Any) -> object:
    """Autograd hands a backward op new tensor objects for the same memory."""
    return (value.data_ptr(), value.shape, value.stride(), value.dtype) if isinstance(value, Tensor) else None


def _dtype_of(tensors: Sequence[Tensor | None]) -> str:
    dtypes = [x.dtype for x in tensors if x is not None]
    first = next((x for x in dtypes if x.is_floating_point or x.is_complex), dtypes[0] if dtypes else torch.float32)
    return str(first).removeprefix("torch.")
