"""The built-in backends. Each has one module, which only executors import."""

import sys
from functools import partial
from pathlib import Path

from farm.model.protocol import BackendKind

_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# Apple's frameworks, which torch uses even on the CPU, do not survive a fork.
_kind = partial(BackendKind, forkable=sys.platform != "darwin", likely_here=lambda: False)

CPU = _kind(
    "farm.workers.backends.cpu:Cpu",
    how_to_get="Install torch 2.11 or later, NumPy and expecttest for the executor's interpreter.",
    likely_here=lambda: True,
)
ONEDNN = _kind(
    "farm.workers.backends.onednn:OneDnn",
    how_to_get="It needs a build of torch with oneDNN, as those for x86_64 and for Linux on Arm are.",
)
# Each graph costs a run of the C++ compiler, so larger ones pay.
_compiler = partial(_kind, compiles=True, takes_torch_device=True, takes=("mode", "options"), batch=64)
INDUCTOR = _compiler(
    "farm.workers.backends.inductor:Inductor",
    how_to_get="It needs a C++ compiler and Python's headers on the CPU, and Triton on a GPU.",
    takes=("mode", "options", "batch"),
)
COMPILE = _compiler(
    "farm.workers.backends.inductor:create",
    how_to_get="Check `device` in farm.toml. Inductor also needs a C++ compiler on the CPU, and Triton on a GPU.",
    requires=("compiler",),
)
_exporter = partial(_kind, compiles=True, infers_only=True, takes=("options", "batch"))
EXPORT = _exporter(
    "farm.workers.backends.export:Export", how_to_get=CPU.how_to_get, requires=("lower",), takes=("options",)
)
ONNXRUNTIME = _exporter(
    "farm.workers.backends.onnxruntime:OnnxRuntime", how_to_get="pip install onnxruntime onnxscript"
)
OPENVINO = _exporter(
    "farm.workers.backends.openvino:OpenVino", how_to_get="pip install openvino", takes=("options", "device")
)
EXECUTORCH = _exporter(
    "farm.workers.backends.executorch:ExecuTorch",
    how_to_get="pip install 'executorch==1.4.*'",
    hook_option="partitioner",
)
META = _kind("farm.workers.backends.meta:Meta", how_to_get=CPU.how_to_get)
OPENCL = _kind(
    "farm.workers.backends.opencl:OpenCl",
    how_to_get="Run `farm setup`, which installs PoCL for the CPU, or install your device's OpenCL driver.",
    hardware="opencl",
    likely_here=lambda: True,
)
CUDA = _kind(
    "farm.workers.backends.cuda:Cuda",
    forkable=False,
    how_to_get="It needs an NVIDIA GPU, its driver, and a CUDA build of torch: https://pytorch.org/get-started",
    hardware="cuda",
    likely_here=lambda: any(Path(file).exists() for file in _GPU_DEVICE_FILES),
)
METAL = _kind(
    "farm.workers.backends.metal:Metal",
    forkable=False,
    how_to_get="It needs a Mac with Apple silicon, and torch's macOS build, which has MPS.",
    hardware="metal",
    likely_here=lambda: sys.platform == "darwin",
)
TORCH = _kind(
    "farm.workers.backends.torch_device:TorchDevice",
    forkable=False,
    how_to_get="Check `device` in farm.toml, and that `imports` names the modules that register it.",
    requires=("device",),
    takes_torch_device=True,
)
