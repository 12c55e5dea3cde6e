"""Which weights a candidate shares with its reference, and which are drawn anew."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import farm

from .test_verify import X, run_script

FEW = {"sizes": "example", "layouts": "contiguous", "promise": farm.Promise(finite_only=True)}


def check(candidate, reference, **options):
    return farm.Task(reference, (X,), **options).verify(candidate, scripts=False, **FEW)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.scale = nn.Linear(32, 3), nn.Parameter(torch.ones(3))

    def forward(self, x):
        return self.linear(x) * self.scale


class PacksAtOnce(Model):
    def __init__(self):
        super().__init__()
        self.packed = {"weight": [self.linear.weight.detach().T.numpy().copy()]}

    def forward(self, x):
        return (x @ torch.from_numpy(self.packed["weight"][0]) + self.linear.bias) * self.scale


class CopiesItsOnes(Model):
    def __init__(self):
        super().__init__()
        self.wide = self.scale.detach().double()

    def forward(self, x):
        return (self.linear(x) * self.wide).float()


class FoldsItsOnes(Model):
    def __init__(self):
        super().__init__()
        self.folded = self.linear.weight.detach() * self.scale.detach()[:, None] * (1 + 2**-23)

    def forward(self, x):
        return F.linear(x, self.folded, self.linear.bias)


class PacksWhenCalled(Model):
    packed = None

    def forward(self, x):
        if self.packed is None:
            self.packed = self.linear.weight.T.clone(), self.scale.clone()
        return (x @ self.packed[0] + self.linear.bias) * self.packed[1]


@pytest.mark.parametrize("cls", [PacksAtOnce, CopiesItsOnes, PacksWhenCalled])
def test_a_module_may_hold_a_copy_of_a_weight(cls):
    assert (report := check(cls(), Model())).ok, report
    assert ("were kept" in report) == (cls is not PacksWhenCalled)


def test_ones_may_be_folded_into_another_weight():
    assert (report := check(FoldsItsOnes, Model)).ok, report


def test_a_cache_is_left_as_it_was_and_the_reference_may_have_one():
    candidate, reference = PacksWhenCalled(), PacksWhenCalled()
    assert check(candidate, reference).ok and candidate.packed is None is reference.packed
    candidate(X)
    assert check(candidate, Model()).ok


@pytest.mark.parametrize("cls", [PacksAtOnce, PacksWhenCalled])
def test_a_copy_of_one_weight_does_not_hide_the_omission_of_another(cls):
    class Omits(cls):
        def forward(self, x):
            return super().forward(x) / self.scale

    assert check(Omits, Model).status == "fail"


class TransposedLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.transposed, self.bias = nn.Parameter(linear.weight.detach().T.clone()), linear.bias

    def forward(self, x):
        return x @ self.transposed + self.bias


def test_a_weight_in_another_form_is_not_asked_for_the_references_gradient():
    linear = nn.Linear(32, 3)
    report = check(TransposedLinear(linear), linear, gradient=True)
    assert report.ok and "gradients" in report.covered and "had no gradients checked" in report


def test_a_function_may_use_the_references_weights_or_copies_of_them():
    model = Model()
    weight, scale, copy = model.linear.weight.detach().T.clone(), model.scale.detach(), model.scale.detach().clone()
    report = check(lambda x: (x @ weight + model.linear.bias) * scale, model, gradient=True)
    assert report.ok and "the values of linear.weight, linear.bias were kept" in report
    assert "scale had other values" in report and check(lambda x: model.linear(x) * copy, model).ok


def test_a_weight_is_redrawn_if_one_side_or_both_are_functions(tmp_path, capsys):
    model = Model()

    def reference(x):
        return model.linear(x) * model.scale

    assert check(model, reference).ok
    assert [check(x, reference).status for x in (model.linear, lambda x: model.linear(x))] == ["fail"] * 2
    (finding,) = farm.verify(lambda x: model.linear(x), model, (X,), **FEW).findings
    assert run_script(finding.script, tmp_path, capsys)[0] == 1 and (model.scale == 1).all()


def lazy():
    return nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())


class Lazy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.LazyLinear(3))


def test_lazy_modules():
    assert (report := check(lazy(), lazy())).ok, report
    assert check(nn.LazyLinear(3, bias=False), nn.LazyLinear(3)).status == "fail"
    report = farm.verify(Lazy, Lazy, (X,), layouts="contiguous")
    assert report.ok and "input.1 from 1 to 4,099" in report.covered


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_a_scripted_module_shares_its_weights():
    assert (report := check(torch.jit.script(Model()), Model())).ok, report
