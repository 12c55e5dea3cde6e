import torch

import farm


@torch.library.custom_op("example::swish", mutates_args=())
def swish_op(x: torch.Tensor, beta: float) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.sigmoid(beta * wide)).to(x.dtype)


swish_op.register_fake(lambda x, beta: torch.empty_like(x))


@farm.operator(
    reference=lambda x, beta: x * torch.sigmoid(beta * x),
    inputs=[farm.tensor(..., "n"), farm.choice(1.0, 0.5)],
    dtypes=["float32", "float16"],
    traits=farm.Traits(pointwise=True),
    cases={
        "activations": (torch.full((1, 8, 64, 64), -20.0).to(memory_format=torch.channels_last), 1.0),
        "drawn": (farm.seeded(2, 3, 32, 32, seed=7, memory_format=torch.channels_last), 0.5),
    },
)
def swish(x, beta):
    return swish_op(x, beta)
