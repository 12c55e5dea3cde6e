"""Confirms the bugs of docs/bugs.md without the farm: each call on its runtime, beside eager torch in float64.

Usage: python benchmarks/backend_bugs.py inductor|onnxruntime|openvino|executorch [OP ...]
"""

import math
import os
import signal
import sys

import torch
from torch.nn import functional as F

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

T = torch.tensor
X = torch.linspace(-3, 4, 36).cos().view(1, 1, 6, 6)
CUBE = torch.linspace(-3, 4, 180).cos().view(1, 1, 6, 5, 6)
INDEX = T([0, 0, 1])

#: By the operator's name in the docs: a function, and its inputs.
CALLS = {
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 2, divisor_override=1), X),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, (4, 5, 6), (2, 3, 2), 2, ceil_mode=True), CUBE),
    "batch_norm": (
        lambda x, m, v: F.batch_norm(x, m, v, training=True, momentum=0.0),
        X[0, 0],
        X[0, 0, 0],
        X[0, 0, 0] + 2,
    ),
    "scatter_reduce": (lambda x, i, y: x.scatter_reduce(0, i, y, "mean"), T([1.0, 2]), INDEX, T([3.0, 4, 5])),
    "matrix_power": (lambda x: torch.linalg.matrix_power(x, 0), torch.ones(0, 2, 2)),
    "_upsample_bilinear2d_aa": (lambda x: torch.ops.aten._upsample_bilinear2d_aa(x, [3, 3], False, 1.7, 0.9), X),
    "nonzero": (torch.nonzero, T(2.0)),
    "logaddexp": (torch.logaddexp, T([100.0]), T([0.0])),
    "masked.logaddexp": (torch.logaddexp, T([-math.inf]), T([-math.inf])),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), T([0.0, 200])),
    "logsigmoid": (F.logsigmoid, T([-200.0])),
    "erfc": (torch.erfc, T([8.0])),
    "erf": (torch.erf, torch.full((32,), 1e-4)),
    "atanh": (torch.atanh, torch.full((32,), 1e-9)),
    "erfinv": (torch.erfinv, T([0.997])),
    "expm1": (torch.expm1, torch.full((32,), 1e-9)),
    "log1p": (torch.log1p, T([1e-9])),
    "log_ndtr": (torch.special.log_ndtr, T([-6.0])),
    "remainder": (torch.remainder, torch.full((32,), 2.0**40), torch.full((32,), 7.0)),
    "elu": (F.elu, T([-1e-9] * 32)),
    "silu": (F.silu, T([-30.0])),
    "mish": (F.mish, T([-30.0])),
    "var": (lambda x: x.var(False), torch.ones(0)),
    "relu": (torch.relu, T([math.nan, 1])),
    "softplus": (lambda x: F.softplus(x, beta=3), T([-3.0])),
    "round": (lambda x: x.round(decimals=3), T([1.8974])),
    "std_mean": (lambda x: torch.std_mean(x, 1, correction=2)[0], X[0, 0]),
    "vstack": (lambda x, y: torch.vstack([x, y]), T([1.0, 2]), T([3.0, 4])),
    "masked_select": (torch.masked_select, X[0, 0], T([True, False] * 3)),
    "cdist": (lambda x, y: torch.cdist(x, y, 0.0), X[0], X[0] + 1),
    "pairwise_distance": (lambda x, y: F.pairwise_distance(x, y, p=-1), T([1.0, 2, 3]), T([1.5, 4, 7])),
    "embedding_bag": (lambda w, i: F.embedding_bag(i, w, mode="sum", padding_idx=1), X[0, 0], INDEX[None]),
    "_safe_softmax": (lambda x: torch.ops.aten._safe_softmax(x, 0), T([-math.inf] * 2)),
    "hypot": (torch.hypot, T([1e-45]), T([1e-45])),
    "var_mean": (lambda x: torch.var_mean(x, False)[1], torch.ones(0)),
    "max_pool3d": (
        lambda x: F.max_pool3d(x, 3, 2, ceil_mode=True, return_indices=True)[1],
        torch.arange(180.0).cos().view(5, 6, 3, 2, 1).permute(4, 3, 2, 1, 0),
    ),
    "rsqrt": (torch.rsqrt, T([-0.0] * 32)),
    "sin": (torch.sin, T([1e30] * 32)),
    "erfcx": (torch.special.erfcx, T([6.0])),
    "sigmoid": (torch.sigmoid, T([-20.0])),
    "atan2": (torch.atan2, T([1e-45] * 8), T([7e-45] * 8)),
    "fmod": (torch.fmod, T([2.0**40] * 8), T([7.0] * 8)),
    "tile": (lambda x: x.tile(()), T([2.0, 3])),
    "expand": (lambda x: x.expand(()), T(2.0)),
    "linspace": (lambda end: torch.linspace(-2.0, end, 0), T(3)),
    "unfold": (lambda x: F.unfold(x, 2, stride=(1, 2)), torch.ones(0, 1, 5, 5)),
    "det": (torch.linalg.det, torch.ones(0, 1, 1)),
    "conv_transpose2d": (
        lambda x, w: F.conv_transpose2d(x, w, stride=2, output_padding=2, dilation=4),
        X,
        torch.ones(1, 1, 2, 2),
    ),
    "pad.circular": (lambda x: F.pad(x, (0, 1), "circular"), torch.ones(0, 3, 3)),
    "pad.replicate_negative": (lambda x: F.pad(x, (0, 0, 2, -6), "replicate"), X),
    # These random calls have only one right answer.
    "bernoulli": (torch.bernoulli, T([0.0, 1])),
    "multinomial": (lambda x: x.multinomial(3).sort()[0], T([1.0, 1000, 1])),
    "dropout": (lambda x: F.dropout(x, 1.0, training=True), torch.ones(4)),
    "rrelu": (lambda x: F.rrelu(x, 0.0, 1.0, training=True).std() > 0, -torch.ones(64)),
    "normal": (torch.normal, T(1.0), T(0.0)),
}
WANTED = {
    "onnxruntime": """avg_pool2d batch_norm scatter_reduce matrix_power _upsample_bilinear2d_aa nonzero logaddexp
        logcumsumexp logsigmoid erfc expm1 log1p log_ndtr remainder elu silu var erfcx sigmoid conv_transpose2d
        pad.circular pad.replicate_negative bernoulli multinomial dropout""",
    "openvino": """avg_pool3d _upsample_bilinear2d_aa nonzero logsigmoid erfc erf erfinv expm1 log1p remainder elu mish
        var relu softplus round std_mean vstack masked_select cdist pairwise_distance embedding_bag _safe_softmax hypot
        masked.logaddexp atan2 fmod tile expand linspace unfold det dropout rrelu normal""",
    "executorch": "rsqrt sin",
    "inductor": "erf atanh expm1 elu remainder var_mean max_pool3d",
}


