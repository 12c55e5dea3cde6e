import importlib
import re
import sys
from fnmatch import fnmatchcase

import pytest
import torch

from farm.suites.ops import opinfo, traits
from farm.suites.ops.deferred_imports import deferring, hiding
from tests.suites import trait_table
from tests.supervised import listed, results, supervisor

# Generators that build their inputs by factorising, multiplying or drawing normal numbers.
DERIVED = "op:add,linalg.svd,linalg.pinv.singular,cholesky_solve,lu_solve,ormqr,logdet"
DERIVED += ",*kl_div,masked_scatter,*ctc_loss"


@pytest.fixture(scope="module")
def cpu():
    with supervisor("ops") as started:
        yield started


@pytest.fixture(scope="module")
def quick(cpu):
    return results(cpu, "dtype:float32,complex64,int64,bool -op:grid_sampler_3d variant:plain", "quick")


def test_every_entry_is_there_in_every_dtype(cpu):
    from torch.testing._internal.common_methods_invocations import op_db

    groups = {(group.op, f"torch.{group.dtype}") for group in cpu.describe().suite_indexes[0].groups}
    assert groups >= {
        (op.full_name, str(dtype)) for op in op_db for on in ("cpu", "cuda") for dtype in op.supported_dtypes(on)
    }


def test_there_is_one_case_for_each_sample(cpu):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        if op.full_name in ("add", "nn.functional.max_pool1d", "to"):
            assert len(listed(cpu, f"op:{op.full_name} dtype:float16 variant:plain")) == len(
                list(op.sample_inputs("cpu", torch.half))
            )


@pytest.mark.slow
def test_ids_are_distinct_and_need_no_quoting(quick):
    ids = [case.id for case, _ in quick]
    assert len(set(ids)) == len(ids) > 2500
    assert [name for name in ids if not re.fullmatch(r"[\w./+=@-]+", name, re.ASCII)] == []


def test_nearly_all_is_judged_and_the_rest_says_why(quick):
    verdicts = [result.verdict for case, result in quick if case.dtype == "float32"]
    assert sum(verdict.status in ("pass", "fail") for verdict in verdicts) > 0.95 * len(verdicts)
    assert all(result.verdict.message for _, result in quick if result.verdict.status != "pass")
    assert [case.id for case, result in quick if "judge itself" in result.verdict.message] == []


def test_torchs_own_samples_raise_no_alarm_beyond_accuracy(quick):
    alarms = [case.id for case, result in quick if result.verdict.reason not in (None, "accuracy")]
    assert alarms == []
    assert {result.verdict.status for _, result in quick} <= {"pass", "fail", "unsupported", "unjudged"}


def test_what_cannot_be_listed_is_not_dropped(cpu):
    ((case, result),) = results(cpu, "op:nn.functional.max_unpool1d dtype:bool variant:plain rank>1")
    assert case.id.endswith("/unlisted")
    assert result.verdict.status == "unjudged"
    assert "not implemented for 'Bool'" in result.verdict.message


def test_aten_ops_select_cases(cpu):
    assert {case.op for case in listed(cpu, "op:matmul,add,mm dtype:float32 variant:plain aten:mm")} == {"matmul", "mm"}


def test_a_long_dimension_is_not_split_into_as_many_outputs(cpu):
    found = listed(cpu, "op:unbind dtype:float32 shape:long")
    split_along = {int(shape[1:].split("x")[int(dim)]) for shape, dim in (x.id.split("/")[3].split("+") for x in found)}
    assert found and max(split_along) < 2000


def digests(started, query, depth="standard"):
    return {case.id: (result.digest, result.verdict.status) for case, result in results(started, query, depth)}


@pytest.mark.slow
def test_other_processors_get_the_same_ids_and_bits(cpu, tmp_path):
    (tmp_path / "farm.toml").write_text(
        '[backends.cpu]\nenv = { ATEN_CPU_CAPABILITY = "default", MKL_CBWR = "COMPATIBLE" }'
    )
    query = f"{DERIVED} dtype:float32,float64 size<3000"
    with supervisor("ops", config_file=tmp_path / "farm.toml") as other:
        assert digests(other, query) == digests(cpu, query)


@pytest.mark.slow
def test_the_seed_changes_values_and_never_ids(cpu):
    query = "op:add,masked.var,clamp,*max_unpool1d.grad dtype:float32,int8 size>20 size<3000 values:sample,uniform"
    with supervisor("ops", seed=9) as other:
        first, second = digests(cpu, query), digests(other, query)
    assert first.keys() == second.keys()
    assert sum(first[case][0] != second[case][0] for case in first) > 0.9 * len(first)
    assert digests(cpu, query, "quick").items() < first.items()


def test_every_trait_names_an_operator():
    patterns = [pattern for names, _ in traits._TRAITS_BY_PATTERN for pattern in names.split()]
    assert [p for p in patterns if not any(fnmatchcase(name, p) for name in opinfo.names())] == []


def test_the_committed_table_has_the_traits_that_the_patterns_give():
    advice = "If the change is meant, run: python -m tests.suites.trait_table"
    assert trait_table.lines() == trait_table.FILE.read_text().splitlines(), advice


def test_a_case_has_the_same_bits_at_every_depth(cpu):
    query = "op:*.conv2d,linalg.solve,index_put dtype:float32 variant:plain"
    few, all_of_them = ({(x.id, r.digest) for x, r in results(cpu, query, depth)} for depth in ("quick", "standard"))
    assert few and few < all_of_them


def test_a_deferred_module_is_loaded_by_its_first_call(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("class inner:\n    def twice(x): return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("slow_to_load"):
        twice = importlib.import_module("slow_to_load").inner.twice
    assert "slow_to_load" not in sys.modules
    assert twice(x=2) == 4 and sys.modules.pop("slow_to_load").inner.twice(1) == 2


def test_a_module_is_hidden_only_for_a_while_and_only_if_it_is_not_loaded(tmp_path, monkeypatch):
    (tmp_path / "optional.py").write_text("NAME = 'optional'\n")
    monkeypatch.syspath_prepend(tmp_path)
    with hiding("optional", "torch"):
        assert importlib.import_module("torch") is torch
        with pytest.raises(ImportError):
            importlib.import_module("optional")
    assert importlib.import_module("optional").NAME == "optional"


@pytest.mark.parametrize(
    ("op", "argument"),
    [("signal.windows.hann", 5), ("nn.functional.gelu", torch.ones(2)), ("nn.functional.pdist", torch.eye(3))],
)
def test_the_references_that_need_a_deferred_module_work(op, argument):
    expected = opinfo.numpy_function(op)(argument.numpy() if torch.is_tensor(argument) else argument)
    torch.testing.assert_close(torch.as_tensor(expected).float(), opinfo.function(op)(argument))
