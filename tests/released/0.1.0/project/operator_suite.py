import torch

import farm


@farm.operator(
    reference=lambda x: x * torch.sigmoid(x),
    inputs=[farm.tensor("rows", "cols")],
    dtypes=["float32"],
    traits=farm.Traits(pointwise=True),
    cases={"drawn": (farm.seeded(2, 3, seed=7),)},
)
def swish(x):
    return torch.nn.functional.silu(x)
