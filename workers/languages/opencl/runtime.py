"""The runtime for OpenCL C, through PyOpenCL."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyopencl
from numpy.typing import NDArray

from farm import Limits, Promise

from ..includes import with_header_digest
from ..runtime import FAST_MATH, Argument, BuildError, Bytes, Function, Kind, Parameter, Runtime, Source
from . import extensions

# PyOpenCL's annotations describe only part of what its C++ layer accepts.
cl: Any = pyopencl
VERSION: str = cl.VERSION_TEXT

TYPES = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "half",
    "bfloat16": "ushort",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
}
_SCALARS = {name: dtype for dtype, name in TYPES.items() if dtype not in ("bool", "bfloat16", "complex64")}
_AVX2_BYTES, _AVX512_BYTES = 32, 64
_RUN_UNDER_OCLGRIND = """\
if "OCLGRIND_DATA_RACES" not in os.environ:
    command = ["oclgrind", "--data-races", sys.executable, __file__]
    log = subprocess.run(command, stderr=subprocess.PIPE, text=True).stderr
    print("expected no report from Oclgrind, observed", log[:1500] or "none")
    sys.exit(any(words in log for words in ("data race", "Invalid ", "divergence", "Unaligned", "exceeds")))
"""


def is_processor(device: Any) -> bool:
    return bool(device.type & cl.device_type.CPU)


@dataclass(frozen=True)
class _Memory:
    whole: Any
    visible: Any


@dataclass(frozen=True)
class _Image:
    image: Any
    like: NDArray[Any]


class OpenClRuntime(Runtime):
    language = "opencl"
    types = TYPES
    fast_math_option = "-cl-fast-relaxed-math"
    option_promises: ClassVar = {
        "-cl-fast-relaxed-math|-cl-unsafe-math-optimizations": FAST_MATH,
        "-cl-finite-math-only": Promise(finite_only=True),
        "-cl-denorms-are-zero": Promise(flushes_subnormals=True),
    }

    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device = device
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        images = (device.image2d_max_width, device.image2d_max_height, device.image_max_array_size)
        self.limits = Limits(
            device.max_work_group_size,
            tuple(device.max_work_item_sizes[:3]),
            device.local_mem_size,
            device.max_mem_alloc_size,
            images if device.image_support else None,
            frozenset(device.extensions.split()),
        )
        # A driver that can build nothing meets its error again in the self-test, which reports it.
        with contextlib.suppress(BuildError):
            if self._misreads_processor():
                self.limits = replace(self.limits, vector_bytes=_AVX2_BYTES)

    def _misreads_processor(self) -> bool:
        """PoCL links its AVX-512 library even where its compiler is too old to know that the processor has it.

        The two then disagree on how to pass a 512-bit vector, and compiling such a call never ends.
        """
        if "PoCL" not in self._device.version or self._device.native_vector_width_float * 4 < _AVX512_BYTES:
            return False
        probe = "#if defined(__x86_64__) && !defined(__AVX512F__)\nkernel void misread() {}\n#endif\n"
        return "misread" in self.names(self.build(Source("probe", probe, (), (), fast_math=False)))

    def promise(self, dtype: str) -> Promise:
        native_half = dtype == "float16" and "cl_khr_fp16" in self.limits.extensions
        config = self._device.half_fp_config if native_half else self._device.single_fp_config
        return Promise(flushes_subnormals=dtype != "float64" and not config & cl.device_fp_config.DENORM)

    def lacks(self, dtype: str) -> str | None:
        if dtype == "float64" and "cl_khr_fp64" not in self.limits.extensions:
            return "the device has no float64 (cl_khr_fp64)"
        return super().lacks(dtype)

    def script_checker(self, message: str) -> list[str]:
        return _RUN_UNDER_OCLGRIND.splitlines() if message.startswith("Oclgrind") else []

    def build(self, source: Source) -> Any:
        options = ["-cl-kernel-arg-info", *source.options, *([self.fast_math_option] if source.fast_math else [])]
        options += [f'-I "{path}"' if " " in str(path) else f"-I {path}" for path in source.include]
        # This uses the plain binding, because PyOpenCL's own cache drops the names of parameters.
        program = cl._cl._Program(self._context, with_header_digest(source))
        try:
            program._build(options=" ".join(options).encode(), devices=[self._device])
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            log = log.strip() or str(error)
            raise BuildError(log, extensions.explain_build_error(log, self.limits.extensions)) from None
        return program

    def how_to_get(self, extension: str) -> str:
        return extensions.how_to_get(extension)

    def names(self, program: Any) -> Sequence[str]:
        return [name for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]

    def function(self, program: Any, name: str) -> Function | None:
        if name not in self.names(program):
            return None
        kernel = cl.Kernel(program, name)
        info = cl.kernel_work_group_info
        required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, self._device))
        return Function(
            kernel,
            tuple(_parameter(kernel, position) for position in range(kernel.num_args)),
            kernel.get_work_group_info(info.WORK_GROUP_SIZE, self._device),
            required if all(required) else None,
        )

    def upload(self, data: Bytes, start: int, size: int) -> _Memory:
        whole = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
        return _Memory(whole, whole if size == data.size else whole.get_sub_region(start, size))

    def download(self, memory: _Memory) -> Bytes:
        data = np.empty(memory.whole.size, np.uint8)
        cl.enqueue_copy(self._queue, data, memory.whole)
        return data

    def upload_texture(self, texels: NDArray[Any]) -> _Image:
        slices, height, width, _ = texels.shape
        channel = cl.channel_type.FLOAT if texels.dtype == np.float32 else cl.channel_type.HALF_FLOAT
        description = cl.ImageDescriptor()
        description.image_type = cl.mem_object_type.IMAGE2D_ARRAY
        description.shape, description.array_size, description.pitches = (width, height), slices, (0, 0)
        description.num_mip_levels = description.num_samples = 0
        description.buffer = None
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        image = cl.Image(
            self._context, flags, cl.ImageFormat(cl.channel_order.RGBA, channel), desc=description, hostbuf=texels
        )
        return _Image(image, texels)

    def download_texture(self, texture: _Image) -> NDArray[Any]:
        texels = np.empty_like(texture.like)
        cl.enqueue_copy(self._queue, texels, texture.image, origin=(0, 0, 0), region=texels.shape[2::-1])
        return texels

    def launch(
        self, function: Function, arguments: Sequence[Argument], threads: tuple[int, ...], group: tuple[int, ...]
    ) -> None:
        for position, argument in enumerate(arguments):
            function.handle.set_arg(position, _native(argument))
        total = tuple(-(-count // size) * size for count, size in zip(threads, group, strict=True))
        cl.enqueue_nd_range_kernel(self._queue, function.handle, total, group).wait()

    def finish(self) -> None:
        self._queue.finish()


def _native(argument: Argument) -> Any:
    if argument.kind == "local":
        return cl.LocalMemory(argument.content)
    if argument.kind == "value" or argument.content is None:
        return argument.content
    return argument.content.image if argument.kind == "texture" else argument.content.visible


def _parameter(kernel: Any, position: int) -> Parameter:
    info = cl.kernel_arg_info
    try:
        name, declared, space = (
            kernel.get_arg_info(position, x) for x in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER)
        )
    except cl.Error:
        return Parameter(f"#{position}")
    spaces: dict[int, Kind] = {
        cl.kernel_arg_address_qualifier.LOCAL: "local",
        cl.kernel_arg_address_qualifier.PRIVATE: "value",
    }
    kind = "texture" if "image" in declared and "*" not in declared else spaces.get(space, "buffer")
    return Parameter(name, kind, declared, _SCALARS.get(declared.replace("unsigned ", "u")))
