"""Stands in for PyObjC's Metal, so that the real runtime can be driven where there is no Mac.

Each call is held to PyObjC's metadata and to Metal's documented rules, and kernels run as C++.
That tests the farm's code. It says nothing about Metal.
"""

import contextlib
import ctypes
import importlib.util
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.conftest import need

from . import as_cpp
from .pyobjc_metadata import UNLISTED, metadata, stand_in_modules

_overrides = {}
_ENCODINGS = {b"Q": int, b"q": int, b"Z": bool, b"^v": bytes}


class Bridged:
    """An object as PyObjC shows it: only real selectors, with arguments and outputs as it converts them."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        method, selector = getattr(self.target, name), name.replace("_", ":")
        facts = _overrides.get(selector) or metadata().selectors.get(selector)
        assert facts or any(selector in names for names in UNLISTED.values()), f"Metal has no {selector}"
        parameters = [(facts or {}).get("arguments", {}).get(n + 2, {}) for n in range(selector.count(":"))]

        def call(*arguments):
            for parameter, argument in zip(parameters, arguments, strict=True):
                encoding = parameter.get("type", b"")
                assert isinstance(argument, _ENCODINGS.get(encoding, object)), (selector, argument)
                if encoding.endswith(b"=QQQ}"):
                    assert [type(x) for x in argument] == [int] * 3, (selector, argument)
            returned = method(*(x.target if isinstance(x, Bridged) else x for x in arguments))
            pointers = [x.get("type_modifier") == b"o" for x in parameters if x.get("type") == b"^@"]
            if not pointers:
                return returned
            return tuple(x for x, shown in zip(returned, [True, *pointers], strict=True) if shown)

        return call


def _holding(**properties):
    return Bridged(SimpleNamespace(**{name: lambda value=value: value for name, value in properties.items()}))


def _constant(name):
    return metadata().constants[name]


def _error(text):
    return SimpleNamespace(localizedDescription=lambda: text)


class Settings:
    """An object that has only these setters."""

    def __init__(self, *names, **values):
        self.values = values
        for name in names:
            setattr(self, f"set{name}_", lambda value, name=name: self.values.update({name: value}))


class Buffer:
    def __init__(self, data):
        self.data = np.frombuffer(data, np.uint8).copy()

    def length(self):
        return self.data.size

    def contents(self):
        return SimpleNamespace(as_buffer=lambda count: memoryview(self.data)[:count])


class Library:
    def __init__(self, text):
        self.built = as_cpp.Library(text)

    def functionNames(self):
        return list(self.built.kernels)

    def newFunctionWithName_(self, name):
        if name not in self.built.kernels:
            return None
        return Bridged(SimpleNamespace(built=self.built, name=name, functionConstantsDictionary=dict))


class Device:
    def __init__(self):
        #: The settings of each compilation.
        self.compiled = []

    def maxThreadsPerThreadgroup(self):
        return SimpleNamespace(width=1024, height=1024, depth=1024)

    def maxThreadgroupMemoryLength(self):
        return 32768

    def maxBufferLength(self):
        return 1 << 28

    def newCommandQueue(self):
        return Bridged(SimpleNamespace(commandBuffer=lambda: Bridged(Commands())))

    def newBufferWithBytes_length_options_(self, data, length, options):
        assert length == len(data) > 0
        assert options == _constant("MTLResourceStorageModeShared")
        return Bridged(Buffer(data))

    def newTextureWithDescriptor_(self, descriptor):
        facts = descriptor.values
        assert facts["TextureType"] == _constant("MTLTextureType2DArray")
        formats = {_constant(f"MTLPixelFormatRGBA{bits}Float"): f"float{bits}" for bits in (16, 32)}
        return np.zeros((facts["ArrayLength"], facts["height"], facts["width"], 4), formats[facts["format"]])

    def newLibraryWithSource_options_error_(self, text, options, error):
        self.compiled.append(options.values)
        try:
            return Bridged(Library(text)), None
        except as_cpp.NotCpp as failure:
            return None, _error(str(failure))

    def newComputePipelineStateWithFunction_options_reflection_error_(self, function, options, *outputs):
        bindings = []
        # Nothing says in which order Metal lists them.
        for resource in reversed(function.built.kernels[function.name]):
            table = {"threadgroup": "ThreadgroupMemory"}.get(resource.table, resource.table.title())
            facts = {"name": resource.name, "index": resource.index}
            if table == "Buffer":
                pointee = function.built.pointee(function.name, resource.name)
                facts["bufferDataType"] = _constant(f"MTLDataType{pointee.type.decode()}")
                facts["bufferDataSize"] = pointee.size
            bindings.append(_holding(type=_constant(f"MTLBindingType{table}"), **facts))
        pipeline = _holding(maxTotalThreadsPerThreadgroup=1024, staticThreadgroupMemoryLength=0)
        pipeline.target.function = function
        return pipeline, _holding(bindings=bindings), None


class Commands:
    """A command buffer, and its one encoder. Nothing happens until it is committed and waited for."""

    def __init__(self):
        self._steps, self._addresses, self._kept, self._state = [], {}, [], "NotEnqueued"

    def computeCommandEncoder(self):
        self._state = "encoding"
        return Bridged(self)

    blitCommandEncoder = computeCommandEncoder

    def endEncoding(self):
        self._state = "NotEnqueued"

    def commit(self):
        assert self._state == "NotEnqueued"
        self._state = "Committed"

    def waitUntilCompleted(self):
        assert self._state == "Committed"
        self._state = "Error" if False in [step() for step in self._steps] else "Completed"

    def status(self):
        return _constant(f"MTLCommandBufferStatus{self._state}")

    def error(self):
        return _error("the stand-in saw a fault")

    def _bind(self, table, index, array, offset=0):
        self._kept.append(array)
        self._addresses[table, index] = None if array is None else array.ctypes.data + offset

    def setComputePipelineState_(self, pipeline):
        self._function = pipeline.function

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        self._bind("buffer", index, buffer and buffer.data, offset)

    def setBytes_length_atIndex_(self, data, length, index):
        assert length == len(data) <= 4096
        self._bind("buffer", index, Buffer(data).data)

    def setThreadgroupMemoryLength_atIndex_(self, length, index):
        assert length % 16 == 0
        self._bind("threadgroup", index, np.empty(length, np.uint8))

    def setTexture_atIndex_(self, texels, index):
        image = as_cpp.Image(texels.ctypes.data, *texels.shape[2::-1], texels.dtype == np.float16)
        self._kept.append(image)
        self._addresses["texture", index] = ctypes.addressof(image)

    def dispatchThreads_threadsPerThreadgroup_(self, threads, group):
        built, name = self._function.built, self._function.name
        assert threads[1:] == group[1:] == (1, 1), "the stand-in runs only one dimension"
        assert set(self._addresses) == {(x.table, x.index) for x in built.kernels[name]}
        self._steps.append(lambda: built.run(name, self._addresses, threads[0], group[0]))

    def _upload(self, buffer, offset, row, image, size, texture, layer, level, origin):
        staged = _plane(buffer, offset, row, image, size, texture)
        self._steps.append(lambda: np.copyto(texture[layer], staged))

    def _download(self, texture, layer, level, origin, size, buffer, offset, row, image):
        staged = _plane(buffer, offset, row, image, size, texture)
        self._steps.append(lambda: np.copyto(staged, texture[layer]))

    copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_ = _upload  # noqa: E501
    copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_ = _download  # noqa: E501


def _plane(buffer, offset, row, image, size, texture):
    width, height, depth = size
    assert (depth, image) == (1, row * height)
    strides = (row, 4 * texture.itemsize, texture.itemsize)
    return np.ndarray((height, width, 4), texture.dtype, buffer.data, offset, strides)


def _descriptor(pixel_format, width, height, mipmapped):
    settings = ("TextureType", "ArrayLength", "Usage", "StorageMode")
    return Bridged(Settings(*settings, format=pixel_format, width=width, height=height))


def runtime(macos=15):
    """The farm's own MetalRuntime on the stand-in, and the stand-in's device."""
    if sys.platform != "linux":
        pytest.skip("the stand-in for Metal is built for Linux")
    need(shutil.which("g++"), "g++")
    device = Device()
    settings = ["LanguageVersion", "FastMathEnabled", *(["MathMode", "MathFloatingPointFunctions"] * (macos >= 15))]
    metal = SimpleNamespace(
        **metadata().constants,
        MTLCreateSystemDefaultDevice=lambda: Bridged(device),
        MTLCompileOptions=SimpleNamespace(new=lambda: Bridged(Settings(*settings))),
        MTLTextureDescriptor=Bridged(
            SimpleNamespace(texture2DDescriptorWithPixelFormat_width_height_mipmapped_=_descriptor)
        ),
    )
    objc = SimpleNamespace(
        autorelease_pool=contextlib.nullcontext,
        registerMetaDataForSelector=lambda owner, name, facts: _overrides.update({name.decode(): facts}),
    )
    # A private copy of the module, so that nothing else can import the stand-in as Metal.
    spec = importlib.util.find_spec("farm.workers.languages.metal.runtime")
    module = importlib.util.module_from_spec(spec)
    with stand_in_modules(Metal=metal, objc=objc, **{spec.name: module}):
        spec.loader.exec_module(module)
    return module.MetalRuntime(), device
