"""`farm.model`, and the `models` suite."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn

import farm
from farm.model import config, registry
from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.model.query import parse
from farm.suites.models import ModelSuite
from farm.suites.models.tensor_recipe import TensorRecipe
from farm.workers.evaluate import evaluate
from farm.workers.in_process import InProcess
from farm.workers.runner import Runner
from farm.workers.torch_internals import native_and_ieee
from tests import supervised
from tests.command import ROOT
from tests.conftest import need

FAULTS = ROOT / "tests/data/contexts/model_faults.toml"
ODD = str(ROOT / "tests/data/contexts/model_suite.py")


@pytest.fixture(autouse=True)
def one_thread():
    """As in an executor. Idle threads would double the cost of these tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def spec(suite, backend):
    (chosen,) = config.load(FAULTS).select([backend])
    return WorkerSpec(chosen.spec, registry.find_suites([suite]), 0, 0, 60.0)


@cache
def loaded(suite):
    return Runner(spec(suite, "cpu")).suites


def runner(suite, backend="cpu"):
    """Each backend's runner shares the suite, which has traced its models."""
    made = Runner(spec(suite, backend))
    made.suites = loaded(suite)
    return made


def listed(suite, query="", depth="standard"):
    with native_and_ieee():
        cases = [case for group in suite.groups() for case in suite.cases(group, depth, bool)]
    return list(filter(parse(query).selects, cases))


def cases(suite, query="", depth="standard"):
    return listed(*loaded(suite).values(), query, depth)


def verdicts(suite, backend, query, depth="standard"):
    running = runner(suite, backend)
    with native_and_ieee():
        return {case.id: running.run_case(case).verdict for case in cases(suite, query, depth)}


def not_passed(found):
    assert found
    return {case: verdict.message for case, verdict in found.items() if verdict.status != "pass"}


def verdicts_of(function, query="variant:model"):
    running, suite = Runner(spec("models", "cpu")), ModelSuite("mine", [farm.model(function, name="net")])
    running.suites = {"mine": suite}
    with native_and_ieee():
        return {case.id: running.run_case(case).verdict for case in listed(suite, query)}


@pytest.mark.parametrize("first", ["import farm", "import farm.model.query", "from farm.model import Case"])
def test_the_name_is_a_decorator_and_a_package_in_any_order(first):
    check = "import sys, farm.model.case; from farm import model; assert model(name='a') and farm.model.case.Case"
    subprocess.run([sys.executable, "-c", f"{first}; {check}; assert 'torch' not in sys.modules"], check=True)


def test_a_function_that_names_it_can_be_sent_to_an_executor():
    namespace = {"farm": farm}
    assert pickle.loads(cloudpickle.dumps(eval("lambda: farm.model", namespace)))() is farm.model


class Silent(nn.Module):
    def forward(self, x):
        return "text"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: None, "It returned: NoneType"),
        (lambda: nn.ReLU(), "It returned: ReLU"),
        (lambda: (nn.ReLU(), torch.ones(2)), r"as `module, \(x,\)`.* It returned: ReLU, Tensor"),
        (lambda: (torch.relu, (torch.ones(2),)), "must return an nn.Module"),
        (lambda: 1 / 0, r"test_models.py:\d+: ZeroDivisionError"),
        (lambda: (nn.Linear(3, 3), (torch.ones(2),)), "shapes cannot be multiplied"),
        (lambda: (nn.Linear(2, 2, device="meta"), (torch.ones(2),)), "Build it on the CPU"),
        (lambda: (Silent(), (torch.ones(2),)), "computes no tensor"),
    ],
)
def test_a_bad_declaration_gets_a_clear_error(function, message):
    with pytest.raises(UsageError, match=f"^model net: .*{message}"):
        ModelSuite("mine", [farm.model(function, name="net")]).groups()


def test_it_refuses_a_module_in_place_of_a_function():
    with pytest.raises(UsageError, match="takes a function"):
        farm.model(nn.ReLU())


@pytest.mark.parametrize(
    ("backend", "case", "start"),
    [
        ("strided_convolution", "convnet/float32/forward", "blocks.1.conv1 (Conv2d) is wrong"),
        ("wrong_backward", "convnet/float32/gradient", "pool (MaxPool2d) is wrong"),
        ("strided_convolution", "convnet/float32/gradient", "blocks.1.conv1 (Conv2d) is wrong"),
        ("long_products", "encoder/float32/forward", "layer.linear2 (Linear) is wrong"),
        ("slightly_off", "decoder/float32/forward", "mlp.activation (SiLU, call 2 of 2) is wrong"),
    ],
)
def test_a_fault_in_one_layer_is_traced_to_it(backend, case, start):
    (verdict,) = verdicts("models", backend, f"case:models/{case}").values()
    assert verdict.status == "fail" and verdict.message.startswith(start)


def test_the_small_fault_hides_in_the_budget_of_the_whole_model():
    running, (case,) = runner("models", "slightly_off"), cases("models", "op:decoder", "quick")
    assert evaluate(replace(running.inflate(case), custom=False), running.backend, running.context).status == "pass"


