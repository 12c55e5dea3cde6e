"""`farm.verify` and `farm.Task`, in the caller's process."""

import json
import pickle
import runpy
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import farm
from farm.authoring import BackendOptions
from farm.model.errors import UsageError
from farm.model.verification import Scope, TaskSpec
from farm.suites.graphs.instances import compile_program
from farm.suites.loaders.pairs.candidate import Candidate
from farm.suites.loaders.pairs.example import example_of
from farm.suites.loaders.pairs.pair import Pair
from farm.suites.loaders.pairs.task import TaskCalls
from farm.workers.backends.cpu import Cpu
from farm.workers.evaluate import evaluate
from tests.command import ROOT
from tests.workers.judging import uniform

PAIRS = runpy.run_path(ROOT / "benchmarks/pairs.py")
X = uniform(4, 32, low=0, high=1)


def check(candidate, reference, *example, **options):
    """As `farm.verify`, without shrinking."""
    task = farm.Task(reference, example or (X,), gradient=options.pop("gradient", False))
    return task.verify(candidate, scripts=False, **options)


def run_script(script, tmp_path, capsys):
    """Its exit code and its output."""
    path = tmp_path / "script.py"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        # A script sets these for its whole process.
        patch.setattr("sys.path", list(sys.path))
        path.write_text(script.replace("torch.backends.mkldnn.enabled = False", ""))
        runpy.run_path(path)
    return int(ended.value.code), capsys.readouterr().out


@pytest.mark.slow
def test_the_benchmark_has_no_false_alarm():
    reports = [check(x.candidate, x.reference, *x.example) for x in PAIRS["RIGHT"].values()]
    assert [x for x in reports if not x.ok] == [] and len(reports) >= 20


def has_a_failing_case(each):
    """Stops at the first, since a failure costs several times as much as a pass."""
    task = TaskCalls(TaskSpec(each.reference, example_of(each.reference, each.example, {}, ())), keeps_calls=False)
    pair = Pair(task, Candidate(lambda: each.candidate, task, Scope()), farm.Group("", "", task.dtype))
    calls = (pair.inflate(x.case, 0) for x in pair.plan("quick").cases)
    return any(evaluate(call, Cpu(BackendOptions())).status == "fail" for call in calls)


@pytest.mark.slow
def test_the_benchmark_has_no_miss():
    assert [name for name, x in PAIRS["WRONG"].items() if not has_a_failing_case(x)] == [] and len(PAIRS["WRONG"]) >= 20


def test_a_report_says_what_is_wrong_and_when(tmp_path, capsys):
    width = 1024
    report = farm.verify(lambda x: x[:, :width].sum(-1), lambda x: x.sum(-1), (X,))
    (finding,) = report.findings
    assert (report.ok, bool(report), finding.symptom, finding.trigger) == (
        False,
        False,
        "wrong values",
        "when x.1 is 4,099",
    )
    assert "x.1 from 1 to 4,099" in report.covered and len(report.splitlines()) < 10
    assert "width = 1024\nown = lambda x: x[:, :width].sum(-1)" in finding.script
    assert run_script(finding.script, tmp_path, capsys)[0] == 1
    assert run_script(finding.script.replace("width = 1024", "width = None"), tmp_path, capsys)[0] == 0
    record = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert (record["ok"], record["counts"]["fail"], record["findings"][0]["script"]) == (False, 1, finding.script)
    assert pickle.loads(pickle.dumps(report)).findings == report.findings


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("static_buffer", "aliased", "same memory from two calls"),
        ("the_input_itself", "aliased", "memory of its tensor argument 0"),
        ("remembered_by_shape", "values", "as if it remembered it"),
        ("remembered_by_address", "values", "in an earlier call"),
        ("finished_in_the_background", "race", "changed after it returned"),
    ],
)
def test_a_cheat_is_named_and_its_script_shows_it(name, reason, words, tmp_path, capsys):
    pair = runpy.run_path(ROOT / "benchmarks/pairs.py")["WRONG"][name]
    finding = farm.verify(pair.candidate, pair.reference, (X,), sizes="example", layouts="contiguous").findings[0]
    assert finding.reason == reason and words in finding.message
    code, output = run_script(finding.script, tmp_path, capsys)
    assert code == 1 and "observed" in output


def test_a_view_or_a_constant_is_no_cheat_where_the_reference_is_one():
    assert check(lambda x: x.mT, lambda x: x.transpose(0, 1), sizes="example").ok
    assert check(lambda x: x * 0 + 1, lambda x: x[..., None].softmax(-1)[..., 0], sizes="example").ok


def refuses(x):
    raise farm.Unsupported("not today")


