"""`farm coverage`, on a stored run."""

from farm.model import Case, Result, Verdict
from farm.model.query import parse
from farm.store.aten_coverage import ModelCoverage, ModelOp, aten_coverage
from tests.farm.synthetic import cases_of, whole_run


def test_missing_ops_are_ranked_by_the_cases_that_they_block(database):
    messages = {
        "digamma": "the kernel library has no aten::digamma",
        "svd": "the kernel library has no aten::_linalg_svd",
        "pinv": "NotImplementedError: The operator 'aten::_linalg_svd.U' is not implemented for this device",
        "double": "the kernel library has no float64",
    }
    results = {x: Result(x.id, Verdict("unsupported", messages[x.op])) for x in cases_of(*messages)}
    results |= {x: Result(x.id, Verdict("fail", "aten::add raised", "raised")) for x in cases_of("add")}
    (found,) = aten_coverage(database, whole_run(database, {"gpu": results}), parse(""))
    assert list(found.missing.items()) == [("_linalg_svd", 320), ("digamma", 160)]


def test_it_says_which_ops_of_each_model_are_lacking(database):
    fell_back = "aten::erf fell back to the CPU"
    verdicts = {
        ("net", "gelu", "real"): Verdict("unsupported", "no kernel"),
        ("net", "erf", "real"): Verdict("bypassed", fell_back),
        ("net", "view", "real"): Verdict("bypassed", "it only makes views"),
        ("net", "mm", "real"): Verdict("unsupported", "it needs 9.0 GiB, and `memory` allows 2.0"),
        ("other", "add", "real"): Verdict("pass"),
        ("other", "add", "nan"): Verdict("unsupported", "it promises to handle finite inputs only"),
    }
    cases = [Case(f"s/{op}/float32/{net}/{x}", "s", op, "float32", "call", values=x) for net, op, x in verdicts]
    results = {case: Result(case.id, verdict) for case, verdict in zip(cases, verdicts.values(), strict=True)}
    (found,) = aten_coverage(database, whole_run(database, {"gpu": results}), parse(""))
    lacking = [ModelOp("erf", 1, 1, fell_back), ModelOp("gelu", 1, 1, "no kernel")]
    assert found.models == [ModelCoverage("s/net", 4, lacking), ModelCoverage("s/other", 1, [])]
    assert found.missing == {"gelu": 1}