def test_rounding_that_only_adds_up_is_not_blamed():
    query = "case:models/encoder/float32/forward"
    (reordered,), (plain,) = (verdicts("models", name, query).values() for name in ("reordered", "cpu"))
    assert reordered.status == "pass" and reordered.error != plain.error


def test_a_block_is_a_repeat_only_if_it_holds_the_same_classes():
    module = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), x()) for x in (nn.ReLU, nn.GELU, nn.GELU)))
    suite = ModelSuite("mine", [farm.model(lambda: (module, (torch.randn(4, 3),)), name="net")])
    (case,) = listed(suite, "variant:model", "quick")
    assert [x.name for x in suite.submodules(case, 0) if x.redundant] == ["2"]


def test_a_model_that_passes_names_a_call_that_could_not_be_checked(monkeypatch):
    def inflate(self, case):
        return {}["lost"] if case.recipe[1:] == (0,) else usual(self, case)

    usual, module = Runner.inflate, nn.Sequential(nn.Linear(3, 3), nn.ReLU()).requires_grad_(False)
    monkeypatch.setattr(Runner, "inflate", inflate)
    (verdict,) = verdicts_of(lambda: (module, (torch.randn(4, 3),)), "case:*/forward").values()
    assert verdict.status == "pass" and verdict.message.startswith("0 (Linear) was not checked: it cannot run alone")


def test_a_fault_at_a_real_width_fails_only_that_call():
    found = verdicts("models", "long_products", "op:addmm case:*/encoder/t768+*", "quick")
    assert len(found) == 2
    assert list(not_passed(found)) == ["models/addmm/float32/encoder/t768+t24x3072+t3072x768.transposed"]


def test_cpu_passes_models_with_state_and_all_their_calls():
    assert not_passed(verdicts(ODD, "cpu", "")) == {}
    assert {case.id for case in cases(ODD, "variant:model op:mlp,stateful")} == {
        "model_suite/mlp/float32/forward",
        "model_suite/stateful/float32/forward",
        "model_suite/stateful/float32/gradient",
    }
    assert {"bernoulli_", "native_batch_norm_backward", "view"} <= {case.op for case in cases(ODD)}


def test_a_fault_is_found_behind_dropout_and_a_cache():
    found = verdicts(ODD, "hooked", "variant:model", "quick")
    assert {case.split("/")[1]: text.partition(" is wrong")[0] for case, text in not_passed(found).items()} == {
        "stateful": "memory.norm (GroupNorm, call 1 of 2)",
        "training": "5 (GroupNorm)",
    }


def test_what_a_module_leaves_in_its_cache_and_buffers_is_judged():
    (case,) = cases(ODD, "op:stateful", "quick")
    with native_and_ieee():
        first = next(x for x in runner(ODD).submodules(case) if x.name == "memory")
    assert first.outputs == ("output", "argument cache.rows[1]", "mean", "table")


def test_each_submodule_has_its_own_time_limit():
    running, stages = runner(ODD), []
    running.on_stage = stages.append
    with native_and_ieee():
        running.run_case(*cases(ODD, "op:mlp"))
    # Three layers, the block that holds two of them, and the model.
    assert [stage for stage, _ in groupby(stages)].count("judge") == 5


def test_a_run_leaves_the_module_as_it_was():
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    assert not_passed(verdicts_of(lambda: (module, (torch.randn(4, 3),)))) == {}
    assert module[1].training and not module[0].running_mean.any() and module[0].weight.grad is None


class Overwriting(nn.Linear):
    def forward(self, x):
        return super().forward(x).exp().add_(1)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x) + torch.randn(3)


def test_what_cannot_be_judged_says_why():
    forward, gradient = verdicts_of(lambda: (Overwriting(3, 3), (torch.randn(3),))).values()
    assert (forward.status, gradient.status) == ("pass", "unjudged") and "gradient=False" in gradient.message
    found = verdicts_of(lambda: (Noisy(3, 3), (torch.randn(3),)))
    assert {(x.status, "random" in x.message) for x in found.values()} == {("unjudged", True)}


def test_a_backward_call_gets_what_its_forward_call_saved():
    (suite,) = loaded("models").values()
    for values in ("real", "large"):
        (case,) = cases("models", f"op:native_layer_norm_backward values:{values}")
        _, x, _, mean, *_ = suite.inflate(case, 3).args
        torch.testing.assert_close(mean, x.mean(-1, keepdim=True))
        (case,) = cases("models", f"op:max_pool2d_with_indices_backward values:{values}")
        _, x, *window, indices = suite.inflate(case, 3).args
        assert torch.equal(indices, torch.ops.aten.max_pool2d_with_indices(x, *window)[1])
    assert x.abs().max() > 100


def redrawn(tensor):
    recipe = TensorRecipe.of(tensor)
    assert len(repr(recipe)) < 200
    return recipe.laid_out(recipe.draw(np.random.default_rng(1)))


