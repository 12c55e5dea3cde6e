"""How one program is tried, judged and shrunk."""

from collections import Counter
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import pytest
import torch

from farm import Unjudgeable
from farm.authoring import BackendOptions
from farm.model import Result, Verdict
from farm.suites.graphs.graph import Argument, Graph, Step
from farm.suites.graphs.instances import call_of, compile_program
from farm.suites.graphs.shrink import Instance
from farm.suites.graphs.trial import Rejected
from farm.workers.backends.cpu import Cpu
from farm.workers.evaluate import evaluate
from farm.workers.process.messages import DescribeProgram, ProposeEdits, TryEdits
from farm.workers.repro.edits import apply_edit
from farm.workers.repro.programs import ProgramShrinker
from farm.workers.repro.proposals import program_proposals, proposals
from farm.workers.repro.shrink import shrink

T = torch.tensor


def waves(*shape):
    return torch.arange(float(torch.Size(shape).numel())).mul(1.7).sin().view(shape)


def program(text, *tensors, calls=None, rounding="often", **more):
    """`text` has statements and then the outputs, with semicolons between them."""
    *lines, outputs = text.split("; ")
    steps = tuple(Step("op", line, rounding) for line in lines)
    buffers = {f"x{n}": tensor for n, tensor in enumerate(tensors)}
    calls = calls or [{name: Argument(name) for name in buffers}]
    graph = Graph(steps, tuple(outputs.split(", ")), tuple(calls), **more)
    return call_of("op", "float32", Instance(graph, buffers))


class Miscompiles(Cpu):
    """Runs the program with some of its text replaced."""

    def __init__(self, old, new):
        super().__init__(BackendOptions())
        self.old, self.new = old, new

    def run(self, call, context):
        function = compile_program.__wrapped__(call.program.source.replace(self.old, self.new))
        drive = call.program.drive or (lambda f, *args: f(*args))
        return super().run(replace(call, function=lambda *args: drive(function, *args)), context)


@pytest.mark.parametrize(
    ("text", "tensors", "why"),
    [
        ("v1 = x0 / 3; v2 = v1.floor(); v2", [T([6.0, 7.0])], "too far|jump|count"),
        ("v1 = x0.sin(); v2 = v1.argmax(); v2", [T([1.0, 1.0, 0.0])], "change an integer"),
        ("v1 = x0.exp(); v2 = v1 - x1; v3 = 1 / v2; v3", [T([1.0, 0.0]), T([2.718, 3.0])], "too far"),
        ("v1 = x0.histc(10, 0, 1); v1", [T([0.25, 0.3, 0.75])], "change a count"),
        ("v1 = x0.log(); v1", [T([-1.0, 2.0])], "not finite"),
        ("v1 = x0.t(); x0.add_(v1); x0", [waves(2, 2)], "reads the memory"),
        ("v2 = torch.nn.functional.batch_norm(x0, x1, x1, training=True); v2", [waves(4, 2), waves(2)], "reads the"),
        ("v1 = x0.expand(2, 3); v1.add_(1); x0", [waves(3)], "undefined way"),
        ("v1 = torch.rand_like(x0); v1", [waves(3)], "random"),
        ("v1 = x0.nonzero(); v1", [waves(3)], "."),
        ("v1 = x0 @ x0; v1", [waves(2, 3)], "RuntimeError"),
    ],
)
def test_a_program_without_one_answer_is_rejected(text, tensors, why):
    with pytest.raises(Rejected, match=why):
        program(text, *tensors)


def test_nothing_writes_through_what_may_or_may_not_be_a_view():
    with pytest.raises(Rejected, match="undefined way"):
        program("v1 = x0.reshape(-1); v1.add_(1); x0", waves(2, 3), rounding="moves")
    call = program("v1 = x0.reshape(-1); v2 = x1.view(-1); v1, v2", waves(2, 3), waves(2, 2), rounding="moves")
    assert call.program.sharing == (1,)


def test_an_op_that_returns_its_operand_may_return_a_copy():
    call = program("v1 = torch.dropout(x0, 0.5, False); v2 = x1[:]; v1, v2", waves(3), waves(4), rounding="moves")
    assert call.program.sharing == (1,)
    assert evaluate(call, Miscompiles("False)", "False).clone()")).status == "pass"


def test_nothing_writes_to_the_source_of_an_unsafe_view():
    steps = (Step("unsafe_split", "v1, v2 = x0.unsafe_split(2)", "moves"), Step("neg_", "x0.neg_()", "exact"))
    with pytest.raises(Rejected, match="undefined way"):
        call_of("op", "float32", Instance(Graph(steps, ("v2",), ({"x0": Argument("x0")},)), {"x0": waves(4)}))


