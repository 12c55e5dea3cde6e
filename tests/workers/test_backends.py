"""`onednn`, `inductor` and `meta`, and the proof that a backend did the work."""

import contextlib
import shutil
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import pytest
import torch

from farm import Call
from farm.authoring import BackendOptions, Backward
from farm.run.forms import within_quota
from farm.suites.graphs.graph import Argument
from farm.workers.backends.compile import INTERNALS, TRACED_AHEAD
from farm.workers.backends.inductor import Inductor
from farm.workers.evaluate import Evaluator, evaluate
from tests.conftest import need
from tests.suites.test_programs import program, waves
from tests.supervised import listed, results, supervisor


def by_op(found):
    grouped = defaultdict(Counter)
    for case, result in found:
        grouped[case.op.removeprefix("nn.functional.")][result.verdict.reason or result.verdict.status] += 1
    return grouped


def configured(folder, text, code=""):
    (folder / "mine.py").write_text(f"import contextlib, torch\nfrom unittest import mock\n{code}")
    (folder / "farm.toml").write_text(f"[backends.mine]\n{text}")
    return supervisor("ops", backend="mine", config_file=folder / "farm.toml")


@pytest.fixture(scope="module")
def onednn():
    with supervisor("ops", backend="onednn") as started:
        if problem := started.describe().worker.problem:
            pytest.skip(problem)
        yield started


def test_onednn_counts_only_what_a_primitive_computed(onednn):
    found = results(onednn, "op:add,cumsum,*.conv2d dtype:float32 variant:plain")
    statuses = by_op(found)
    assert set(statuses["cumsum"]) == {"bypassed"}
    assert statuses["conv2d"]["pass"] and statuses["add"]["pass"]
    paths = {path for _, result in found for path in (result.verdict.detail or {}).get("paths", ())}
    assert {"on dense tensors", "on oneDNN tensors", "with only the first tensor a oneDNN one"} <= paths


@pytest.mark.slow
def test_onednn_runs_batch_norm_in_every_mode(onednn):
    found = results(onednn, "op:nn.functional.batch_norm dtype:float32 values:uniform,sample size<20000", "deep")
    passed = [case for case, result in found if result.verdict.status == "pass"]
    modes = {("training=True" in case.id, case.variant == "gradient") for case in passed}
    assert modes >= {(True, True), (True, False), (False, False)}
    channels = {int(case.id.split("/")[3].split("+")[0].split("x")[1]) for case in passed}
    assert {count % 8 == 0 for count in channels if count >= 8} == {True, False}


def test_running_statistics_are_compared_afterwards(tmp_path):
    code = """
real = torch.batch_norm
def forgetful(x, weight, bias, mean, var, *rest):
    return real(x, weight, bias, mean, var if var is None else var.clone(), *rest)
enabled = lambda: mock.patch.object(torch, "batch_norm", forgetful)
"""
    with configured(tmp_path, 'kind = "onednn"\ncontext = "mine.py:enabled"', code) as started:
        found = results(started, "op:nn.functional.batch_norm dtype:float32 variant:plain")
        failed = [(case, result) for case, result in found if result.verdict.status == "fail"]
    assert failed and all("training=True" in case.id and result.verdict.worst.output == 2 for case, result in failed)


@pytest.fixture(scope="module")
def meta():
    with supervisor("ops", backend="meta") as started:
        yield started


@pytest.mark.slow
def test_meta_infers_with_each_inputs_own_dtype_and_must_reject(meta):
    found = results(meta, "op:atan2,mm,nonzero dtype:float32,int64")
    judged = Counter((case.op, case.args) for case, result in found if result.verdict.status == "pass")
    assert judged["atan2", "mixed"] and judged["mm", "invalid"]
    assert {r.verdict.status for c, r in found if c.op == "nonzero" and c.variant == "plain"} == {"unsupported"}


def test_meta_is_not_blamed_for_a_layout_or_a_number_that_only_the_cpu_refuses(meta):
    found = results(meta, "op:native_group_norm dtype:float32 variant:forward layout:stepped -args:mixed")
    found += results(meta, "op:bitwise_right_shift dtype:int64 variant:forward args:scalar")
    assert [set(counts) for counts in by_op(found).values()] == [{"pass"}, {"pass"}]


def test_an_error_case_passes_only_if_the_operator_itself_refuses(tmp_path):
    code = "def broken():\n    raise RuntimeError('the context is broken')"
    with configured(tmp_path, 'kind = "cpu"\ncontext = "mine.py:broken"', code) as started:
        assert set(by_op(results(started, "op:mv variant:error"))["mv"]) == {"raised"}


def test_what_a_device_need_not_share_with_the_cpu_raises_no_alarm(meta):
    found = results(meta, "op:native_batch_norm,native_layer_norm dtype:float32,bfloat16 variant:plain")
    found += results(meta, "op:masked_scatter variant:error -case:*int*,*.float*")
    assert {case.id: r.verdict.message for case, r in found if r.verdict.status == "fail"} == {}


