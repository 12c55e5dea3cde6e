"""Grouping, on runs whose faults are known exactly."""

import random
from dataclasses import replace

import pytest

from farm import Case
from farm.analysis.findings import findings_of
from farm.model import Result, Verdict
from farm.model.query import parse
from farm.run.repro import find_target
from farm.store.results import matching
from tests.farm.synthetic import WRONG, cases_of, stored, whole_run


def found(database, cases, verdicts, **more):
    return findings_of(database, stored(database, cases, verdicts, **more))


def unstable(case):
    return case.op == "group_norm" and (case.layout, case.values) == ("channels_last", "large_mean") and WRONG


def test_a_finding_says_when_and_where_and_its_query_selects_it(database):
    run = stored(database, cases_of("group_norm", "add"), {"cpu": unstable, "cuda": lambda case: None})
    (finding,) = findings_of(database, run)
    assert finding.trigger == (
        "group_norm on cpu fails only when layout is channels_last and values have a large mean "
        "(8 of 8; 0 of 152 otherwise)"
    )
    assert (finding.right_on, finding.count, finding.first_run) == (["cuda"], 8, run.id)
    for query in (finding.query, f"finding:{finding.id}", f"{finding.cases} backend:cpu"):
        assert [x.finding for x in matching(database, run, parse(query))] == [finding.id] * 8


def test_the_example_meets_the_trigger_although_a_stray_failure_is_plainer(database):
    cases = cases_of("add")
    stray = next(case for case in cases if (case.layout, case.values) == ("contiguous", "uniform"))
    (finding,) = found(database, cases, {"cpu": lambda case: (case.values == "nan" or case == stray) and WRONG})
    assert "mostly when values hold a NaN" in finding.trigger
    assert finding.case in {case.id for case in cases if case.values == "nan"}


def test_a_finding_is_reproduced_in_its_own_run_and_on_its_own_backend(database):
    cases, raised = cases_of("add")[:1], Verdict("fail", "KeyError: 1", "raised")
    run = stored(database, cases, {"cpu": lambda case: WRONG, "cuda": lambda case: raised})
    stored(database, cases, {"metal": lambda case: None})
    targets = {x.symptom: find_target(database, x.id, None, None) for x in findings_of(database, run)}
    assert {symptom: (x.column, x.run.id) for symptom, x in targets.items()} == {
        "wrong values": ("cpu", run.id),
        "raises": ("cuda", run.id),
    }


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda case: case.rank >= 4, "only when rank is 4 or more (80 of 80;"),
        (lambda case: case.layout != "contiguous", "only when layout is not contiguous"),
        (lambda case: "ceil=True" in case.id, "only when ceil is True"),
        (lambda case: True, "fails always (160 of 160)"),
        (lambda case: case.values == "nan" or "float16/r1+ceil=False/offset+ties" in case.id, "when values hold a NaN"),
    ],
)
def test_triggers(database, fails, words):
    (finding,) = found(database, cases_of("add"), {"cpu": lambda case: fails(case) and WRONG})
    assert words in finding.trigger


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("address", ["sqlite"], indirect=True)
def test_failures_at_random_get_no_trigger_and_stay_together(database, seed):
    cases = cases_of("add")
    unlucky = set(random.Random(seed).sample(cases, 3 + 6 * seed))
    (finding,) = found(database, cases, {"cpu": lambda case: case in unlucky and WRONG})
    assert "with no pattern in their inputs" in finding.trigger


def test_two_faults_of_one_operator_are_two_findings(database):
    def fails(case):
        return ((case.values, case.dtype) == ("nan", "float32") or (case.layout, case.rank) == ("stepped", 5)) and WRONG

    triggers = sorted(finding.trigger for finding in found(database, cases_of("add"), {"cpu": fails}))
    assert len(triggers) == 2
    assert "values hold a NaN" in triggers[0] and "layout is stepped and rank is 5 or more" in triggers[1]


