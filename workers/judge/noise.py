"""A dispatch mode that adds seeded rounding noise, to show how far a right answer may move."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from farm.authoring.suite import leaves, mapped

from ..dispatched import Transparent, body_key
from .formats import Array, Format, format_of, is_inexact, representable

_POOLED = 1 << 20
_LARGEST_STEP = 1 << 21

# ATen ops that round nothing. Noise on them would only widen the budget.
_EXACT = frozenset(
    """
    _conj_physical _local_scalar_dense _to_copy _unsafe_index _unsafe_masked_index _unsafe_view abs amax
    amin cat clamp clamp_max clamp_min clone constant_pad_nd copy diag_embed embedding empty_like fill
    flip full_like gather index index_select isinf isnan masked_fill masked_select max maximum min minimum
    neg new_empty new_empty_strided new_full new_ones new_zeros ones_like relu repeat resize roll sort
    stack tril triu where zero zeros_like
    """.split()
)
# These see the rounding of an intermediate, but must see an input as it is: `target == 1` has to hold.
_STEPS = frozenset(
    """
    eq ne lt le gt ge ceil floor round trunc sign
    """.split()
)


@dataclass
class Model:
    """How one call may legitimately round."""

    #: The format in which it may keep what one op passes to the next.
    storage: Format
    #: The relative size of the rounding inside one op.
    epsilon: float
    #: Whether to also follow each op into torch's own formula for it, where terms may cancel.
    formulas: bool = False
    #: Whether the whole call is pointwise, whatever its ops' tags say.
    pointwise: bool = False
    #: Whether a run without a seed really rounds each intermediate to the format that holds it.
    rounds: bool = False
    #: For each op in turn: how many terms it sums for an output, and how many of those are equal.
    reductions: list[tuple[int, int]] = field(default_factory=list)


class Noise(Transparent):
    """Perturbs what each ATen op reads and writes.

    An operand moves by the model's epsilon, and by more before a long reduction. If the storage format
    cannot hold it, then it is an intermediate or a scalar that may have been rounded to that format, and
    it also moves by half that format's epsilon.

    The first run of a model has no seed. It adds no noise, and measures the reductions.
    """

    def __init__(self, model: Model, seed: int | None) -> None:
        super().__init__()
        self._model = model
        self._generator = None if seed is None else np.random.default_rng(seed)
        self._reductions = iter(model.reductions)
        self._rounding = _Rounding()
        self.followed_a_formula = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.rstrip("_")
        if func.is_view or name in _EXACT or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if name in _STEPS:
            return self._with_moved_operands(func, args, kwargs, 0.0)
        operands = [x for x in leaves(args) if isinstance(x, Tensor) and x.layout == torch.strided]
        pointwise = torch.Tag.pointwise in func.tags
        if pointwise and not func._schema.is_mutable and not any(is_inexact(x.dtype) for x in operands):
            returned = func(*args, **kwargs)
            if not _is_perturbable(returned):
                return returned
            args = mapped(lambda x: x.double() if isinstance(x, Tensor) else x, args)
        if self._generator is None:
            if self._model.rounds:
                return self._rounding.follow(func, args, self._with_moved_operands(func, args, kwargs, 0.0))
            returned = self._apply(func, args, kwargs)
            self._model.reductions.append((1, 0) if pointwise else _reduction(operands, returned, _window(func, args)))
            return returned
        terms, equal = next(self._reductions, (1, 0))
        epsilon = self._model.epsilon
        try:
            returned = self._with_moved_operands(func, args, kwargs, epsilon * (1 + math.sqrt(terms - 1) / 4))
        except RuntimeError:
            # Some operands are flags that the op checks. Its output still rounds.
            returned = self._apply(func, args, kwargs)
        growth = _growth(terms, equal)
        for position, output in enumerate(filter(_is_perturbable, leaves([returned]) if operands else ())):
            # A further output of zeros and ones is a mask for the backward pass.
            if position and ((output == 0) | (output == 1)).all():
                continue
            output.mul_(1 + self.draw(output) * (epsilon / 2 * growth))
        return returned

    def _apply(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not (self._model.formulas and _has_formula(func)):
            return func(*args, **kwargs)
        self.followed_a_formula = True
        if func not in decomposition_table:
            with self:
                return func._op_dk(body_key(func), *args, **kwargs)
        # A pointwise formula may be written as one op for each step, each rounding to the storage format.
        stored = self._model.storage.eps / 2 if self._model.pointwise or torch.Tag.pointwise in func.tags else 0
        with _Formula(self, max(self._model.epsilon, stored)):
            returned = decomposition_table[func](*args, **kwargs)
        if returned is NotImplemented:
            return func(*args, **kwargs)
        return mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, returned)

    def _with_moved_operands(self, func: Any, args: Any, kwargs: Any, amount: float) -> Any:
        given: list[tuple[Tensor, Tensor, Tensor]] = []
        # Batch norm writes to its running statistics without declaring it.
        watched = {"running_mean", "running_var"}

        def move(declared: Any, value: Any) -> Any:
            if declared.alias_info is not None and declared.alias_info.is_write:
                return mapped(lambda x: x.copy_(self._moved(x, amount)) if _is_perturbable(x) else x, value)
            # A `float` argument is a setting, such as a scale factor. A `number` is an operand.
            if "float" in str(declared.type):
                return value
            moved = mapped(lambda x: self._moved(x, amount), value)
            if declared.name in watched and _is_perturbable(value):
                given.append((value, moved, moved.clone()))
            return moved

        declared = {argument.name: argument for argument in func._schema.arguments}
        args = [move(*pair) for pair in zip(declared.values(), args, strict=False)]
        returned = self._apply(func, args, {key: move(declared[key], x) for key, x in kwargs.items()})
        for original, moved, before in given:
            if not torch.equal(moved, before):
                original.copy_(moved)
        return returned

    def _moved(self, leaf: Any, amount: float) -> Any:
        if isinstance(leaf, (float, complex)):
            number = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else torch.complex128)
            return self._moved(number, 0.0).item()
        if not _is_perturbable(leaf):
            return leaf
        storage = self._model.storage
        if self._model.rounds:
            return self._rounding.rounded(leaf, storage)
        leaf = leaf.resolve_conj().resolve_neg()
        if (held := representable(leaf, storage)).all() and not leaf.is_complex():
            return torch.mul(self.draw(leaf), amount).add_(1).mul_(leaf) if amount else leaf
        size = leaf.abs().nan_to_num(0, 0, 0)
        # The gap between numbers stops shrinking below the smallest normal one.
        step = size * amount + ~held * size.clamp(min=storage.tiny) * (storage.eps / 2)
        return torch.where(step > 0, leaf + self.draw(leaf) * step, leaf)

    def nudged(self, least: float, tensor: Tensor) -> Tensor:
        """Moved by the model's epsilon, of its own size or of `least`."""
        size = tensor.double().abs().nan_to_num(0, 0, 0).clamp(min=least)
        return tensor + size * self.draw(size) * self._model.epsilon

    def stepped(self, func: Any, args: Any, result: Any) -> Any:
        """The result of one step inside a formula, which has float32's range at least."""
        if not self._model.rounds or self._model.storage.dtype == torch.float64:
            return result
        self._rounding.follow(func, args, result)
        narrow = self._model.storage
        return mapped(lambda x: self._rounding.rounded(x, format_of(torch.float32), narrow.eps), result)

    def draw(self, like: Tensor) -> Tensor:
        """Uniform numbers between -1 and 1, or zeros in a run without a seed."""
        if self._generator is None:
            return torch.zeros(like.shape, dtype=like.dtype)
        count = like.numel() * (1 + like.is_complex())
        if count > _POOLED // 2:
            numbers = self._generator.uniform(-1, 1, count)
        else:
            # Complex numbers must be aligned.
            start = self._generator.integers(_POOLED - count) // 8 * 8
            numbers = _pool()[start : start + count]
        numbers = numbers.view(np.complex128) if like.is_complex() else numbers
        return torch.from_numpy(numbers.reshape(like.shape)).to(like.dtype)


