"""What a suite gives the farm: groups of cases, and for each case the call to make."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from farm.model import Case, Depth, Group, Promise

if TYPE_CHECKING:
    from torch import Tensor

    from .builtin import Builtin
    from .kernel import Kernel
    from .program import Program
    from .reference_cache import ReferenceCache


#: The byte that fills an output before a call, so that an unwritten element shows. As a float it is huge or NaN.
POISON = 0x7F


class Unsupported(Exception):
    """Raise this if a kernel or a backend lacks what a case needs, and say what. The case is `unsupported`."""


class Unjudgeable(Exception):
    """Raised if a case has no inputs or no trustworthy reference, with the reason. The case is `unjudged`."""


#: The class of an operator, which chooses the rule for its values. `Traits` explains each.
Kind = Literal[
    "moves", "exact", "arithmetic", "division", "elementary", "special", "series", "formula", "uninitialised"
]


@dataclass(frozen=True)
class Traits:
    """Facts about an operator that decide how it is judged, and which inputs it gets.

    `kind` chooses the rule for its values:

    - `"moves"`: it only copies elements, so every bit must match.
    - `"exact"`: it has one representable answer, such as a maximum. A zero may have either sign.
    - `"arithmetic"` (add, mul), `"division"` (div, sqrt), `"elementary"` (exp, sin) or `"special"` (pow, erf): it is
      one such function, and must keep within the ULP limit of that class.
    - `"series"`: a special function that crosses zero, such as lgamma. It gets a wider noise budget.
    - `"formula"`: anything else. It gets the noise budget.
    - `"uninitialised"`: only the shape and dtype of its output are defined.

    The other fields:

    - `pointwise`: each output element depends only on the inputs at the same position.
    - `compares`: it rounds Python scalars to the tensor's dtype and then compares them with the elements.
    - `reads_storage`: it reads its input's storage or strides, so the reference must keep them.
    - `views`: it only reinterprets its input's memory, and refuses a layout that it would have to copy.
    - `sets_strides`: its arguments say which strides the output must have.
    - `bit_level`: it is defined on the bits of its dtype, so the reference must not use float64.
    - `normwise`: its error is relative to the whole output, as in linear algebra, and not to each element.
    - `matrices`: its inputs are structured matrices, such as a factorisation, which other values would break.
    - `moderate`: it takes only moderate magnitudes, because it raises them to high powers or loops over them.
    - `saves`: its outputs after the first are saved for its backward pass.
    - `oscillates`: it often crosses zero near the origin, so its error there is absolute.
    - `resamples`: it computes coordinates in floating point, and may round them in any way.
    - `tame`: the arguments, by position or name, whose values have a meaning. They never get hard values.
    - `fixed`: the arguments that must also keep their shape, such as sorted boundaries or distinct indices.
    - `host_arguments`: the positions of the arguments that stay on the CPU, whatever the device.
    - `defaults(call)`: returns, as keyword arguments, the defaults that depend on the dtype.
    - `invariants(call, outputs)`: if several answers are right, returns tensors that are the same for all of them.
    - `support(call, draw)`: for a random operator, returns which elements of a draw are possible.
    """

    kind: Kind = "formula"
    pointwise: bool = False
    compares: bool = False
    reads_storage: bool = False
    views: bool = False
    sets_strides: bool = False
    bit_level: bool = False
    normwise: bool = False
    matrices: bool = False
    moderate: bool = False
    saves: bool = False
    oscillates: bool = False
    resamples: bool = False
    tame: tuple[int | str, ...] = ()
    fixed: tuple[int | str, ...] = ()
    host_arguments: tuple[int, ...] = ()
    defaults: Callable[[Call], Mapping[str, Any]] | None = None
    invariants: Callable[[Call, Sequence[Tensor]], Sequence[Tensor]] | None = None
    support: Callable[[Call, Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Backward:
    """As `Call.backward`, makes the judge compare a call's gradients in place of its outputs.

    - `inputs`: the tensors to differentiate by, as positions in `Call.tensors()`.
    - `cotangents`: the gradient to feed back into each output, or None for an output that has none.
    - `paths`: the path of each of those outputs, from `outputs_by_path`. Without it they are taken in order.
    - `is_derivative`: whether the gradient must also agree with finite differences of the call's outputs.
    """

    inputs: tuple[int, ...]
    cotangents: tuple[Tensor | None, ...]
    paths: tuple[str, ...] = ()
    is_derivative: bool = False


@dataclass(frozen=True)
class Call:
    """A case with its inputs made: `function(*args, **kwargs)`. Its tensors are on the CPU and are read-only.

    - `op`, `dtype`: the case's operator name and dtype name.
    - `function`, `args`, `kwargs`: what to call.
    - `traits`: how to judge it.
    - `reference`: what the references call in place of `function`, without `out`.
    - `out`: passed as `out=`. What it holds afterwards counts as the outputs.
    - `in_place`: whether `function` leaves its answer in its first argument.
    - `backward`: if given, the gradients are judged.
    - `invalid`: if given, the call must raise, because of its shapes and options, its mix of dtypes or its values.
    - `promise`: the accuracy that `function` promises.
    - `devices`: the device types on which `function` may be called. None means any.
    - `independent`: the same function on NumPy arrays, sharing no code with torch.
    - `precise`: the same function on single mpmath numbers. It decides when the other two references differ.
    - `program`: set if `function` is a generated program of several ops.
    - `kernel`: the kernel under test. `function` is then its reference.
    - `simulate`: whether to also run the kernel on a simulator that checks each memory access, if there is one.
    - `builtin`: for a math built-in, the references and limits that judge it in place of the usual rules.
    - `detail`: JSON values to store with the result.
    - `sizes`: the named sizes from which the inputs were made.
    - `resized(sizes)`: returns the call at other named sizes, or None if they are not allowed. Shrinking uses it.
    - `origin`: a Python expression by which a repro script can get `function`, if that is not torch's own. Lines
      of statements may come before it.
    - `declared_on(device_type)`: whether torch says that this call works on that device type, or if `invalid`, raises.
    - `custom`: whether `function` is a user's code. It then runs between guard bands, and never fails for doing what
      `reference` does.
    - `require_kernel`: whether it is `bypassed` if torch's own ops compute its whole answer.
    - `autotune`: the name of the configuration in which to run its Triton kernel.
    - `cache`: where the judge keeps its references, if several functions get this call.
    """

    op: str
    dtype: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    traits: Traits = Traits()
    reference: Callable[..., Any] | None = None
    out: Tensor | tuple[Tensor, ...] | None = None
    in_place: bool = False
    backward: Backward | None = None
    invalid: Literal["structure", "dtypes", "contents"] | None = None
    promise: Promise = field(default_factory=Promise)
    devices: tuple[str, ...] | None = None
    independent: Callable[..., Any] | None = None
    precise: Callable[..., Any] | None = None
    kernel: Kernel | None = None
    simulate: bool = False
    builtin: Builtin | None = None
    detail: Mapping[str, Any] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    resized: Callable[[Mapping[str, int]], Call | None] | None = None
    origin: str | None = None
    declared_on: Callable[[str], bool] = lambda device_type: True
    _: KW_ONLY
    custom: bool = False
    require_kernel: bool = False
    autotune: str | None = None
    cache: ReferenceCache | None = None
    program: Program | None = None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """The argument at `position`, or else the keyword argument `name`, or else `default`."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def tensors(self) -> Iterator[Tensor]:
        """Every tensor among the arguments, in order."""
        import torch

        return (leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor))


