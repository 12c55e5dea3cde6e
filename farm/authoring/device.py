"""What a kernel's launcher may ask of a device. docs/kernels.md has examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Limits:
    """What a device can do, as `Device.limits`. A launch that exceeds a limit is `unsupported`.

    - `group_size`, `group_shape`: the most threads in a work-group, in total and along each dimension.
    - `local_memory`, `buffer_size`: the most bytes of local memory, and in one buffer.
    - `texture_shape`: the largest width, height and slices of a texture array. None if there are no textures.
    - `extensions`: the names of the device's extensions, such as `cl_khr_fp16`.
    - `vector_bytes`: the widest vector that built-ins can take, if a driver bug limits it.
    """

    group_size: int
    group_shape: tuple[int, int, int]
    local_memory: int
    buffer_size: int
    texture_shape: tuple[int, int, int] | None = None
    extensions: frozenset[str] = frozenset()
    vector_bytes: int | None = None


class Buffer(Protocol):
    """A tensor on the device, with a `shape`, a `dtype` name, `ndim` dimensions and `itemsize` bytes in an element.

    A kernel gets a pointer to the start of the buffer's storage. The tensor begins `offset` elements after that, which
    is 0 unless the kernel declares other layouts or uses an arena.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, in elements."""

    @property
    def offset(self) -> int: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int:
        """The number of elements."""

    @property
    def itemsize(self) -> int: ...

    def view(self, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int | None = None) -> Buffer:
        """Another tensor on the same storage: by default row-major, and beginning where this one does."""


class Texture(Protocol):
    """A tensor in a 2-D texture array, four channels to a texel, as MPSImage lays it out.

    `nchw` is its `shape` read as (N, C, H, W): a lower rank gains leading ones, and a higher one folds into N.
    Channel c of image n is in slice `n * ceil(C / 4) + c // 4`. Spare channels hold zero.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    @property
    def nchw(self) -> tuple[int, int, int, int]: ...

    @property
    def extent(self) -> tuple[int, int, int]:
        """Width, height and slices."""


class Device(Protocol):
    """The first argument of a kernel's launcher. It allocates memory and launches kernels."""

    @property
    def language(self) -> str:
        """The kernel language, such as `opencl`, `cuda` or `metal`."""

    @property
    def limits(self) -> Limits:
        """What the device can do."""

    @property
    def dtype(self) -> str:
        """The case's dtype."""

    @property
    def sizes(self) -> Mapping[str, int]:
        """The case's named sizes."""

    def empty(self, shape: Sequence[int], dtype: object) -> Buffer:
        """A new row-major buffer, filled with a poison byte so that an unwritten element shows."""

    def zeros(self, shape: Sequence[int], dtype: object) -> Buffer:
        """A new row-major buffer, full of zeros."""

    def upload(self, data: object) -> Buffer:
        """A new buffer from a tensor, a NumPy array or bytes."""

    def download(self, source: Buffer | Texture) -> Tensor:
        """Copies the contents to the host, for a launcher that decides from them what to launch next."""

    def arena(self, *buffers: Buffer, align: int = 256) -> Buffer:
        """Moves the buffers into one storage, each at a multiple of `align` bytes, and returns all of it."""

    def texture(self, source: Buffer) -> Texture:
        """A texture with the buffer's contents, packed on the host."""

    def empty_texture(self, shape: Sequence[int], dtype: object) -> Texture:
        """A new texture, for a kernel to write to."""

    def local(self, size: int) -> object:
        """A launch argument: this many bytes of local (shared, threadgroup) memory."""

    def launch(
        self,
        name: str,
        *args: object,
        threads: Sequence[int] | int,
        group: Sequence[int] | int | None = None,
        defines: Mapping[str, object] | None = None,
    ) -> None:
        """Runs the source's kernel `name`, and waits for it.

        Arguments are buffers, textures, local memory, NumPy scalars, structs as bytes, and None for a null
        pointer. `threads` is the exact total, in one to three dimensions. Without `group` the farm tries
        several divisors of it. With `group` the total is rounded up, where the backend needs whole groups.
        `defines` are further macros for compiling this launch.
        """