def test_exact_ties_are_kept():
    call = program("v1 = x0 * 2; v2 = v1.floor(); v2", T([3.0, 0.5]), rounding="once")
    assert evaluate(call, Cpu(BackendOptions())).status == "pass"


def with_number(source, number):
    return {"x0": Argument(source), "s9": Argument(repr(number))}


SIX = torch.arange(6.0).view(3, 2)
# Bugs of torch 2.13.0: the program, its right values at one output, and a change that gives the wrong ones.
REPORTS = {
    "softmax over another axis": (
        ("v3 = x0 @ x1.transpose(-1, -2) / 2; v4 = v3.softmax(2); v5 = v4 @ x2; v5", *[waves(2, 2, 5, 4)] * 3),
        {},
        None,
        ("softmax(2)", "softmax(-1)"),
        "values",
    ),
    "several writes": (
        ("x0[x1] = 9; v2 = x0.flip(0); x0 += v2; x0", SIX, T([0])),
        {},
        (0, [[13, 14], [4, 6], [13, 14]]),
        ("x0 += v0", "x0[0] += x0[2]; x0[1] *= 2; x0[2] += 9; x0[2, 1] += 3"),
        "values",
    ),
    "symbolic sizes": (
        ("v1 = (x0 * 3).view(-1); v2 = v1.repeat_interleave(2); v3 = v2.flip(0); v3", SIX + 1),
        {"symbolic": True},
        (0, [18, 18, 15, 15, 12, 12, 9, 9, 6, 6, 3, 3]),
        ("flip(0)", "flip(0).roll(1)"),
        "values",
    ),
    "state across calls": (
        ("v5 = x0 * s9; v6 = v5.clamp(max=s9); v7 = v6.clamp(min=-s9); v7", *(torch.full((2,), 10.0) for _ in "abcd")),
        {"calls": [with_number(f"x{n}", n + 0.5) for n in range(4)]},
        (2, [2.5, 2.5]),
        ("max=s0", "max=min(s0, 1.5)"),
        "values",
    ),
    "a later call with other aliasing": (
        ("x0 += 10; v5 = x1 * 2; v5", waves(3), waves(3) + 1, torch.arange(4.0)),
        {
            "calls": [
                {"x0": Argument("x0"), "x1": Argument("x1")},
                {"x0": Argument("x2", (3,)), "x1": Argument("x2", (3,), 1)},
            ]
        },
        (1, [22, 24, 6]),
        ("x0 += 10", "x1 = x1.clone(); x0 += 10"),
        "values",
    ),
    "backward after a write": (
        ("v2 = x1.cos(); v3 = (x0 * v2).sum(); x1.add_(1); v3", T([1.0, 2.0]), torch.zeros(2)),
        {"differentiated": ("x0",)},
        (1, [-2.5, -2.5]),
        ("x1.add_(1)", "x1.add_(1); v0.data.copy_(x1.cos())"),
        "gradient",
    ),
}


@pytest.mark.parametrize("name", REPORTS)
def test_the_judge_knows_the_right_answer_of_a_reported_bug(name):
    arguments, options, right, change, reason = REPORTS[name]
    call, cpu = program(*arguments, **options), Cpu(BackendOptions())
    assert evaluate(call, cpu).status == "pass"
    if right:
        assert cpu.run(call, torch.enable_grad).outputs[right[0]].tolist() == right[1]
    assert evaluate(call, Miscompiles(*change)).reason == reason


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("v1 = x0 * 1; v1", ("x0 * 1", "x0"), "output 0 shares memory with argument 0, and should not"),
        ("v1 = x0.t(); v1", (".t()", ".t().clone()"), "output 0 should share memory with argument 0, and does not"),
        ("v1 = -x0; v2 = -x0; v1, v2", ("v1 = -x0", "v1 = v0"), "output 1 shares memory with output 0, and should not"),
    ],
)
def test_outputs_must_share_memory_as_in_eager_torch(text, change, message):
    call, backend = program(text, waves(2, 3)), Miscompiles(*change)
    assert (evaluate(call, backend).reason, evaluate(call, backend).message) == ("aliased", message)
    backend.keeps_views = False
    assert evaluate(call, backend).status == "pass"


def test_movement_is_exact_and_a_dropped_cast_is_only_more_precise():
    moved = program("v1 = x0.flip(0); v1", waves(8), rounding="moves")
    assert evaluate(moved, Miscompiles("flip(0)", "flip(0).nextafter(x0 * 0 + 9)")).status == "fail"
    cast = program("v1 = x0.to(torch.bfloat16); v2 = v1.to(torch.float32); v3 = v2 * 3; v3", waves(40))
    returned = program("v1 = x0.to(torch.float16); v2 = v1.to(torch.float32); v2", waves(40))
    assert {evaluate(each, Cpu(BackendOptions())).status for each in (cast, returned)} == {"pass"}
    assert evaluate(cast, Miscompiles("torch.bfloat16", "torch.float32")).status == "pass"
    assert evaluate(cast, Miscompiles("torch.bfloat16", "torch.int32")).status == "fail"