def test_meta_is_held_against_real_execution(tmp_path):
    code = """
class Assuming(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.mv:
            return args[0].new_empty(args[0].shape[:1])
        result = func(*args, **(kwargs or {}))
        return result.float() if func is torch.add else result[..., None] if func is torch.neg else result
"""
    with configured(tmp_path, 'kind = "meta"\ncontext = "mine.py:Assuming"', code) as started:
        found = by_op(results(started, "op:add,neg,mv dtype:float32,int64 variant:plain,error"))
    assert found["add"]["dtype"] and found["neg"]["shape"] and found["mv"]["not-raised"]


@pytest.mark.slow
def test_an_op_that_a_real_device_hands_to_the_cpu_is_bypassed(tmp_path):
    code = "import torch._lazy.ts_backend\ntorch._lazy.ts_backend.init()"
    with configured(tmp_path, 'kind = "torch"\ndevice = "lazy"\nimports = ["mine"]', code) as started:
        found = results(started, "op:exp,erfinv dtype:float32 variant:plain")
        assert "exp" in started.describe().worker.registered
    assert {case.op: (r.verdict.status, r.verdict.message) for case, r in found} == {
        "exp": ("pass", ""),
        "erfinv": ("bypassed", "aten::erfinv fell back to the CPU"),
    }


@pytest.fixture(scope="module")
def inductor():
    need(shutil.which("g++") and Path(sysconfig.get_path("include"), "Python.h").exists(), "g++ and Python's headers")
    with supervisor("ops", "graphs", backend="inductor", timeout=300) as started:
        yield started


@pytest.mark.slow
def test_inductor_counts_only_what_a_generated_kernel_computed(inductor):
    query = "suite:ops op:sin,mm,permute dtype:float32 variant:plain size>20"
    found = by_op(results(inductor, query, "quick"))
    assert {op: set(statuses) for op, statuses in found.items()} == {
        "sin": {"pass"},
        "mm": {"bypassed"},
        "permute": {"bypassed"},
    }


@pytest.mark.slow
def test_one_compilation_serves_the_cases_of_a_form(inductor):
    cases = listed(inductor, "suite:ops op:neg dtype:float32 -shape:loop")
    chosen = within_quota(cases, {cases[0].group: 1})
    assert len({case.form for case in chosen}) == 1 and len({case.values for case in chosen}) == 10
    found = [result for batch in inductor.run(chosen) for result in batch]
    assert {result.verdict.status for result in found} == {"pass"}
    assert len({result.digest for result in found}) == 10


@pytest.mark.slow
def test_inductor_compiles_gradients_out_and_programs(inductor):
    cases = [
        listed(inductor, f"op:tanh dtype:float32 variant:{v} suite:ops")[0] for v in ("gradient", "out", "inplace")
    ]
    cases += listed(inductor, "suite:graphs op:neg dtype:float32", "quick")[:2]
    found = [result for batch in inductor.run(cases) for result in batch]
    assert [result.verdict.status for result in found] == ["pass"] * 5
    assert "tanh_backward" in found[0].aten


@pytest.mark.slow
def test_a_batch_gives_each_case_the_verdict_that_it_gets_alone(inductor):
    cases = listed(inductor, "suite:ops op:neg,mm,permute,equal,erf dtype:float32 variant:plain size>20", "quick")
    cases = list({case.op: case for case in cases}.values())
    together = [result for batch in inductor.run(cases) for result in batch]
    alone = [result for case in cases for batch in inductor.run([case]) for result in batch]
    assert [(x.verdict, x.digest) for x in together] == [(x.verdict, x.digest) for x in alone]
    assert {"pass", "bypassed", "unsupported"} <= {result.verdict.status for result in together}
    # Those that one graph settled share its time.
    assert len({result.duration for result in together}) < len(together)


@pytest.mark.slow
def test_a_kernel_that_computes_the_argument_of_a_library_call_is_work(inductor):
    call = Call("op", "float32", lambda x: ((x + 1) * 3).cumsum(0), (torch.arange(5.0),))
    assert evaluate(call, Inductor(BackendOptions())).status == "pass"


@pytest.mark.slow
def test_one_run_of_the_cpp_compiler_serves_a_batch_and_its_gradients(inductor):
    x, backend = torch.linspace(1, 2, 5), Inductor(BackendOptions())
    gradient = Call("op", "float32", torch.tanh, (x,), backward=Backward((0,), (x,)))
    calls = [Call("op", "float32", f, (x,)) for f in (lambda x: (x + 1).cumsum(0) * 3, torch.neg)]
    with mock.patch.object(INTERNALS, "build_kernel", wraps=INTERNALS.build_kernel) as build:
        settled = dict(Evaluator(backend, contextlib.nullcontext).batch_results([*calls, gradient]))
        assert [result.verdict.status for result in settled.values()] == ["pass", "pass"]
        assert evaluate(gradient, backend).status == "pass"
    assert build.call_count == 1 and build.call_args.args[1].count("#define kernel") == 4


