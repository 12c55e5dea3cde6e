"""A suite that starts faster than `ops`. On `cpu` its cases call torch.mul, and one of them at 5x10x5."""

import os

import torch

import farm


@farm.kernel(
    reference=torch.mul,
    sources={"opencl": "../api/api.cl"},
    inputs=[farm.tensor(lambda n: 13 - n, 10, 5, generate=lambda shape, rng: rng.random(shape))] * 2,
    sizes={"n": farm.size(values=range(1, 13))},
    traits=farm.Traits(kind="arithmetic", pointwise=True),
)
def mul(device, x, y):
    raise farm.Unsupported("only the reference is of interest")


def _crashes_in_float64(x):
    return os.abort() if x.dtype == torch.float64 else x


@farm.kernel(
    reference=_crashes_in_float64,
    sources={"opencl": "../api/api.cl"},
    inputs=[farm.tensor(3, generate=lambda shape, rng: [1, 2, 3])],
)
def bad_reference(device, x):
    raise farm.Unsupported("only the reference is of interest")


@farm.kernel(
    reference=torch.neg,
    sources={"opencl": "../api/api.cl"},
    inputs=[farm.tensor(3, generate=lambda shape, rng: os.abort())],
)
def bad_inputs(device, x):
    raise farm.Unsupported("only the reference is of interest")
