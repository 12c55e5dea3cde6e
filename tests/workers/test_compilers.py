"""The kinds `compile` and `export`: proof of execution, stages, batches and scripts."""

import contextlib
from dataclasses import replace
from unittest import mock

import pytest
import torch

import farm
from farm.authoring import BackendOptions, Backward
from farm.cluster import bundle
from farm.model import config
from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.workers.backends.export import Export
from farm.workers.backends.inductor import create
from farm.workers.compilers.inductor_proof import Step, why_bypassed, why_bypassed_in_batch
from farm.workers.evaluate import Evaluator, evaluate
from farm.workers.self_test import run_self_test
from tests.command import ROOT
from tests.supervised import results, supervisor

HOOKS = ROOT / "tests/data/contexts/hooks.py"
X = torch.linspace(-1, 2, 6).view(2, 3)


def call(function, *args, **fields):
    return farm.Call("op", "float32", function, args or (X,), **fields)


def compiled(hook=f"{HOOKS}:compiler", **options):
    return create(BackendOptions(hook=hook, options=options))


def exported(**options):
    return Export(BackendOptions(hook=f"{HOOKS}:lower", options=options))


def configured(folder, table):
    (folder / "farm.toml").write_text(f"[backends.mine]\n{table}")
    return supervisor("ops", backend="mine", config_file=folder / "farm.toml")


@pytest.mark.parametrize("backend", [compiled, exported])
@pytest.mark.parametrize(
    ("function", "status"),
    [(torch.exp, "pass"), (torch.cos, "fail"), (torch.tan, "bypassed"), (torch.sinh, "unsupported")],
)
def test_a_hook_gets_the_status_that_it_earns(backend, function, status):
    assert evaluate(call(function), backend()).status == status


def test_a_compiler_that_is_never_called_or_that_raises():
    assert evaluate(call(lambda x: x), compiled()).status == "bypassed"
    assert evaluate(call(torch.cosh), compiled()).reason == "build"


def test_a_shape_that_depends_on_values_is_a_limit_of_tracing():
    split = call(torch.tensor_split, X, torch.tensor(2))
    assert evaluate(split, compiled("aot_eager")).status == "unsupported"


def test_options_reach_the_hook():
    assert evaluate(call(torch.cos), compiled(cos="cos")).status == "pass"
    assert evaluate(call(torch.cos), exported(scale=1)).status == "pass"


def test_a_failure_names_the_stage_at_which_it_begins():
    def wrong_when_compiled(x):
        return x + torch.compiler.is_compiling()

    def stage(function, backend):
        return evaluate(call(function), backend).detail["stage"]

    assert stage(torch.cos, compiled()) == "the compiler 'compiler'"
    assert stage(torch.cos, exported()) == "the runtime"
    assert stage(wrong_when_compiled, compiled("aot_eager")) == "Dynamo"
    assert stage(wrong_when_compiled, exported()) == "torch.export"
    assert stage(lambda x: x + (x.dtype == torch.float32), exported()) == "eager torch"


@pytest.mark.parametrize(
    "unsupported",
    [
        call(torch.exp, backward=Backward((0,), (X,))),
        call(torch.exp, out=torch.empty(2, 3)),
        call(torch.Tensor.exp_, reference=torch.exp, in_place=True),
        call(torch.exp, X.t()),
        call(lambda x: x.exp_() + 1),
        call(torch.clone, X[None, None], kwargs={"memory_format": torch.channels_last}),
        call(lambda x: x.sum().item()),
    ],
)
def test_an_inference_runtime_is_not_blamed_for_what_it_does_not_do(unsupported):
    assert evaluate(unsupported, exported()).status == "unsupported"


def test_what_cannot_be_converted_is_named():
    assert evaluate(call(torch.sinh), exported()).message == "it cannot convert aten::sinh: RuntimeError: no converter"


def test_a_graph_serves_other_values_and_not_other_shapes():
    backend, first = exported(), call(lambda x, y: (x + y, {"rest": x - y}), X, X)
    for each in (first, replace(first, args=(X, 2 * X)), replace(first, args=(X, X[0]))):
        assert evaluate(each, backend).status == "pass"


@pytest.mark.parametrize("kind", [create, Export])
def test_refusing_some_values_does_not_hide_the_other_cases_of_the_form(kind):
    backend = kind(BackendOptions(hook=f"{HOOKS}:without_nan"))
    statuses = [evaluate(call(torch.cos, x), backend).status for x in (X * torch.nan, X)]
    assert statuses == ["unsupported", "fail"]


def test_a_form_that_does_not_build_is_not_built_again():
    for backend, function in ((compiled(), torch.cosh), (exported(), torch.sinh)):
        with mock.patch.object(backend, "graph", wraps=backend.graph) as graph:
            first, second = (evaluate(call(function, x), backend) for x in (X, 2 * X))
        assert first.message == second.message and graph.call_count == 1


def test_a_converter_that_always_raises_fails_its_self_test():
    assert "unexpected keyword argument 'scael'" in run_self_test(exported(scael=1), must_answer=False)
    assert run_self_test(exported(), must_answer=False) == ""


def test_a_runtime_that_writes_to_its_input_fails():
    verdict = evaluate(call(torch.cos), Export(BackendOptions(hook=f"{HOOKS}:overwriting")))
    assert (verdict.status, verdict.reason) == ("fail", "input-changed")


