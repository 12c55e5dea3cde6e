"""ONNX Runtime, OpenVINO and ExecuTorch, for real. The farm imports them only in its executors."""

import ast
import importlib.util
import sys

import pytest

from tests.command import farm, records
from tests.conftest import need
from tests.tracing import outside_addresses

pytestmark = pytest.mark.slow

RUNTIMES = ("onnxruntime", "openvino", "executorch")
OPS = "neg,erf,zeros_like,igamma,nn.functional.relu,nn.functional.avg_pool2d"
QUERY = f"op:{OPS} dtype:float32 variant:plain,forward values:sample,nan shape:sample,grid args:sample size>1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of one traced run on all three, and the outside addresses that it used."""
    for name in RUNTIMES:
        need(importlib.util.find_spec(name), f"{name}: pip install '.[{name}]'")
    folder = tmp_path_factory.mktemp("runtimes")
    (folder / "farm.toml").write_text("".join(f"[backends.{name}]\nforms = 4\n" for name in RUNTIMES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        # These libraries do not report their use from what looks like a CI machine.
        for name in ("CI", "GITHUB_ACTIONS", "ORT_DISABLE_TELEMETRY"):
            patch.delenv(name, raising=False)
        return folder, outside_addresses(folder, "run", "ops", "-b", ",".join(RUNTIMES), "-q", QUERY, exits=1)


def results(run, query):
    return records(run[0], "results", "-q", f"layout:contiguous {query}")


def statuses(run, query):
    return {result["status"] for result in results(run, query)}


def test_none_contacts_an_outside_address(run):
    assert run[1] == []


@pytest.mark.parametrize("backend", RUNTIMES)
def test_only_what_the_runtime_computed_can_pass(run, backend):
    assert statuses(run, f"backend:{backend} op:neg variant:plain") == {"pass"}
    assert statuses(run, f"backend:{backend} op:zeros_like") == {"bypassed"}
    missing = results(run, f"backend:{backend} op:igamma")
    assert missing and all(x["status"] == "unsupported" and "aten::igamma" in x["message"] for x in missing)


def test_what_xnnpack_leaves_to_other_kernels_is_bypassed(run):
    found = results(run, "backend:executorch op:erf")
    assert {(x["status"], x["message"]) for x in found} == {("bypassed", "it was not delegated to XNNPACK")}


def test_only_xnnpack_may_flush_subnormals(run):
    promises = {(x["backend"], x["promise"]) for x in results(run, "op:neg variant:plain")}
    assert promises == {("executorch", "flushes_subnormals"), ("onnxruntime", None), ("openvino", None)}


def test_openvinos_relu_drops_a_nan(run):
    (failure,) = results(run, "backend:openvino op:nn.functional.relu status:fail")
    assert (failure["worst"]["expected"], failure["worst"]["observed"]) == ("nan", "0.0")
    assert "OpenVINO" in failure["detail"]["stage"]


def test_an_ignored_divisor_is_traced_to_the_onnx_exporter_and_gets_a_script(run):
    folder, _ = run
    (finding,) = records(folder, "findings", "-q", "backend:onnxruntime op:*avg_pool2d values:sample")
    assert finding["stage"] == "the conversion to ONNX"
    farm(folder, "repro", finding["id"], "--budget", "0.01m", "-o", "script.py")
    tree = ast.parse((folder / "script.py").read_text())
    imported = {x.name for node in ast.walk(tree) if isinstance(node, ast.Import) for x in node.names}
    assert imported - set(sys.stdlib_module_names) == {"torch", "onnx.reference"}