class _Rounding:
    """Rounds intermediates, except for exponentials and all that follows from them.

    A product may overflow in any order. An exponential that does so is what stable formulas avoid.
    """

    def __init__(self) -> None:
        self._exempt: dict[int, Any] = {}

    def follow(self, func: Any, args: Any, returned: Any) -> Any:
        exponential = func.overloadpacket.__name__.rstrip("_") in ("exp", "exp2", "expm1", "cosh", "sinh")
        if exponential or any(id(x) in self._exempt for x in leaves(args)):
            self._exempt |= {id(x): x for x in leaves([returned])}
        return returned

    def rounded(self, leaf: Any, format: Format, eps: float | None = None) -> Any:
        if not _is_perturbable(leaf) or id(leaf) in self._exempt:
            return leaf
        if leaf.is_complex():
            return torch.complex(*(self.rounded(part, format, eps) for part in (leaf.real, leaf.imag)))
        if eps:
            fraction, exponent = np.frexp(leaf.resolve_neg().numpy(force=True))
            leaf = torch.from_numpy(np.asarray(np.ldexp(np.rint(fraction * 2 / eps) * eps / 2, exponent)))
        return leaf.to(format.dtype).to(leaf.dtype)


class _Formula(Transparent):
    """Rounds each step of a decomposition. A result that float32 holds, such as an index, stays exact."""

    def __init__(self, noise: Noise, epsilon: float) -> None:
        super().__init__()
        self._noise = noise
        self._epsilon = epsilon

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shapes = {x.shape for x in args if isinstance(x, Tensor)} if torch.Tag.pointwise in func.tags else ()
        if len(shapes) > 1 and math.prod(np.broadcast_shapes(*shapes)) > _LARGEST_STEP:
            raise MemoryError("the formula is quadratic, as that of cumsum is, and no kernel works that way")
        result = func(*args, **(kwargs or {}))
        if func.is_view or func._schema.is_mutable:
            return result
        operands = [x for x in leaves(args) if _is_perturbable(x)]
        growth = 1 if torch.Tag.pointwise in func.tags or not _sums(func) else _growth(*_reduction(operands, result))
        return self._noise.stepped(func, args, mapped(partial(self._rounded, growth), result))

    def _rounded(self, growth: float, result: Any) -> Any:
        if not _is_perturbable(result):
            return result
        rounded = result * (1 + self._noise.draw(result) * self._epsilon * growth)
        return torch.where(representable(result, format_of(torch.float32)), result, rounded)


