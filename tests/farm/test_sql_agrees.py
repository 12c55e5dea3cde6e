"""Three rules are defined in Python and translated to SQL for speed. On random results, both must agree."""

import random
from dataclasses import replace

import pytest

from farm.analysis.diff.classify import classify
from farm.analysis.diff.stored_runs import diff_runs
from farm.model import STATUSES, Result, Verdict
from farm.model.diff import GROWTH, NOTABLE_ERROR, ResultPair, ResultSummary
from farm.model.expectation import EXCUSABLE, Expectation
from farm.model.query import Query, parse
from farm.store.results import matching
from tests.farm.synthetic import cases_of, whole_run

COLUMNS = ("cpu", "opencl.pocl", "opencl.intel")
TERMS = """
    suite:ops op:add op:ADD,t op:*conv* op:nn.functional.conv_d op:a%d dtype:fp16 dtype:float* variant:forward
    layout:channels_last,offset values:*an shape:sample args:other case:*ceil=true* case:ops/add/* rank>2 rank:1,4
    size<=9 aten:add aten:add.out aten:conv* backend:cpu backend:opencl backend:*.pocl backend:*cl status:fail,crash
    status:un* reason:values reason:accuracy,race rule:ulp error>1 error<=0.5 error:2 ulp>=4 ulp<1
""".split()
ATEN = {"add": ("add.Tensor",), "T": (), "nn.functional.conv2d": ("add.out", "convolution")}
# Exact in 32 bits, as the database stores them, and on both sides of each limit of the growth rule.
ERRORS = (None, 0.0, 1 / 128, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0)
ULPS = (None, 0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


def random_results(rng, cases, statuses=STATUSES):
    def verdict():
        status = rng.choice(statuses)
        reason = rng.choice(["values", "accuracy", "race"]) if status == "fail" else None
        detail = rng.choice([None, {"in_torch": True}, {"where": '"in_torch":'}])
        rule = rng.choice(["ulp", "budget"])
        return Verdict(status, "", reason, rule, rng.choice(ERRORS), rng.choice(ULPS), detail=detail)

    return {case: Result(case.id, verdict(), aten=case.aten) for case in cases}


def random_cases(rng):
    return [replace(case, aten=ATEN[case.op]) for case in rng.sample(cases_of(*ATEN), 60)]


def random_query(rng):
    return parse(" ".join(rng.choice(["", "-"]) + term for term in rng.sample(TERMS, rng.randint(1, 3))))


def test_a_query_selects_the_same_results(database):
    rng = random.Random(0)
    cases = random_cases(rng)
    columns = {column: random_results(rng, cases) for column in COLUMNS}
    # Unless the run is pruned, the store refuses a query that matches no case, as a typing mistake.
    run = replace(whole_run(database, columns), pruned=True)
    for query in [*map(parse, TERMS), *(random_query(rng) for _ in range(60))]:
        assert {(x.backend, x.case.id) for x in matching(database, run, query)} == {
            (column, case.id)
            for column, results in columns.items()
            for case, result in results.items()
            if query.selects(case, column, result.verdict)
        }, query.text


@pytest.mark.parametrize("seed", range(3))
def test_the_same_expectation_excuses_each_result(database, seed):
    rng = random.Random(seed)
    cases = random_cases(rng)
    columns = {column: random_results(rng, cases) for column in COLUMNS}
    expectations = [
        Expectation(random_query(rng), tuple(rng.sample(EXCUSABLE, 2)), f"reason {n}", "", only_in_torch=n % 3 == 0)
        for n in range(12)
    ]
    stored = matching(database, whole_run(database, columns, expectations), Query())
    known = {(x.backend, x.case.id): x.known for x in stored}
    assert len(set(known.values())) > 3
    assert known == {
        (column, case.id): next((x.reason for x in expectations if x.excuses(column, case, result.verdict)), None)
        for column, results in columns.items()
        for case, result in results.items()
    }


def test_a_diff_reads_every_case_that_has_changed(database):
    assert any(ERRORS[n] < NOTABLE_ERROR < ERRORS[n + 1] for n in range(1, len(ERRORS) - 1)) and GROWTH in ULPS
    rng, cases = random.Random(0), cases_of("add", "mul", "sin", "cos")
    base, head = (random_results(rng, cases, ["pass"] * 24 + list(STATUSES)) for _ in range(2))

    def summary(result):
        verdict = result.verdict
        return ResultSummary(verdict.status, verdict.reason, None, verdict.error, verdict.ulp, verdict.rule)

    changes = (classify(ResultPair("cpu", case, summary(base[case]), summary(head[case]))) for case in cases)
    expected = {(x.pair.case.id, x.kind, x.why) for x in changes if x}
    diff = diff_runs(database, whole_run(database, {"cpu": base}), whole_run(database, {"cpu": head}))
    assert {why.split()[-1] for _, kind, why in expected if kind == "grew"} == {"allowed", "ULP"}
    assert {(x.pair.case.id, x.kind, x.why) for x in diff.changes} == expected
