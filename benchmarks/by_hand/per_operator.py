"""One test for each operator, which stops at its first failure."""

import pytest
import torch
from comparison import OPERATORS, compare


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.full_name)
def test_operator(op):
    for sample in op.sample_inputs("cpu", torch.float32):
        compare(op, sample)
