"""A candidate that changes torch does not change the reference."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

import farm

from .test_verify import X
from .test_weights import FEW, check


class WithoutRelu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return args[0].clone() if func is F.relu else func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("patch", "reference"),
    [
        (lambda: setattr(torch, "relu", torch.clone), nn.ReLU()),
        (lambda: setattr(torch.Tensor, "relu", lambda x: x.clone()), lambda x: x.relu()),
        (lambda: setattr(nn.ReLU, "forward", lambda _, x: x.clone()), nn.ReLU()),
        (lambda: nn.modules.module.register_module_forward_hook(lambda _, args, y: args[0].clone()), nn.ReLU()),
        (lambda: WithoutRelu().__enter__(), nn.ReLU()),
    ],
)
def test_a_patch_holds_for_the_candidate_alone(patch, reference):
    once = [patch]

    def candidate(x):
        while once:
            once.pop()()
        return reference(x)

    report = check(candidate, reference)
    assert report.counts["fail"] > 3 and reference(-X).max() == 0


def test_a_file_may_patch_torch_or_the_task_when_it_is_imported(tmp_path):
    (tmp_path / "relu_task.py").write_text(
        "import torch\nclass Model(torch.nn.ReLU): pass\ndef get_inputs(): return [torch.rand(4, 4)]\n"
    )
    task, start = farm.Task(tmp_path / "relu_task.py", device="cpu"), "import torch, relu_task\n"
    for patch, status in (
        ("relu_task.Model.forward = lambda _, x: x.clone()", "fail"),
        ("torch.relu = lambda x: x.clamp(min=0)", "pass"),
    ):
        (tmp_path / "new.py").write_text(f"{start}{patch}\nclass ModelNew(relu_task.Model): pass\n")
        assert task.verify(tmp_path / "new.py", scripts=False, **FEW).status == status


def test_a_reference_that_was_patched_beforehand_is_not_trusted(monkeypatch):
    monkeypatch.setattr(torch, "relu", lambda x: x.clone())
    for reference in (torch.relu, nn.ReLU()):
        report = check(torch.clone, reference)
        assert report.status == "unjudged" and "torch.relu, which test_patches.py has replaced" in report
    assert check(torch.exp, torch.exp).ok


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_replaced_kernel_is_no_reference():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("hardswish", torch.clone, "CPU")
        assert "aten::hardswish, whose CPU kernel" in check(torch.clone, F.hardswish)
        with pytest.raises(farm.Unjudgeable, match="has been replaced"):
            farm.assert_correct(X.clone(), F.hardswish, X)