@pytest.mark.slow
def test_graphs_that_cannot_be_batched_are_traced_once_and_built_together(inductor):
    def gradient():
        return Call("op", "float32", torch.cos, (waves(5),), backward=Backward((0,), (waves(5),)))

    def symbolic():
        return program("v1 = x0.flip(0) * 3; v1", waves(4, 5), symbolic=True)

    def called_twice():
        return program("v1 = x0.exp(); v1", waves(5), waves(5) + 1, calls=[{"x0": Argument(x)} for x in ("x0", "x1")])

    makers, evaluator = (
        (gradient, symbolic, called_twice),
        Evaluator(Inductor(BackendOptions()), contextlib.nullcontext),
    )
    with (
        mock.patch.object(INTERNALS, "build_kernel", wraps=INTERNALS.build_kernel) as builds,
        mock.patch.object(torch, "compile", wraps=torch.compile) as compilations,
    ):
        assert list(evaluator.batch_results([make() for make in makers])) == []
        assert [evaluator.result(make()).verdict.status for make in makers] == ["pass"] * 3
    assert (compilations.call_count, builds.call_count, TRACED_AHEAD) == (3, 1, [])


@pytest.mark.slow
def test_tracing_ahead_does_not_change_what_a_later_call_finds_in_torchs_caches(inductor):
    def differentiated_thrice():
        calls = [{"x0": Argument(f"x{n}"), "s3": Argument(s)} for n, s in enumerate(["0.5", "1.5", "-0.5"])]
        tensors = [waves(6) * 2 for _ in calls]
        return program("v4 = x0.sin(); v5 = x0.clamp_max(s3); v4, v5", *tensors, calls=calls, differentiated=("x0",))

    evaluator = Evaluator(Inductor(BackendOptions()), contextlib.nullcontext)
    alone = evaluator.result(differentiated_thrice()).verdict.status
    assert list(evaluator.batch_results([differentiated_thrice()])) == [] and TRACED_AHEAD
    assert evaluator.result(differentiated_thrice()).verdict.status == alone


@pytest.mark.slow
def test_calls_that_run_again_alone_have_their_own_graphs_and_share_one_build(inductor):
    calls = [Call("op", "float32", op, (torch.rand(41),)) for op in (torch.sinc, torch.erfc)]
    evaluator = Evaluator(backend := Inductor(BackendOptions()), contextlib.nullcontext)
    with mock.patch.object(INTERNALS, "build_kernel", wraps=INTERNALS.build_kernel) as builds:
        backend.prepare_reruns(calls, contextlib.nullcontext)
        assert len(TRACED_AHEAD) == 2
        assert [evaluator.result(call).verdict.status for call in calls] == ["pass"] * 2
    assert (builds.call_count, TRACED_AHEAD) == (1, [])


@pytest.mark.slow
def test_the_draft_of_inductor_builds_scalar_kernels_that_run(inductor):
    call = Call("op", "float32", lambda x, index: x[index].exp(), (torch.rand(64), torch.arange(64).flip(0)))
    with mock.patch.object(INTERNALS, "build_kernel", wraps=INTERNALS.build_kernel) as builds:
        assert evaluate(call, Inductor(BackendOptions()).draft()).status == "pass"
    assert "at::vec" not in builds.call_args.args[1]


@pytest.mark.slow
def test_a_graph_that_was_traced_ahead_and_does_not_compile_fails_to_build(inductor):
    def symbolic():
        return program("v1 = x0.flip(0) * 5; v1", waves(4, 5), symbolic=True)

    evaluator = Evaluator(Inductor(BackendOptions()), contextlib.nullcontext)
    assert list(evaluator.batch_results([symbolic()])) == [] and TRACED_AHEAD
    with mock.patch.object(INTERNALS, "build_kernel", side_effect=RuntimeError("the C++ is wrong")):
        assert evaluator.result(symbolic()).verdict.reason == "build"


@pytest.mark.slow
def test_a_kernel_that_one_of_inductors_passes_made_is_credited_to_its_call(inductor):
    x = torch.arange(5.0)
    calls = [Call("op", "float32", torch.slice_scatter, (x, -x[:2], 0, 1, 3)), Call("op", "float32", torch.t, (x,))]
    settled = dict(Evaluator(Inductor(BackendOptions()), contextlib.nullcontext).batch_results(calls))
    assert {n: result.verdict.status for n, result in settled.items()} == {0: "pass", 1: "bypassed"}


@pytest.mark.slow
def test_freezing_makes_constants_of_all_but_the_first_tensor(inductor):
    frozen = Inductor(BackendOptions(options={"freezing": True}))
    graphs = []
    with torch._inductor.config.patch(post_grad_custom_pre_pass=lambda graph: graphs.append(str(graph))):
        for weight in (torch.ones(4), torch.arange(4.0)):
            call = Call("op", "float32", lambda x, w: x + w.exp(), (torch.ones(4), weight))
            assert evaluate(call, frozen).status == "pass"
    assert len(graphs) == 2 and not any("aten.exp" in graph for graph in graphs)
