"""What a suite gives the farm: groups, cases, and for each case the call to make."""

from __future__ import annotations

import linecache
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

from farm.model import Case, Depth, Group, Promise

if TYPE_CHECKING:
    from torch import Tensor

    from .builtin import Builtin
    from .kernel import Kernel


#: The byte that fills memory which nothing has written. As a float it is huge or NaN.
POISON = 0x7F


class Unsupported(Exception):
    """Raised by a kernel or a backend that lacks what a case needs. The text says what."""


class Unjudgeable(Exception):
    """Raised where a case has no inputs or no trustworthy reference. The text says why."""


Kind = Literal[
    "moves",  # copies elements: every bit must survive
    "exact",  # has one representable answer, such as a maximum; a zero may have either sign
    "arithmetic",  # one correctly rounded step
    "division",  # division and roots
    "elementary",  # exponentials, logarithms, trigonometry
    "special",  # powers and error functions
    "series",  # special functions that no language gives a ULP limit, because they cross zero
    "formula",  # anything else: it gets a conditioned budget
    "uninitialised",  # only the structure is defined
]


@dataclass(frozen=True)
class Traits:
    """Facts about an operator that decide how its answers are compared. None is a tolerance."""

    kind: Kind = "formula"
    #: Each output element depends only on the inputs at its own position.
    pointwise: bool = False
    #: Python scalars are rounded to the tensor's dtype and then compared with its elements.
    compares: bool = False
    #: It reads its input's storage or strides, so the reference must keep them.
    reads_storage: bool = False
    #: It only reinterprets its input's memory, and refuses a layout that it would have to copy.
    views: bool = False
    #: Its arguments say which strides the output has.
    sets_strides: bool = False
    #: It is defined on the bits of its dtype, so the reference must not be widened.
    bit_level: bool = False
    #: Its error is bounded relative to the whole output, as in linear algebra, not to each element.
    normwise: bool = False
    #: Its inputs are matrices with a structure, such as a factorisation, that other values would break.
    matrices: bool = False
    #: It takes only moderate magnitudes: it raises them to high powers, or loops for as long as they are large.
    moderate: bool = False
    #: Its outputs after the first are what it saves for its backward pass.
    saves: bool = False
    #: It crosses zero often near the origin, so that its error there is absolute.
    oscillates: bool = False
    #: It computes coordinates in floating point. How those round is free, and matters more as sizes grow.
    resamples: bool = False
    #: The arguments, by position or name, whose values have a meaning and so are only ever repeated.
    tame: tuple[int | str, ...] = ()
    #: The arguments that must also keep their shape, such as sorted boundaries and distinct indices.
    fixed: tuple[int | str, ...] = ()
    #: Positions of the arguments that stay on the CPU whatever the device.
    host_arguments: tuple[int, ...] = ()
    #: The keyword arguments that spell out the defaults that depend on the dtype.
    defaults: Callable[[Call], Mapping[str, Any]] | None = None
    #: Where answers are not unique: what all right ones have in common, computed from the outputs.
    invariants: Callable[[Call, Sequence[Tensor]], Sequence[Tensor]] | None = None
    #: For a random operator: which elements of a draw are possible at all.
    support: Callable[[Call, Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Backward:
    """Makes a call's outputs its gradients."""

    #: Which of the call's tensors are differentiated, by their order among them.
    inputs: tuple[int, ...]
    #: The gradient of each output, or None where it has none.
    cotangents: tuple[Tensor | None, ...]
    #: The path of each of those outputs. Without them, the outputs are taken in order.
    paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """A case, inflated: `function(*args, **kwargs)`, with tensors on the CPU that nobody writes to."""

    op: str
    dtype: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    traits: Traits = Traits()
    #: What the references call in place of `function`, with no `out`.
    reference: Callable[..., Any] | None = None
    #: Passed as `out=`. What it holds afterwards counts as the outputs.
    out: Tensor | tuple[Tensor, ...] | None = None
    #: Whether `function` leaves its answer in its first argument.
    in_place: bool = False
    backward: Backward | None = None
    #: Why the call is invalid and must raise: for its shapes and options, its mix of dtypes, or its contents.
    invalid: Literal["structure", "dtypes", "contents"] | None = None
    #: What `function` promises.
    promise: Promise = field(default_factory=Promise)
    #: The types of device on which `function` may be called. None means any.
    devices: tuple[str, ...] | None = None
    #: The same function on NumPy arrays, sharing no code with torch.
    independent: Callable[..., Any] | None = None
    #: The same function on single mpmath numbers. It decides when the other two references differ.
    precise: Callable[..., Any] | None = None
    #: The kernel under test, for which `function` is the reference.
    kernel: Kernel | None = None
    #: Whether the kernel should also run on a simulator that checks each access, if there is one.
    simulate: bool = False
    #: For a math built-in: its exact function and its limits, by which it is judged instead.
    builtin: Builtin | None = None
    #: JSON values to keep with the result.
    detail: Mapping[str, Any] | None = None
    #: The named sizes from which a kernel's inputs were made.
    sizes: Mapping[str, int] = field(default_factory=dict)
    #: Makes the call again at other named sizes, or gives None if they are not allowed.
    resized: Callable[[Mapping[str, int]], Call | None] | None = None
    #: An expression by which a script can get `function`, where that is not torch's own.
    origin: str | None = None
    #: Whether torch says that it has this operator, in this dtype, on a type of device.
    declared_on: Callable[[str], bool] = lambda device_type: True
    #: Whether `function` is a user's own code, which is right if it does what `reference` does.
    custom: bool = False

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """An argument that may be given by position or by name."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def tensors(self) -> Iterator[Tensor]:
        """Every tensor among the arguments, in order."""
        import torch

        return (leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor))


def leaves(tree: Any) -> Iterator[Any]:
    """What is inside nested lists, tuples and dicts, in order."""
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
    """`tree` with `change` applied to what is inside its lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(change, item) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(change, item) for key, item in tree.items()}
    return change(tree)


@lru_cache(maxsize=16)
def compile_program(source: str) -> Callable[..., Any]:
    """The function `program` that the source defines. A script can quote it, and its lines can be shrunk."""
    import torch

    name = f"<program {zlib.crc32(source.encode()):08x}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace: dict[str, Any] = {"torch": torch}
    exec(compile(source, name, "exec"), namespace)
    namespace["program"].is_program = True
    function: Callable[..., Any] = namespace["program"]
    return function


def storage_span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its storage a tensor spans, if it has any."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def layout_of(tensor: Tensor) -> str:
    """The word for how a tensor lies in memory, as the `layout` axis has it."""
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
    """A source of cases. Executors construct it, so it may import torch."""

    def fingerprint(self) -> str | None:
        """Changes whenever `cases` would answer differently. None if listings must not be cached."""

    def groups(self) -> Sequence[Group]: ...

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        """The group's cases. They do not depend on the seed, and each depth includes the one before.

        To save time, it may leave out each variant that is not `wanted`.
        """

    def inflate(self, case: Case, seed: int) -> Call:
        """The call, with the same input bits on every machine."""
