"""The check that a team writes without the farm: a float32 sample on the CPU, against float64."""

import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

warnings.simplefilter("ignore")
torch.set_num_threads(1)

OPERATORS = [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]


def widened(leaf):
    if not isinstance(leaf, torch.Tensor):
        return leaf
    wide = torch.complex128 if leaf.is_complex() else torch.float64 if leaf.is_floating_point() else leaf.dtype
    return leaf.to(wide, copy=True)


def compare(op, sample):
    args, kwargs = tree_map(widened, ((sample.input, *sample.args), sample.kwargs))
    observed = op(sample.input, *sample.args, **sample.kwargs)
    torch.testing.assert_close(observed, op(*args, **kwargs), rtol=1.3e-6, atol=1e-5, equal_nan=True, check_dtype=False)