def leaves(tree: Any) -> Iterator[Any]:
    """Yields the items of nested lists, tuples and dicts, in order. `[1, (2, {"a": 3})]` gives 1, 2 and 3."""
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, (list, tuple, dict)):
            yield from leaves(item)
        else:
            yield item


def tensor_keys(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[int | str]:
    """For each tensor among the arguments, the position or the name of the one that holds it."""
    import torch

    arguments: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    return [key for key, value in arguments for leaf in leaves([value]) if isinstance(leaf, torch.Tensor)]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested lists, tuples and dicts, with `change` applied to each item inside them."""
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(change, item) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(change, item) for key, item in tree.items()}
    return change(tree)


def storage_span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its storage a tensor spans, if it has any."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def layout_of(tensor: Tensor) -> str:
    """The name of a tensor's memory layout, as the `layout` axis spells it, such as `channels_last`."""
    import torch

    if tensor.layout != torch.strided:
        return "sparse"
    if tensor.is_contiguous():
        return "offset" if tensor.storage_offset() and tensor.numel() else "contiguous"
    if tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last):
        return "channels_last"
    if tensor.dim() == 5 and tensor.is_contiguous(memory_format=torch.channels_last_3d):
        return "channels_last_3d"
    if any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        return "broadcast"
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return "transposed" if tensor.permute(by_stride).is_contiguous() else "stepped"


class Suite(Protocol):
    """A source of cases. It is constructed in an executor process, so it may import torch."""

    def fingerprint(self) -> str | None:
        """Text that changes whenever `cases` would answer differently. None means that listings are not cached."""
        return None

    def groups(self) -> Sequence[Group]:
        """The groups of cases: one for each operator and dtype."""

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        """The group's cases. They do not depend on the seed, and each depth includes the one before.

        To save time, it may leave out a variant for which `wanted(variant)` is false.
        """

    def inflate(self, case: Case, seed: int) -> Call:
        """Makes the case's call. For one `seed`, its inputs must have the same bits on every machine."""