@cache
def _pool() -> Array:
    """Slicing these costs nothing, where drawing new ones would cost more than most ops."""
    return np.random.default_rng(0).uniform(-1, 1, _POOLED)


def _growth(terms: int, equal: int) -> float:
    """Rounding errors of a sum add up like a random walk, except that equal terms round the same way."""
    return math.sqrt(terms) + equal / 4


def _sums(func: Any) -> bool:
    return func.overloadpacket.__name__ in ("sum", "mean", "mm", "bmm", "addmm", "cumsum")


def _has_formula(func: Any) -> bool:
    """A custom op's formula is its own body, if that is written with other ops."""
    return (
        (func in decomposition_table or body_key(func) is not None)
        and not func.overloadpacket.__name__.endswith("_")
        and not any(x.is_out for x in func._schema.arguments)
    )


def _is_perturbable(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and is_inexact(leaf.dtype) and leaf.layout == torch.strided


def _window(func: Any, args: Any) -> int:
    """How many elements an op's window covers, which padding hides from its sizes."""
    named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False))
    if "groups" in named and isinstance(weight := named.get("weight"), Tensor):
        return math.prod(weight.shape[1:])
    return math.prod(named.get("kernel_size") or ())


def _reduction(operands: list[Tensor], returned: Any, window: int = 1) -> tuple[int, int]:
    """Estimates from sizes how many terms an op sums for each output, and counts the equal ones."""
    if not operands:
        return 1, 0
    smallest = min((x.numel() for x in leaves([returned]) if isinstance(x, Tensor) and x.numel()), default=1)
    *_, second, first = [0, *sorted(x.numel() for x in operands)]
    # An M x K matrix times a K x N one sums sqrt(MK * KN / MN) terms.
    shrinkage = max(first / smallest, math.sqrt(first * second / smallest))
    # Windows overlap, and a dimension that grows does not shorten the sum along one that shrinks.
    for x, y in product(operands, (y for y in leaves([returned]) if isinstance(y, Tensor))):
        if x.dim() == y.dim() and y.numel():
            shrinkage = max(shrinkage, math.prod(max(a / b, 1) for a, b in zip(x.shape, y.shape, strict=True)))
    longest = max((size for x in operands for size in x.shape), default=1)
    # A scan or a softmax keeps its size, and still sums along a dimension.
    terms = max(window, 1, round(shrinkage if first > smallest else max(shrinkage, longest)))
    # Indices may send a whole dimension to one place.
    terms = max(terms, longest) if any(x.dtype == torch.int64 and x.numel() > smallest for x in operands) else terms
    largest = max(operands, key=lambda x: (x.numel(), is_inexact(x.dtype)))
    if not is_inexact(largest.dtype) or not first:
        return terms, 0
    # Only a value that fills much of a large tensor matters, and a sample finds that.
    sizes = np.abs(largest.resolve_conj().resolve_neg().flatten()[:: (step := first // 4096 * 2 + 1)].numpy())
    # Beside a large sum, terms that share their first bits round alike too.
    fraction, exponent = np.frexp(sizes[sizes > 0])
    commonest = np.unique(np.ldexp(np.rint(fraction * 2048), exponent), return_counts=True)[1].max(initial=1)
    return terms, min(terms - 1, (int(commonest) - 1) * step)