def test_one_fault_is_one_finding_across_dtypes_backends_and_operators(database):
    aten = {
        "softmax": ("_softmax",),
        "softmin": ("_softmax", "neg"),
        "neg": ("neg",),
        "attention": ("_softmax", "bmm", "t"),
    }

    def fails(case):
        return (case.values == "huge" if case.op != "neg" else case.layout == "offset") and WRONG

    findings = found(database, cases_of(*aten), {"cpu": fails, "mine": fails}, aten=lambda case: aten[case.op])
    assert [(sorted(x.ops), x.ops[0], x.backends) for x in findings] == [
        (["attention", "softmax", "softmin"], "softmax", ["cpu", "mine"]),
        (["neg"], "neg", ["cpu", "mine"]),
    ]


def test_crashes_and_memory_errors_come_first_and_new_before_old(database):
    verdicts = {
        "a": Verdict("fail", "", "accuracy"),
        "b": WRONG,
        "c": Verdict("fail", "", "out-of-bounds"),
        "d": Verdict("crash", "the process was killed by SIGSEGV"),
        "e": WRONG,
    }
    cases = cases_of(*verdicts)
    stored(database, cases, {"cpu": lambda case: case.op == "b" and WRONG})
    findings = found(database, cases, {"cpu": lambda case: (case.op != "e" or case.rank == 1) and verdicts[case.op]})
    assert [(x.ops[0], x.first_run) for x in findings] == [("d", 2), ("c", 2), ("e", 2), ("b", 1), ("a", 2)]
    assert findings[0].symptom == "crash by SIGSEGV"


def test_an_id_lasts_while_the_selection_changes_and_is_not_given_to_another_fault(database):
    aten = {"softmax": ("_softmax",), "softmin": ("_softmax", "neg")}

    def run(ops, fails):
        return found(database, cases_of(*ops), {"cpu": lambda x: fails(x) and WRONG}, aten=lambda case: aten[case.op])

    (first,) = run(["softmin"], lambda case: case.values == "huge")
    (second,) = run(aten, lambda case: case.values == "huge")
    (other,) = run(["softmin"], lambda case: case.values == "nan")
    assert (second.id, second.first_run) == (first.id, 1)
    assert other.id != first.id and other.first_run == 3


def test_torchs_bugs_are_told_apart_from_those_of_a_backend(database):
    def torchs(case):
        return case.values == "huge" and WRONG

    def mine(case):
        return replace(WRONG, detail={"in_torch": True}) if torchs(case) else case.values == "nan" and WRONG

    found = findings_of(database, stored(database, cases_of("fmod"), {"cpu": torchs, "mine": mine}))
    assert {(x.cases, *x.backends, x.in_torch) for x in found} == {
        ("op:fmod values:huge", "cpu", "mine", True),
        ("op:fmod values:nan", "mine", False),
    }


def test_the_failures_of_programs_are_blamed_on_the_op_that_they_share(database):
    programs = [(first, second) for first in ("add", "mul", "cumsum") for second in ("sin", "cos", "exp", "log")]
    cases = [Case(f"mine/{a}.{b}/float32/t4", "mine", f"{a}.{b}", "float32", "program") for a, b in programs]
    verdicts = {"cpu": lambda case: case.op.startswith("cumsum") and WRONG}
    (finding,) = findings_of(database, stored(database, cases, verdicts, aten=lambda case: tuple(case.op.split("."))))
    assert (finding.suite, finding.ops, finding.cases) == ("mine", ["cumsum"], "suite:mine aten:cumsum")
    assert finding.trigger.startswith("a program with cumsum on cpu")


def test_a_program_that_shrinks_to_no_aten_op_has_a_finding(database):
    shrunk = {"source": "def f(x0): ...", "aten": [], "pointwise": [], "features": [], "stand_ins": []}
    case = Case("graphs/dropout/float32/0/program", "graphs", "dropout", "float32", "program")
    wrong = replace(WRONG, detail={"shrunk": shrunk})
    (finding,) = found(database, [case], {"cpu": lambda case: wrong}, aten=lambda case: ("add",))
    assert finding.trigger.startswith("a program with no ATen op on cpu")


@pytest.mark.parametrize(("detail", "findings"), [({}, 1), ({"raw_kernel": "mine"}, 2)])
def test_raw_kernels_are_not_joined_by_the_ops_of_their_references(database, detail, findings):
    wrong = replace(WRONG, detail=detail)
    results = {case: Result(case.id, wrong, aten=("_softmax",)) for case in cases_of("softmax", "softmin")}
    assert len(findings_of(database, whole_run(database, {"opencl": results}))) == findings