def test_a_recipe_keeps_strides_and_scale():
    x = (torch.randn(300, 200, generator=torch.Generator().manual_seed(0)) * 0.02 + 5)[1:, ::2].T
    y = redrawn(x)
    assert (y.shape, y.stride()) == (x.shape, x.stride()) and not torch.equal(x, y)
    assert abs(y.mean() - 5) < 0.01 and 0.018 < y.std() < 0.022
    assert redrawn(x.var(0).expand(3, -1)).min() > 0
    scores = redrawn(torch.ones(40, 40).triu(1).bool() * torch.finfo().min)
    assert scores.unique().tolist() == [torch.finfo().min, 0] and not scores[:, 0].any()


def test_a_recipe_keeps_integers_valid():
    targets = redrawn(torch.tensor([-100, 0, 3, 9] * 50))
    assert set(targets.tolist()) == {-100, *range(10)}
    offsets = redrawn(torch.arange(100) // 2 * 5)
    assert offsets[0] == 0 and offsets[-1] == 245 and (offsets.diff() >= 0).all()
    assert torch.equal(redrawn(torch.arange(100)), torch.arange(100))
    assert torch.equal(redrawn(torch.arange(9).flip(0).repeat(20, 1)).sort().values, torch.arange(9).repeat(20, 1))
    assert redrawn(torch.arange(100) % 7 == 0).sum() == 15


def test_the_seed_changes_values_and_each_depth_includes_the_one_before():
    (suite,), (case,) = loaded(ODD).values(), cases(ODD, "op:addmm case:*/mlp/*", "quick")
    first, again, other = (suite.inflate(case, seed).args[1] for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    quick, standard, deep = (set(cases("models", depth=depth)) for depth in ("quick", "standard", "deep"))
    assert quick < standard < deep and len({case.id.lower() for case in deep}) == len(deep)
    assert max(len(str(case.recipe)) for case in deep) < 2500


@pytest.mark.parametrize("query", ["case:*/forward", "variant:call size<5000", "case:*/convnet/float32/gradient"])
def test_cpu_passes_the_built_in_models(query):
    assert not_passed(verdicts("models", "cpu", query)) == {}


@pytest.mark.slow
def test_another_processor_has_the_same_ids_and_weights():
    with supervised.supervisor("models", env={"ATEN_CPU_CAPABILITY": "default"}) as started:
        assert {case.id for case in supervised.listed(started)} == {case.id for case in cases("models")}
        ((case, result),) = supervised.results(started, "op:convnet", "quick")
    with native_and_ieee():
        assert runner("models").run_case(case).digest == result.digest


@pytest.mark.slow
def test_a_wrong_fusion_is_blamed_on_the_module_that_holds_both_layers():
    (verdict,) = verdicts(ODD, "fusing", "op:mlp").values()
    assert verdict.message.startswith("1 (Sequential) is wrong") and "fusing" in verdict.detail["stage"]
    assert not_passed(verdicts(ODD, "exported", "op:mlp,training", "quick")) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "query", "budget", "line"),
    [
        ("wrong_backward", "case:*/training/float32/gradient", 0.3, "torch.nn.functional.max_pool2d(x0"),
        ("hooked", "case:*/training/float32/forward", 0, "suite.inflate("),
    ],
)
def test_a_wrong_model_gets_a_script_for_its_submodule(backend, query, budget, line):
    found = InProcess(spec(ODD, backend)).reproduce(*cases(ODD, query), budget)
    assert line in found.script and "is wrong given right inputs" in found.script, found.output


def test_pytest_runs_each_model_with_its_calls(tmp_path, monkeypatch, capsys):
    (tmp_path / "net.py").write_text(
        "import farm, torch\n@farm.model\ndef net(): return torch.nn.Linear(2, 3), (torch.randn(4, 2),)"
    )
    options = ("-q", "-rA", "-p", "no:cacheprovider", "--farm-backend=cpu", "--farm-depth=quick")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert pytest.main(["net.py", *options]) == 0
    output = capsys.readouterr().out
    assert "PASSED net.py::net::float32/forward[cpu]" in output
    assert "PASSED net.py::net::addmm/float32/net/t3+t4x2+t2x3.transposed[cpu]" in output


@pytest.mark.slow
def test_distilgpt2_is_right_on_cpu_and_its_wrong_layer_is_named(tmp_path):
    homes = [os.environ.get("HF_HOME"), ROOT / ".ci/tools/huggingface", Path.home() / ".cache/huggingface"]
    found = (x for x in homes if x and any(Path(x).glob("hub/models--distilbert--distilgpt2/*/*/model.safetensors")))
    home = need(next(found, None), "distilgpt2, which .ci/run downloads")
    marker = tmp_path / "wrong"
    env = {"HF_HOME": str(home), "HF_HUB_OFFLINE": "1", "MARKER": str(marker)}
    example = ROOT / "examples/huggingface/distilgpt2_suite.py"
    with supervised.supervisor(example, backend="while_marked", config_file=FAULTS, env=env) as started:
        ((_, right),) = supervised.results(started, "variant:model", "quick")
        marker.touch()
        ((_, wrong),) = supervised.results(started, "variant:model", "quick")
    assert right.verdict.status == "pass", right.verdict
    assert wrong.verdict.message.startswith("transformer.h.0.mlp.c_proj (Conv1D) is wrong given right inputs")