def export(function, inputs):
    return torch.export.export(type("Model", (torch.nn.Module,), {"forward": lambda _, *x: function(*x)})(), inputs)


def inductor(function, inputs):
    return torch.compile(lambda *x: function(*x), dynamic=False)(*inputs)


def onnxruntime(function, inputs):
    return torch.onnx.export(export(function, inputs), verbose=False)(*inputs)[0]


def openvino(function, inputs):
    import openvino as ov

    model = ov.convert_model(export(function, inputs), input=[list(x.shape) for x in inputs])
    return T(ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})([x.numpy() for x in inputs])[0])


def executorch(function, inputs):
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.runtime import Runtime

    edge = exir.to_edge_transform_and_lower(export(function, inputs), partitioner=[XnnpackPartitioner()])
    serialised = edge.to_executorch().buffer
    program = Runtime.get().load_program(serialised)
    return program.load_method("forward").execute(inputs)[0]


def confirm(backend, name):
    function, *inputs = CALLS[name]
    right = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    try:
        got = globals()[backend](function, tuple(x.clone() for x in inputs))
    except Exception as error:  # noqa: BLE001
        return f"it raises {type(error).__name__}: {' '.join(str(error).split())[-100:]}"
    if got.shape != right.shape:
        return f"confirmed, shape {list(got.shape)} for {list(right.shape)}"
    if (wrong := ~got.double().isclose(right.double(), rtol=1e-4, atol=1e-44, equal_nan=True)).any():
        return f"confirmed, {got[wrong][0].item():.6g} for {right[wrong][0].item():.6g}"
    return "not confirmed"


def main(backend, *names):
    # This does the slow imports once. Each call then gets its own process, because some kill it.
    torch.set_num_threads(1)
    export(torch.neg, (X,)) if backend == "openvino" else globals()[backend](torch.neg, (X,))
    for name in names or WANTED[backend].split():
        if not os.fork():
            print(f"{name}: {confirm(backend, name)}", flush=True)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.wait()[1])) < 0:
            print(f"{name}: confirmed, it is killed by {signal.Signals(-code).name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
