"""One test for each sample, which is the detail that the farm gives."""

import pytest
import torch
from comparison import OPERATORS, compare

SAMPLES = [
    pytest.param(op, sample, id=f"{op.full_name}-{n}")
    for op in OPERATORS
    for n, sample in enumerate(op.sample_inputs("cpu", torch.float32))
]


@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_sample(op, sample):
    compare(op, sample)