def test_a_batch_does_not_replace_a_wrong_answer_with_a_later_one():
    backend = Export(BackendOptions(hook=f"{HOOKS}:wrong_at_first"))
    calls = [call(torch.cos), call(torch.exp), call(torch.exp, 2 * X)]
    assert list(dict(Evaluator(backend, contextlib.nullcontext).batch_results(calls))) == [2]


@pytest.mark.parametrize("backend", [lambda: compiled("eager"), exported])
def test_a_call_that_cannot_be_traced_leaves_the_rest_of_its_operator_in_one_graph(backend):
    calls = [call(torch.exp), call(lambda x: x if x.sum() > 0 else -x), call(torch.sin), call(torch.neg)]
    with mock.patch.object(backend := backend(), "graph", wraps=backend.graph) as graph:
        settled = dict(Evaluator(backend, contextlib.nullcontext).batch_results(calls))
    assert {n: result.verdict.status for n, result in settled.items()} == {0: "pass", 2: "pass", 3: "pass"}
    assert graph.call_count == 2


def test_a_kernel_that_only_prepares_arguments_is_not_the_work():
    def step(is_generated, *ops):
        return Step(is_generated, frozenset(ops), frozenset())

    assert why_bypassed([step(True, "_to_copy", "mm"), step(False, "mm", "t")]) == "Inductor left the work to mm"
    assert why_bypassed([step(True, "add", "tanh"), step(False, "mm")]) == ""
    assert "no kernel" in why_bypassed([])


def test_a_step_of_no_call_leaves_open_only_the_calls_that_it_could_change():
    def settled(is_generated):
        steps = [Step(True, frozenset([op]), frozenset([n])) for n, op in enumerate(["add", "clone"])]
        steps.append(Step(is_generated, frozenset(), frozenset()))
        return [why_bypassed_in_batch(steps, position) for position in range(3)]

    assert settled(is_generated=True) == ["", "", None]
    assert settled(is_generated=False) == ["", None, "Inductor generated no kernel for it"]


def test_a_batch_can_neither_fail_a_case_nor_kill_it(tmp_path):
    def ran(ops):
        found = results(started, f"op:{ops} dtype:float32 variant:plain")
        return {(case.op, x.verdict.status, bool(x.verdict.detail)) for case, x in found}

    with configured(tmp_path, f'kind = "{HOOKS}:Batching"\nbatch = 8') as started:
        assert ran("neg,sin,exp") == {("neg", "pass", True), ("sin", "pass", False), ("exp", "pass", True)}
        assert ran("cos,exp") == {("cos", "pass", False), ("exp", "pass", False)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "table", [f'kind = "compile"\ncompiler = "{HOOKS}:compiler"', f'kind = "export"\nlower = "{HOOKS}:lower"']
)
def test_a_hooks_failure_gets_a_script(tmp_path, table):
    with configured(tmp_path, table) as started:
        case, result = results(started, "op:cos dtype:float32 variant:plain size>1")[0]
        assert result.verdict.status == "fail"
        assert "hooks.py" in started.reproduce(case, 0).script


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('kind = "compile"', "needs the key compiler"),
        ('kind = "export"\nlower = "runtime.py"', "write FILE.py:FUNCTION"),
        ('kind = "compile"\ncompiler = "mine.py"', "or FILE.py:FUNCTION"),
        ('kind = "compile"\ncompiler = "mine.py:"', "or FILE.py:FUNCTION"),
        ('kind = "cpu"\noptions = {fast = true}', "kind cpu does not take this key"),
        ('kind = "inductor"\nbatch = 65', "64"),
        ('kind = "openvino"\nbatch = 8', "kind openvino does not take this key"),
        ('kind = "compile"\ncompiler = "aot_eager"\nbatch = 8', "kind compile does not take this key"),
        ('kind = "export"\nlower = "runtime.py:lower"\nbatch = 8', "kind export does not take this key"),
        ('kind = "onnxruntime"\ndevice = "cuda"', "kind onnxruntime does not take this key"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, message):
    (tmp_path / "farm.toml").write_text(f"[backends.mine]\n{table}")
    with pytest.raises(UsageError, match=message):
        config.load(tmp_path / "farm.toml")


@pytest.mark.parametrize(
    "table",
    [
        'kind = "compile"\ncompiler = "mine.py:f"',
        'kind = "export"\nlower = "mine.py:f"',
        'kind = "executorch"\noptions = {partitioner = "mine.py:f"}',
    ],
)
def test_a_hook_is_beside_farm_toml_and_moves_with_it_to_a_cluster_host(tmp_path, table):
    (tmp_path / "farm.toml").write_text(f"[backends.mine]\n{table}")
    (backend,) = config.load(tmp_path / "farm.toml").select(["mine"])
    assert backend.spec.hook == f"{tmp_path}/mine.py:f"
    assert (
        bundle.relocate(WorkerSpec(backend.spec, ()), {str(tmp_path): "/there"}, "").backend.hook == "/there/mine.py:f"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hook": "aot_eagre"}, "Did you mean aot_eager"),
        ({"hook": "inductor", "options": {"frezing": True}}, "Did you mean freezing"),
        ({"hook": "inductor", "options": {"cpp": {"simdlne": 256}}}, "Did you mean cpp.simdlen"),
    ],
)
def test_a_misspelt_name_is_bad_input(options, message):
    with pytest.raises(UsageError, match=message):
        create(BackendOptions(**options))