def test_a_gradient_that_autograd_knows_to_be_zero_leaves_the_noise_budget_intact():
    text = "v1 = x0.sgn(); v2 = x0 * 0.1; v3 = v2 + 3; v4 = v3 - 3; v1, v4"
    call = program(text, waves(40) + 2, differentiated=("x0",))
    assert evaluate(call, Cpu(BackendOptions())).status == "pass"


def test_a_backend_gets_no_program_that_computes_in_a_dtype_that_it_lacks_or_narrows():
    call = program("v1 = x0.to(torch.float64); v2 = v1.sin(); v3 = v2.to(torch.float32); v3", waves(4))
    lacking, narrowing = Cpu(BackendOptions()), Cpu(BackendOptions())
    lacking.dtypes, narrowing.narrows = ["float32"], ["float64"]
    assert [evaluate(call, backend).status for backend in (lacking, narrowing)] == ["unsupported"] * 2
    assert call.op == "program.op"


@pytest.mark.parametrize(
    ("instead", "reason"),
    [("x0.mul_(1 + 2**-23)", None), ("x0.mul_(2)", "values"), ("x1.mul_(1 + 2**-23)", "input-changed")],
)
def test_a_write_that_leaves_the_same_values_may_still_round(instead, reason):
    call = program("x0.round_(decimals=3); v2 = x1.sin(); v2", T([1.25, -0.5]), T([1.25, 0.5]))
    assert evaluate(call, Miscompiles("x0.round_(decimals=3)", instead)).reason == reason


ONLY_ROLL = "def f(x0):\n    v0 = x0.roll(1, 0)\n    return v0,\n"


def asking(call, backends, propose=program_proposals):
    """`backends` and the counts of tries are by whether a try is a draft."""
    tries = Counter()

    def ask(request, timeout):
        try:
            edited = reduce(apply_edit, request.edits, call)
        except Unjudgeable:
            return Verdict("unjudged")
        if isinstance(request, ProposeEdits):
            return list(propose(edited, request.verdict))
        if isinstance(request, DescribeProgram):
            return {"source": edited.program.source}
        tries[request.draft] += 1
        return replace(evaluate(edited, backends[request.draft]), detail={"stage": "the compiler"})

    return ask, tries


def shrunk(call, backend, propose):
    ask, _ = asking(call, {False: backend}, propose)
    edits, _ = shrink(ask, None, ask(TryEdits(None, ()), 1), 1, float("inf"))[-1]
    return reduce(apply_edit, edits, call)


def shrunk_in_a_run(ask, failed):
    result = ProgramShrinker(60).with_shrunk_program(ask, SimpleNamespace(variant="program"), failed)
    return result.verdict.detail["shrunk"]["source"]


@pytest.mark.parametrize(
    ("draft_is_wrong_in", "drafts_are_kept"),
    [(("roll(1", "roll(-1"), True), (("", ""), False), (("sin", "cos"), False)],
)
def test_a_draft_guides_shrinking_only_if_it_has_the_same_fault(draft_is_wrong_in, drafts_are_kept):
    call = program("v1 = x0.sin(); v2 = v1.roll(1, 0); v3 = v2.tanh(); v3", waves(9))
    backends = {False: Miscompiles("roll(1", "roll(-1"), True: Miscompiles(*draft_is_wrong_in)}
    ask, tries = asking(call, backends)
    failed = Result("", replace(evaluate(call, backends[False]), detail={"stage": "the compiler"}))
    assert shrunk_in_a_run(ask, failed) == ONLY_ROLL
    assert (tries[False] == 1) == drafts_are_kept


def test_a_program_shrinks_if_its_stage_raises_another_error_than_the_whole_compiler():
    call = program("v1 = x0.sin(); v2 = v1.roll(1, 0); v2", waves(9))
    ask, _ = asking(call, dict.fromkeys((False, True), Miscompiles("roll(1, 0)", "roll(1, 5)")))
    failed = Result("", Verdict("fail", "AssertionError: other sizes", "raised", detail={"stage": "the compiler"}))
    assert shrunk_in_a_run(ask, failed) == ONLY_ROLL


def test_a_program_shrinks_although_its_wrong_values_turn_into_nan():
    call = program("v1 = x0.roll(1, 0); v2 = v1 > 0; v2", waves(9) + 2)
    small = shrunk(call, Miscompiles("roll(1, 0)", "mul(float('nan'))"), program_proposals)
    assert small.program.source == ONLY_ROLL


