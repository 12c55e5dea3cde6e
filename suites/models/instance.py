"""Builds a declared model from a seed, with the same weights on every processor."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from farm.authoring import Model, describe_error

from ..generate.values import InputFiller
from ..torch_internals import ObservingMode, schema_arguments
from . import snapshot
from .snapshot import Place, Snapshot, copy_of
from .templates import tensors_by_path

#: These have a `dropout` of their own.
WITH_OWN_DROPOUT = (nn.RNNBase, nn.MultiheadAttention)
_UNIFORM, _NORMAL = ("uniform_",), ("normal_", "randn", "randn_like")
# A gradient is only rounding error if it is within this many epsilons of zero, beside the largest gradient.
_NEGLIGIBLE = 16


@dataclass(frozen=True, eq=False)
class Instance:
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The attributes that each call is given afresh.
    attributes: Mapping[Place, Any]
    #: Whether to run its backward pass, and what that raised if it was tried.
    gradient: bool = False
    backward_error: str = ""
    #: The parameters that do not affect the output, such as a bias before a batch norm.
    inert: frozenset[Tensor] = frozenset()

    def snapshot(self, settings: Mapping[Place, Any]) -> Snapshot:
        return snapshot.take(self.module, self.args, self.kwargs, {**self.attributes, **settings})

    @property
    def dtype(self) -> torch.dtype:
        tensors = [*self.module.parameters(), *self.snapshot({}).tensors]
        return next((x.dtype for x in tensors if x.is_floating_point()), torch.float32)


def instantiate(model: Model, seed: int) -> Instance:
    with seeded(seed), _PortableDraws(seed):
        module, args, kwargs = model.build()
        with model.reporting_errors(), torch.no_grad():
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(*args, **kwargs)
    with model.reporting_errors(), seeded(seed):
        if away := {x.device.type for x in snapshot.take(module, args, kwargs, {}).tensors} - {"cpu"}:
            raise ValueError(f"it has tensors on {min(away)}. Build it on the CPU, and the farm moves it.")
        for weight in module.parameters():
            # A loaded weight may be a view of its whole checkpoint, which each run would then copy.
            if weight.untyped_storage().nbytes() > weight.nbytes:
                weight.data = copy_of(weight)
        instance = Instance(module, args, kwargs, snapshot.stateful_attributes(module, args, kwargs) | _unfused(module))
        return _with_backward(instance) if model.gradient else instance


def _with_backward(instance: Instance) -> Instance:
    taken = instance.snapshot({})
    tensors = inputs_for(taken, gradient=True)
    try:
        torch.autograd.backward(*cotangents_for(taken.run(tensors)["output"]))
    except RuntimeError as error:
        # Code for inference may overwrite what autograd has saved.
        return replace(instance, backward_error=describe_error(error))
    pairs = zip(taken.tensors, tensors, strict=True)
    gradients = {own: x.grad for own, x in pairs if x.is_leaf and x.grad is not None and x.numel()}
    sizes = {own: x.to_dense().norm(torch.inf).item() for own, x in gradients.items()}
    floor = _NEGLIGIBLE * max(sizes.values(), default=0)
    inert = frozenset(own for own, size in sizes.items() if size < floor * torch.finfo(own.dtype).eps)
    return replace(instance, gradient=True, inert=inert)


def cotangents_for(output: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors of a model's output that have gradients, and those gradients, at the scale that a mean gives them."""
    ends, rng = [x for _, x in tensors_by_path(output) if x.requires_grad], np.random.default_rng(0)
    return ends, [InputFiller(tuple(x.shape), rng).tensor("uniform", x.dtype) / max(x.numel(), 1) for x in ends]


def inputs_for(taken: Snapshot, gradient: bool) -> list[Tensor]:
    """Tensors for one run. Gradients go to the tensors that ask for them, or if none does, to the float arguments."""
    wanted = {id(x) for x in taken.tensors if x.requires_grad}
    if not wanted:
        own = {id(x) for x in (*taken.module.parameters(), *taken.module.buffers())}
        wanted = {id(x) for x in taken.tensors if x.is_floating_point() and x.isfinite().all()} - own

    def prepare(tensor: Tensor) -> Tensor:
        if isinstance(tensor, nn.Parameter):
            return tensor.detach().requires_grad_(gradient and id(tensor) in wanted)
        # A module may write to its argument, which autograd forbids for a leaf.
        return copy_of(tensor).requires_grad_().clone() if gradient and id(tensor) in wanted else copy_of(tensor)

    return list(map(prepare, taken.tensors))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def _unfused(module: nn.Module) -> dict[Place, Any]:
    """Settings under which torch's own layers compute the same in the way that they do in training.

    For inference, a transformer layer may become one private op that zeroes the padding, and cuDNN's RNNs keep nothing
    for a backward pass.
    """
    settings: dict[Place, Any] = {}
    for part in module.modules():
        if not part.training and isinstance(part, (*WITH_OWN_DROPOUT, nn.TransformerEncoderLayer)):
            settings[part, "training"] = True
            settings |= {(part, "dropout"): 0.0} if isinstance(part, WITH_OWN_DROPOUT) else {}
    return settings


class _PortableDraws(ObservingMode):
    """Draws with NumPy where torch's numbers depend on the processor. `nn.init` hides its draws from other modes."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._rng = np.random.default_rng(seed % 2**63)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in (*_UNIFORM, *_NORMAL):
            return func(*args, **kwargs)
        tensor = args[0] if name.endswith("_") else func(*args, **kwargs)
        if not (tensor.is_cpu and tensor.is_floating_point()):
            return func(*args, **kwargs)
        given = dict(zip((x.name for x in schema_arguments(func)), args, strict=False)) | kwargs
        if name in _UNIFORM:
            low, high = given.get("from", 0.0), given.get("to", 1.0)
            numbers = self._rng.random(tensor.numel()) * (high - low) + low
        else:
            numbers = self._rng.standard_normal(tensor.numel()) * given.get("std", 1.0) + given.get("mean", 0.0)
        return tensor.copy_(torch.from_numpy(numbers).view(tensor.shape))