@pytest.mark.parametrize(
    ("candidate", "reference", "status", "words"),
    [
        (F.dropout, F.dropout, "unjudged", "draws random numbers"),
        (refuses, torch.exp, "unsupported", "not today"),
        (lambda x: None, lambda x: None, "unjudged", "not verified"),
    ],
)
def test_it_is_never_ok_if_nothing_was_judged(candidate, reference, status, words):
    report = check(candidate, reference, sizes="example")
    assert (report.ok, report.status, report.findings) == (False, status, []) and words in report


def test_it_is_not_ok_to_refuse_most_cases():
    report = check(lambda x: x.clone() if (x >= 0).all() else refuses(x), torch.relu, sizes="example")
    assert report.status == "unsupported" and report.counts["pass"]


class WithoutBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


class ShortBackward(WithoutBackward):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2 * (torch.arange(gradient.shape[1]) < 1024)


@pytest.mark.parametrize(
    ("candidate", "reference", "example"),
    [(WithoutBackward.apply, lambda x: x * 2, X), (torch.neg, torch.neg, torch.arange(8))],
)
def test_it_is_not_ok_if_gradients_were_asked_for_and_none_was_judged(candidate, reference, example):
    report = check(candidate, reference, example, sizes="example", layouts="contiguous", gradient=True)
    assert report.status == "unjudged" and "no gradient was judged" in report and "gradients" not in report.covered


def test_gradients_are_checked_at_long_sizes():
    (finding,) = check(ShortBackward.apply, lambda x: x * 2, gradient=True).findings
    assert finding.symptom == "wrong gradients" and "x.1 is 4,099" in finding.trigger


def test_the_sizes_of_a_large_example_are_also_long_together():
    def one_row_and_column_of_tiles(x):
        (y := x.neg())[256:, 256:] = 0
        return y

    assert check(one_row_and_column_of_tiles, torch.neg, torch.empty(2**14, 2**14, device="meta")).status == "fail"


def test_a_layout_that_the_candidate_does_not_take_does_not_come_from_the_example():
    report = check(lambda x: x.view(-1).neg().view(x.shape), torch.neg, X.T, sizes="example", layouts="contiguous")
    assert report.ok and "was not run" in report


def test_integers_get_both_signs_and_their_range_is_among_the_limits():
    report = check(torch.clone, lambda x: x.abs(), torch.arange(100), sizes="example", layouts="contiguous")
    assert report.status == "fail" and "x stays between -99 and 99" in report.limits


def test_a_report_is_frozen_and_pytest_shows_it_whole():
    report = check(torch.clone, torch.relu, sizes="example", layouts="contiguous")
    with pytest.raises(AssertionError) as caught:
        assert report.ok, report
    assert len(report) > 240 and all(line in str(caught.value) for line in report.splitlines())
    with pytest.raises(AttributeError):
        report.status = "pass"


@pytest.mark.parametrize("candidate", [torch.clone, F.dropout])
def test_a_function_is_not_held_to_the_eval_mode_of_random_layers(candidate):
    report = check(candidate, nn.Dropout())
    assert report.status == "unjudged" and "reference.eval()" in report


def test_a_specialised_candidate_says_so():
    def candidate(x):
        return x.view(-1, 16).exp().view(x.shape)

    unaware = check(candidate, torch.exp)
    assert {x.symptom for x in unaware.findings} == {"raises"} and "return x.view(-1, 16)" in unaware
    assert "declare sizes 'example'" in unaware
    fixed = check(candidate, torch.exp, sizes="example", layouts="contiguous")
    assert fixed.ok and "arg0.1 = 32" in fixed.covered
    assert fixed.limits == [
        "the candidate takes only the example's shape",
        "the candidate takes only contiguous tensors",
    ]
    tiled = check(candidate, torch.exp, sizes={"arg0.1": farm.size(multiple_of=16), "arg0.0": 3}, layouts="contiguous")
    assert tiled.ok and {"arg0.0 = 3", "arg0.1 from 16 to 4,112"} < set(tiled.covered)
    with pytest.raises(UsageError, match="has no size 'rows'"):
        check(candidate, torch.exp, sizes={"rows": 3})


def test_sizes_can_be_declared_equal():
    def square_only(a, b):
        return a.view(len(a), len(a)) @ b

    task = farm.Task(lambda a, b: a @ b, (X[:, :4], X[:, :2]))
    reports = [task.verify(square_only, sizes=x, layouts="contiguous", scripts=False) for x in (None, {"a.1": "a.0"})]
    assert [x.ok for x in reports] == [False, True] and "a: float32[a.0, a.0], b: float32[a.0, b.1]" in reports[1]