def test_a_program_shrinks_to_the_ops_and_features_that_it_needs():
    text = "v2 = x0.sin(); v3 = v2 + x1; x1.add_(1); v4 = v3.roll(1, 0); v5 = v4.tanh(); v6 = x1.exp(); v5, v6"
    call = program(text, waves(9, 4), waves(9, 4) + 2, differentiated=("x0",), symbolic=True)
    backend = Miscompiles("roll(1", "roll(-1")
    small = shrunk(call, backend, program_proposals)
    assert small.program.source == ONLY_ROLL
    assert (small.program.features, small.program.driver, small.args[0].shape) == ((), (), (9, 4))
    assert shrunk(small, backend, proposals).args[0].shape == (3, 1)


@pytest.mark.parametrize(("text", "tensors"), [("v3 = x0 * s2; v3", 1), ("x0.mul_(s2); x0", 2)])
def test_later_calls_share_their_tensors_unless_they_write_to_them(text, tensors):
    calls = [{"x0": Argument(f"x{n}"), "s2": Argument(number)} for n, number in enumerate(["2.0", "3.0"])]
    call = program(text, waves(4), waves(4) + 1, calls=calls)
    # It keeps the number of the first call.
    backend = Miscompiles("def f(x0, s0):", "def f(x0, s0, seen=[]):\n    seen += [s0]; s0 = seen[0]")
    small = shrunk(call, backend, program_proposals)
    assert "a later call" in small.program.features and len(small.args) == tensors


def test_a_stride_that_only_a_dimension_of_size_one_has_is_shrunk_away():
    call = program("v1 = x0 * 2; v1", waves(3).as_strided((1, 3), (7, 1)))
    assert apply_edit(call, ("plain", 0)).args[0].stride() == (3, 1)


MIXED = "v3 = x0 * 2; v4 = x1.exp(); v5 = v4 + v3; x2.mul_(3); v3, v4, v5"


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        ("exp()", "exp() * 1.001", 1),
        ("mul_(3)", "mul_(3 + 1e-9)", 3),
        # These depend on bfloat16.
        ("v1 + v0", "(v1 + v0) * 1.001", None),
        ("exp()", "double().exp().float()", None),
    ],
)
def test_a_result_is_judged_in_the_narrowest_dtype_that_it_depends_on(old, new, wrong):
    call = program(MIXED, waves(9).bfloat16(), waves(9), waves(9).double())
    verdict = evaluate(call, Miscompiles(old, new))
    assert (verdict.status, wrong and verdict.worst.output) == ("fail" if wrong else "pass", wrong)


def test_a_write_passes_its_narrow_dtype_to_every_view_of_its_target():
    call = program("v2 = x1[1:]; v3 = x1.exp(); x1.add_(x0); v2, v3", waves(9).half(), waves(9))
    assert call.program.finer == {1: "float32", 2: "moves"}


def test_a_result_that_is_only_moved_is_exact_beside_one_that_is_computed():
    steps = (Step("flip", "v1 = x0.flip(0)", "moves"), Step("exp", "v2 = x0.exp()", "often"))
    call = call_of("op", "float32", Instance(Graph(steps, ("v1", "v2"), ({"x0": Argument("x0")},)), {"x0": waves(9)}))
    nudged = ".nextafter(torch.tensor(9.0))"
    assert evaluate(call, Miscompiles("flip(0)", f"flip(0){nudged}")).status == "fail"
    assert evaluate(call, Miscompiles("exp()", f"exp(){nudged}")).status == "pass"


@pytest.mark.parametrize(("new", "status"), [("x0", "fail"), ("x0.clone()", "bypassed")])
def test_a_wrong_alias_fails_although_no_kernel_ran(new, status):
    class Idle(Miscompiles):
        def run(self, call, context):
            return replace(super().run(call, context), bypassed="it generated no kernel")

    assert evaluate(program("v1 = x0 * 1; v1", waves(4)), Idle("x0 * 1", new)).status == status


@pytest.mark.parametrize("rounding", ["moves", "often"])
def test_an_operand_that_an_op_updates_on_the_side_counts_as_written_and_computed(rounding):
    text = "v2 = torch.nn.functional.embedding(x0, x1, max_norm=0.7); v2"
    call = program(text, T([0, 2]), waves(3, 5), rounding=rounding)
    assert (call.program.written, call.program.finer) == ({1}, {})
    assert evaluate(call, Miscompiles("", "")).status == "pass"
    assert evaluate(call, Miscompiles("x1, max", "x1.clone(), max")).status == "fail"


def test_one_of_two_equal_writes_can_be_dropped():
    call = program("x0.copy_(x1); x0.copy_(x1); x0", waves(3), waves(3) + 1)
    assert shrunk(call, Miscompiles("copy_(x1)", "copy_(-x1)"), program_proposals).program.source.count("copy_") == 1