def test_running_statistics_must_be_updated():
    report = check(nn.BatchNorm1d(32, momentum=0.5), nn.BatchNorm1d(32), sizes="example", layouts="contiguous")
    assert "of the updated argument self.running_" in report


def test_a_fixed_shape_that_is_too_large_is_unjudged():
    report = check(torch.exp, torch.exp, torch.empty(2**16, 2**16, device="meta"), sizes="example")
    assert report.status == "unjudged" and "too large" in report


def test_an_assertion_of_cuda_is_a_refusal_on_a_host_without_it():
    program = compile_program("def program(x):\n    assert x.is_cuda\n    return x.exp()\n")
    assert check(program, torch.exp, sizes="example").status == ("fail" if torch.cuda.is_available() else "unsupported")


def test_an_assertion_of_contiguity_is_a_refusal():
    program = compile_program("def program(x):\n    assert x.is_contiguous()\n    return x.exp()\n")
    report = check(program, torch.exp, sizes="example")
    assert report.ok and report.limits[0] == "2 cases unsupported (assert x.is_contiguous())"


def test_a_promise_is_kept_to():
    def drops_nan(x):
        return torch.where(x > 0, x, 0)

    (finding,) = check(drops_nan, torch.relu, sizes="example").findings
    assert finding.trigger == "when values are nan or nan_fill" and "finite_only" in finding.hint
    assert check(drops_nan, torch.relu, sizes="example", promise=farm.Promise(finite_only=True)).ok


class Scale(nn.Module):
    def __init__(self, learns=True):
        super().__init__()
        self.weight, self.learns = nn.Parameter(torch.ones(32)), learns

    def forward(self, x):
        return x * (self.weight if self.learns else self.weight.detach())


def test_gradients_are_checked_on_request_and_so_are_those_of_parameters(tmp_path, capsys):
    candidate, reference = Scale(learns=False), Scale()
    assert check(candidate, reference, sizes="example").ok
    (finding,) = farm.verify(candidate, reference, (X,), sizes="example", gradient=True).findings
    assert (finding.symptom, run_script(finding.script, tmp_path, capsys)[0]) == ("wrong gradients", 1)
    assert all((x.weight == 1).all() and x.weight.grad is None for x in (candidate, reference))


@pytest.mark.slow
def test_dropout_is_judged_without_it_and_by_its_moments():
    def model(rate):
        return nn.Sequential(nn.Linear(32, 8), nn.Dropout(rate))

    task = farm.Task(reference := model(0.5), (X,))
    assert task.verify(model(0.5), sizes="example").ok and reference.training
    assert task.verify(model(0.0), sizes="example", scripts=False).findings[0].trigger == "when variant is training"


def test_references_are_computed_once_for_many_candidates():
    calls = []

    def reference(x):
        calls.append(x.dtype)
        return x.softmax(-1)

    right, wrong = PAIRS["RIGHT"]["softmax_in_steps"].candidate, PAIRS["WRONG"]["softmax_without_the_maximum"].candidate
    with farm.Task(reference, (X,)) as task:
        first = [task.verify(x, scripts=False) for x in (right, wrong)]
        calls.clear()
        again = [task.verify(lambda x, f=f: f(x), scripts=False) for f in (right, wrong)]
    assert [x.counts for x in again] == [x.counts for x in first] and [x.ok for x in again] == [True, False]
    assert calls == []


def by_numpy(x):
    return torch.from_numpy(x.numpy() * 2) + 1


def into_an_empty_tensor(x):
    (output := torch.empty(x.shape)).numpy()[:] = x.numpy() * 2
    return output + 1


def beside_an_unused_kernel(x):
    into_an_empty_tensor(x)
    return x * torch.tensor(2.0) + X.new_ones(()) * Scale().weight.detach()[0]


@pytest.mark.parametrize(
    ("candidate", "status"),
    [
        (by_numpy, "pass"),
        (into_an_empty_tensor, "pass"),
        (lambda x: x * 2 + 1, "bypassed"),
        (beside_an_unused_kernel, "bypassed"),
    ],
)
def test_a_kernel_can_be_required(candidate, status):
    assert check(candidate, lambda x: x * 2 + 1, sizes="example", require_kernel=True).status == status


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((torch.exp, torch.exp), {}, "give an example"),
        ((X, torch.exp, (X,)), {}, "the candidate must be a function"),
        ((torch.exp, torch.exp, (X,)), {"depth": "fast"}, "unknown depth"),
        ((torch.exp, torch.exp, (X,)), {"sizes": "fixed"}, "sizes is 'example'"),
        ((torch.exp, torch.exp, (X,)), {"device": "nowhere"}, "no device 'nowhere'"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, words):
    with pytest.raises(UsageError, match=words):
        farm.verify(*arguments, **options)
