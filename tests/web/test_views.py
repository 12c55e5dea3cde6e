"""The API and the pages over HTTP, on both databases."""

import csv
import io
import json
import time
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter
from sqlalchemy import text, update

from farm import Case
from farm.model import Result, Verdict, WorstElement
from farm.model.diff import ResultSummary
from farm.model.expectation import Expectation
from farm.model.matrix import disagree
from farm.model.query import parse
from farm.report import records
from farm.store import lifecycle, pruning, retries, runs, schema
from farm.store.database import DatabaseError
from farm.store.read_only import QueryTimeout, ReadOnlyDatabase
from farm.store.results import matching
from farm.store.writer import ColumnAdded, ResultsReceived, RunWriter, ShardPlanned
from farm.web import download
from farm.web.pages import VIEWS
from farm.web.report import html_report
from tests.farm.made_up_runs import PER_OP, Runs, commit
from tests.farm.synthetic import SELECTION, WRONG, cases_of, stored, whole_run

CASES = cases_of("add", "mul", "t", "T")
PAGES = ["/" if view.__name__ == "overview" else f"/{view.__name__}" for view in VIEWS]
LACKING = Verdict("unsupported", "no half")
MARKUP = "<script>alert(1)</script>\"'><img src=x onerror=alert(1)>{{7*7}}"


def night(database, *broken, **more):
    """`gpu` lacks float16, and gets these operators wrong in one layout. Both get `T` wrong, which is known."""

    def gpu(case):
        return LACKING if case.dtype == "float16" else cpu(case) or (case.op in broken and stepped(case))

    def cpu(case):
        return case.op == "T" and case.values == "nan" and WRONG

    def stepped(case):
        return case.layout == "stepped" and WRONG

    known = Expectation(parse("op:t values:nan"), ("fail",), "reported", "expectations.toml")
    return stored(database, CASES, {"cpu": cpu, "gpu": gpu}, expectations=[known], **more)


def get(client, path, status=200, **parameters):
    answer = client.get(path, params=parameters or None)
    assert answer.status_code == status, answer.text
    return answer.json() if path.startswith("/api/") and "format" not in parameters else answer.text


def walked(client, path, key, **parameters):
    page = get(client, path, **parameters)
    found = page[key]
    while page["next"]:
        page = get(client, page["next"])
        found += page[key]
    assert len(found) == page["total"]
    return found


def every_page(client, **parameters):
    """Each page, with what it needs. Those that are of no one run are given no run."""
    for path in PAGES:
        more = {"id": CASES[0].id} if path == "/case" else {}
        yield path, client.get(path, params=more | ({} if path in ("/runs", "/flaky") else parameters))


def test_results_are_those_of_the_command_in_every_format(database, client):
    run = night(database, "mul")
    for query in ("", "gpu:fail cpu:pass", "op:mul -backend:cpu status:fail,pass", "error>1 known:no", "status:crash"):
        expected = [json.loads(json.dumps(records.record(x))) for x in matching(database, run, parse(query))]
        assert bool(expected) == (query != "status:crash")
        assert walked(client, "/api/results", "results", run="latest", q=query, limit=333) == expected
        assert list(map(json.loads, get(client, "/api/results", q=query, format="jsonl").splitlines())) == expected
        rows = list(csv.DictReader(io.StringIO(get(client, "/api/results", q=query, format="csv"))))
        assert [(x["case"], x["backend"]) for x in rows] == [(x["case"], x["backend"]) for x in expected]


def test_previous_leads_back_through_the_same_pages(database, client):
    night(database, "mul")
    for path, key, more in [
        ("results", "results", {"q": "status:fail"}),
        ("matrix", "rows", {"op": "add", "dtype": "float32"}),
    ]:
        pages = [get(client, f"/api/{path}", limit=17, **more)]
        while pages[-1]["next"]:
            pages.append(get(client, pages[-1]["next"]))
        assert [x["offset"] for x in pages] == list(range(0, pages[0]["total"], 17)) and not pages[0]["previous"]
        for earlier, later in pairwise(pages):
            back = get(client, later["previous"])
            assert (back[key], back["offset"]) == (earlier[key], earlier["offset"])
            assert get(client, back["next"])[key] == later[key]


def test_compare_across_runs_searches_both_sides_and_counts_what_one_lacks(database, client):
    def failing(op):
        return lambda case: case.op == op and case.layout == "stepped" and WRONG

    stored(database, cases_of("add", "mul", "exp"), {"gpu": failing("mul")})
    stored(database, cases_of("add", "mul", "t"), {"gpu": failing("add"), "cpu": failing("t")})

    def crossings(**parameters):
        found = get(client, "/api/compare", a="gpu", **parameters)["crossings"]
        return {(x["a"], x["b"]): x["count"] for x in found}

    disagreements = {("fail", "pass"): 40, ("pass", "fail"): 40}
    assert crossings(b="gpu@1", q="status:fail") == crossings(b_run=1, q="gpu:fail") == disagreements
    assert crossings(b="gpu@1") == disagreements | {
        ("pass", "pass"): 240,
        ("pass", "absent"): 160,
        ("absent", "pass"): 160,
    }
    assert crossings(b="gpu@1", q="op:exp") == {("absent", "pass"): 160}
    listed = walked(client, "/api/compare", "cases", a="gpu", b="gpu@1", on_b="pass", q="op:add,exp", limit=130)
    assert Counter((x["a"] and x["a"]["status"], x["b"]["status"]) for x in listed) == {
        ("pass", "pass"): 120,
        ("fail", "pass"): 40,
        (None, "pass"): 160,
    }


def test_the_planned_total_counts_a_half_finished_shard_once(database, client):
    writer = RunWriter(database, lifecycle.begin(database, lifecycle.RunHeader(SELECTION)).run_id)
    half = ResultsReceived("cpu", None, CASES[:10], [Result(x.id, Verdict("pass")) for x in CASES[:10]])
    writer.write(
        [ColumnAdded("cpu", "cpu"), ShardPlanned("cpu", 0, CASES[:20]), ShardPlanned("cpu", 1, CASES[20:40]), half]
    )
    (score,) = get(client, "/api/overview")["scores"]
    assert (score["total"], score["waiting"]) == (40, 30)


def test_the_api_compares_a_night_with_its_own_line(database, client):
    made = Runs(database).mixed()
    (finding,) = get(client, "/api/findings", run=made.bad.id)["findings"]
    assert (finding["new"], finding["first_commit"], finding["last_good"]["commit"]) == (True, commit("c"), commit("b"))
    overview = get(client, "/api/overview", run=made.bad.id)
    assert [x["run"]["id"] for x in overview["trend"]] == [made.first.id, made.good.id, made.bad.id]
    for run, base, counts in [(made.bad, made.good, ["new", "fixed"]), (made.pull_request, made.good, ["new"])]:
        found = get(client, "/api/diff", run=run.id)
        assert (found["base"]["id"], found["counts"]) == (base.id, dict.fromkeys(counts, PER_OP))
    assert get(client, "/api/diff", run=made.bad.id, base=commit("a"))["base"]["id"] == made.first.id
    for run in (made.did_not_start, made.nothing_judged, made.pull_request):
        assert {answer.status_code for _, answer in every_page(client, run=run.id)} == {200}


@pytest.mark.parametrize("address", ["sqlite"], indirect=True)
def test_no_page_claims_more_than_was_judged_or_compared(database, client):
    made = Runs(database)
    (finding,) = made.ids(broken := made.night("a", "mul"))
    made.night("b", gpu=lambda case: LACKING)
    page = get(client, "/")
    assert "nothing judged on gpu" in page and "no unexpected failure" not in page
    assert get(client, "/api/case", id=finding)["run"]["id"] == broken.id

    one, other = (made.run("c", cases=cases_of(op)[:2], query=f"op:{op}") for op in ("sin", "cos"))
    assert "because the two runs have no operator in common" in get(client, "/diff", run=other.id, base=one.id)
    assert "is compared with itself" in get(client, "/diff", run=other.id, base=other.id)

    case = Case("math/exp/float32/special", "math", "exp", "float32")
    wrong = replace(WRONG, ulp=5000.0, detail={"limit": None})
    whole_run(database, {"gpu": {case: Result(case.id, wrong)}}, header=made.header("c", suites=["math"]))
    page = get(client, "/math", run="latest")
    assert WRONG.message in page and "no miss is over the limit" not in page


def test_paging_stays_with_its_run_when_a_newer_one_arrives(database, client):
    night(database, "mul")
    first = get(client, "/api/results", run="latest", q="status:fail", limit=1)
    night(database)
    assert get(client, first["next"])["run"]["id"] == 1


def test_the_matrix_counts_the_results_whether_stored_or_counted_anew(database, client):
    run = night(database, "mul")
    for query in ("", "op:mul dtype:fp32", "backend:gpu", "layout:stepped", "gpu:fail cpu:pass", "-op:t rank>1"):
        chosen = {x.case.id for x in matching(database, run, parse(query))}
        statuses, outcomes = defaultdict(lambda: defaultdict(Counter)), defaultdict(list)
        for x in matching(database, run, parse(query).only("backend")):
            if x.case.id in chosen:
                statuses[x.case.op][x.backend][x.result.verdict.status] += 1
                outcomes[x.case].append((x.result.verdict.status, x.result.digest))
        rows = walked(client, "/api/matrix", "rows", q=query, limit=3)
        assert {x["op"]: {k: v["statuses"] for k, v in x["cells"].items()} for x in rows} == statuses
        disagreements = Counter(case.op for case, each in outcomes.items() if disagree(each))
        assert Counter({x["op"]: x["disagreements"] for x in rows}) == disagreements
    standings = {x["op"]: x["cells"]["gpu"]["dtypes"] for x in get(client, "/api/matrix", support=1)["rows"]}
    assert {op: x["float32"] for op, x in standings.items()} == {
        "add": "works",
        "mul": "fails",
        "t": "works",
        "T": "known",
    }
    assert {x["float16"] for x in standings.values()} == {"unsupported"}
    assert [x["op"] for x in get(client, "/api/matrix", disagreements=1)["rows"]] == ["mul"]
    assert [x["dtype"] for x in get(client, "/api/matrix", op="mul")["rows"]] == ["float32", "float16"]
    cases = walked(client, "/api/matrix", "rows", op="mul", dtype="float32", disagreements=1, limit=7)
    assert {x["case"] for x in cases} == {x.id for x in CASES if x.id.startswith("ops/mul/float32") and "step" in x.id}


def test_other_inputs_are_no_disagreement(database, client):
    one, two = CASES[:2]
    cpu = {case: Result(case.id, Verdict("pass"), digest=1) for case in (one, two)}
    gpu = {one: Result(one.id, WRONG, digest=2), two: Result(two.id, Verdict("crash"))}
    whole_run(database, {"cpu": cpu, "gpu": gpu})
    for query in ("", "rank>0"):
        (row,) = get(client, "/api/matrix", q=query)["rows"]
        assert (row["disagreements"], row["unlike_inputs"]) == (1, 1)
    compared = get(client, "/api/compare")
    assert ([x["case"] for x in compared["cases"]], compared["unlike_inputs"]) == ([two.id], 1)


def test_nights_show_what_is_new_fixed_and_back(database, client):
    for broken in (["mul"], ["add"], ["add", "mul"], ["mul", "t"]):
        night(database, *broken)
    check = night(database, header=lifecycle.RunHeader(replace(SELECTION, check=True)))
    overview = get(client, "/api/overview", run=4)
    cpu, gpu = overview["scores"]
    assert (cpu["pass_rate"], cpu["coverage"], cpu["known"]) == (608 / 640, 1, 32)
    assert (gpu["pass_rate"], gpu["coverage"]) == ((320 - 16 - 40) / 320, 0.5)
    assert [x["run"]["id"] for x in overview["trend"]] == [1, 2, 3, 4]
    changed = [(x["kind"], x["op"], x["count"]) for x in overview["since"]["operators"]]
    assert changed == [("new", "t", 20), ("fixed", "add", 20)]
    # The API's default is the command's. A person is shown the night, and not the check after it.
    assert get(client, "/api/overview")["run"]["id"] == check.id
    assert "<title>Overview · run 4 " in get(client, "/")

    by_op = {x["ops"][0]: x for x in get(client, "/api/findings", run=4, q="known:no")["findings"]}
    facts = ("first_run", "seen_in", "last_run_without", "first_run_since", "new")
    assert [by_op["mul"][key] for key in facts] == [1, [1, 3, 4], 2, 3, False]
    assert [by_op["t"][key] for key in facts] == [4, [4], 3, 4, True]
    assert set(by_op) == {"mul", "t"}

    assert get(client, "/api/diff", base=1, run=2)["counts"] == {"new": 20, "fixed": 20}
    assert len(walked(client, "/api/diff", "changes", base=1, run=2, kind="new", q="values:nan", limit=3)) == 4
    assert get(client, "/api/diff", run=1)["base"] is None
    history = get(client, "/api/case", id=by_op["mul"]["case"], run=4)["history"]
    assert [x["status"] for x in history if x["backend"] == "gpu"] == ["fail", "pass", "fail", "fail"]


def test_backends_of_two_runs_are_compared_and_a_changed_device_is_told(database, client):
    stored(database, CASES, {"metal": lambda case: case.op == "add" and WRONG})
    night(database)
    night(database, device="newer")
    compared = get(client, "/api/compare", a="cpu", b="metal@1", q="op:add,t")
    assert {(x["a"], x["b"]): x["count"] for x in compared["crossings"]} == {
        ("pass", "fail"): 160,
        ("pass", "pass"): 288,
        ("fail", "pass"): 32,
    }
    assert len(walked(client, "/api/compare", "cases", a="cpu", b="metal@1", limit=150)) == 192
    assert get(client, "/api/compare", on_b="unsupported", on_a="fail")["total"] == 16
    workers = get(client, "/api/workers")
    assert [x["was"] for x in workers["workers"]] == [{"device": "device"}] * 2
    assert [(x["backend"], x["run"]) for x in workers["elsewhere"]] == [("metal", 1)]


def test_a_retrial_shows_as_a_flake_even_in_a_diff_that_was_seen_before(database, client):
    night(database)
    run = night(database, "mul")
    case = get(client, "/api/diff")["changes"][0]["case"]
    retries.record(
        database, run, [retries.Retry("gpu", case, False, [ResultSummary("pass"), ResultSummary("fail")], True)]
    )
    assert get(client, "/api/diff")["counts"] == {"new": 19, "new-flake": 1}
    flake = {"case": case, "backend": "gpu", "runs": [2], "tries": ["fail", "pass", "fail"], "on_base": False}
    assert get(client, "/api/flaky", q="op:mul backend:gpu")["cases"] == [flake]
    assert get(client, "/api/flaky", q="-backend:gpu")["cases"] == []
    assert "1, over all runs" in get(client, "/flaky")


def test_a_math_function_joins_the_histograms_of_its_cases(database, client):
    def result(name, histogram):
        case = Case(f"math/exp/float32/{name}", "math", "exp", "float32")
        detail = {"limit": 3.0, "binades": 8, "histogram": histogram}
        return case, Result(case.id, Verdict("pass", error=len(name) / 10, ulp=1.0, detail=detail))

    cases = [result("a", [[-7, 10, 0, 0.5], [1, 10, 0, 2.0]]), result("bb", [[1, 5, 1, 4.0]]), result("c", "junk")]
    whole_run(database, {"gpu": dict(cases)})
    (curve,) = get(client, "/api/math", op="exp")["curves"]
    assert [list(band.values()) for band in curve["bands"]] == [[-7, 1, 10, 0, 0.5], [1, 9, 15, 1, 4.0]]
    assert (curve["limit"], curve["case"]) == (3, "math/exp/float32/bb")
    assert "1 of 25 elements wrong" in get(client, "/math", op="exp")


@pytest.mark.parametrize("state", ["running", "abandoned"])
def test_pages_of_a_run_that_has_not_ended_say_so(database, client, state):
    night(database)
    writer = RunWriter(database, lifecycle.begin(database, lifecycle.RunHeader(SELECTION)).run_id)
    assert {answer.status_code for path, answer in every_page(client, run=2) if path != "/diff"} == {200}
    heard = ResultsReceived("cpu", None, CASES[:10], [Result(x.id, WRONG) for x in CASES[:10]], 0)
    writer.write(
        [ColumnAdded("cpu", "cpu"), ShardPlanned("cpu", 0, CASES[:10]), ShardPlanned("cpu", 1, CASES[10:40]), heard]
    )
    with database.writing() as connection:
        silence = timedelta(minutes=5 * (state == "abandoned"))
        connection.execute(update(schema.runs).values(heartbeat=datetime.now(UTC) - silence))
    for path, answer in every_page(client, run=2):
        assert answer.status_code == (400 if path == "/diff" else 200)
        assert state in answer.text or path == "/flaky"
    assert "10 of 40 planned so far" in get(client, "/")
    assert get(client, "/api/overview")["scores"][0]["coverage"] == 0.25
    assert sum(x["count"] for x in get(client, "/api/findings")["findings"]) == 10
    assert state.encode() in html_report(database, runs.find(database, "2"), None)


def test_a_pruned_run_keeps_its_counts_and_says_what_is_gone(database, client):
    old = night(database, "mul")
    night(database)
    before = [get(client, f"/api/{name}", run=1)[key] for name, key in (("overview", "scores"), ("matrix", "rows"))]
    assert get(client, "/api/overview")["since"]["operators"]
    pruning.prune(database, old)
    after = [get(client, f"/api/{name}", run=1)[key] for name, key in (("overview", "scores"), ("matrix", "rows"))]
    assert after == before
    for path, answer in every_page(client, run=1):
        assert answer.status_code == (400 if path == "/compare" else 200)
        assert "pruned" in answer.text or path == "/flaky"
    assert "pruned" in get(client, "/api/overview")["since"]["problem"]
    assert {x["status"] for x in walked(client, "/api/results", "results", run=1)} == {"fail"}


def test_an_empty_database_shows_the_first_step_until_it_has_a_run(request, client):
    for _ in ("before it is made", "with no run"):
        assert all("farm run --depth quick" in answer.text for path, answer in every_page(client))
        assert get(client, "/api/runs")["runs"] == []
        assert "farm run" in get(client, "/api/results", 404)["detail"]
        database = request.getfixturevalue("database")
    night(database)
    assert "Pass rate" in get(client, "/")


def test_answers_are_what_the_api_documents(database, client):
    night(database)
    night(database, "mul")
    described = get(client, "/api/openapi.json")["paths"]
    for view in VIEWS:
        answer = client.get(f"/api/{view.__name__}", params={"id": CASES[0].id} if view.__name__ == "case" else {})
        model = TypeAdapter(get_type_hints(view)["return"])
        again = model.dump_json(model.validate_json(answer.text, strict=True)).decode()
        assert json.loads(again.replace('Z"', '+00:00"')) == answer.json()
        assert described[f"/api/{view.__name__}"]["get"]["description"]


def test_stored_text_stays_text(database, client):
    case = Case(f"ops/{MARKUP}/float32/{MARKUP}", MARKUP, MARKUP, MARKUP, layout=MARKUP)
    detail = {"inputs": [MARKUP], "where": MARKUP}
    verdict = replace(
        WRONG, message=f"=cmd|{MARKUP}", worst=WorstElement(0, (1,), MARKUP, MARKUP, (MARKUP,)), detail=detail
    )
    for each in (Verdict("pass", error=0.1), verdict):
        result = Result(case.id, each, aten=(MARKUP,), promise=MARKUP, log=MARKUP + "\0\udc80")
        columns = {MARKUP: {case: result}, "cpu": {case: Result(case.id, Verdict("pass"))}}
        header = lifecycle.RunHeader(SELECTION, MARKUP)
        run = whole_run(database, columns, header=header, notes=[MARKUP + "\udc80"], device=MARKUP)
    pages = [get(client, path, **({"id": case.id} if path == "/case" else {})) for path in PAGES]
    pages += [get(client, "/matrix", op=MARKUP, dtype=MARKUP), get(client, "/matrix", support=1)]
    pages += [get(client, "/results", 400, q=MARKUP), html_report(database, run, None).decode()]
    for page in pages:
        assert "&lt;script&gt;alert(1)" in page or "Flaky cases" in page
        assert "<script>alert" not in page
        assert "<img src=x" not in page
    assert get(client, "/api/runs")["runs"][0]["run"]["notes"] == [MARKUP + "\udc80"]
    row = next(csv.DictReader(io.StringIO(get(client, "/api/results", format="csv"))))
    assert row["message"] == f"'=cmd|{MARKUP}"


def test_a_bad_request_is_told_its_cause(database, client):
    night(database)
    for path, parameters, status, cause in [
        ("results", {"q": "op:muk"}, 400, "Did you mean mul?"),
        ("results", {"q": "op:muk", "format": "csv"}, 400, "Did you mean mul?"),
        ("results", {"q": "op:x');DROP/**/TABLE/**/runs;--"}, 400, "has no operator"),
        ("results", {"q": "(" * 5000}, 400, "is not a query term"),
        ("results", {"q": "op:add " * 2000}, 400, "the limit is 8,192"),
        ("results", {"q": "rank>1 " * 401}, 400, "more than 400 values"),
        ("results", {"query": "op:add"}, 400, "unknown parameter 'query'"),
        ("results", {"limit": 10**9}, 400, "limit: "),
        ("results", {"after": "9" * 30}, 400, "after: "),
        ("results", {"run": "9" * 30}, 404, "unknown run"),
        ("matrix", {"op": "a\0"}, 400, "NUL"),
        ("matrix", {"q": "metal:fail"}, 400, "has no backend 'metal'"),
        ("matrix", {"op": "muk"}, 400, "Did you mean mul?"),
        ("matrix", {"op": "mul", "dtype": "float23"}, 400, "Did you mean float32"),
        ("matrix", {"suite": "opz"}, 400, "Did you mean ops?"),
        ("matrix", {"backends": "cpu,gpx"}, 400, "Did you mean gpu?"),
        ("diff", {"op": "muk"}, 400, "Did you mean mul?"),
        ("compare", {"a": "cpu", "b": "cpu"}, 400, "both sides are cpu"),
        ("compare", {"b": "gpx"}, 400, "Did you mean gpu?"),
        ("flaky", {"q": "status:fail"}, 400, "status: is about one run"),
        ("case", {"id": "ops/add/nothing"}, 404, "no stored run has the case"),
        ("nothing", {}, 404, "nothing at this address"),
    ]:
        answer = client.get(f"/api/{path}", params=parameters)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    assert get(client, "/api/results", after="999999999-999999999")["total"] == 1280
    assert get(client, "/api/results", q="rank>0 " * 400)["total"] == 1280
    assert client.post("/api/results").status_code == client.delete("/runs").status_code == 405


def test_suggestions_finish_a_term_and_errors_wait_for_it(database, client):
    night(database)

    def suggested(q):
        found = get(client, "/api/suggest", q=q)
        return found["error"] or [x["query"] for x in found["suggestions"]]

    assert suggested("op:add -lay") == ["op:add -layout:"]
    assert suggested("op:add,M") == ["op:add,mul "]
    assert suggested("gp") == ["gpu:"]
    assert suggested("gpu:cr") == ["gpu:crash "]
    assert suggested("layout:last") == ["layout:channels_last "]
    assert suggested("cpu:pass")[:2] == ["cpu:pass op:", "cpu:pass dtype:"]
    assert suggested("op:%") == suggested("error>1") == []
    assert "Did you mean status?" in suggested("statsu:x op:")


def test_the_database_cannot_be_written_and_a_slow_query_is_stopped(address, database):
    reader = ReadOnlyDatabase(address)
    with pytest.raises(DatabaseError, match=r"read-?only"), reader.reading() as connection:
        connection.execute(text("DELETE FROM runs"))
    endless = text("WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT count(*) FROM n")
    with pytest.raises(QueryTimeout, match=r"limit of 0\.1 seconds"), reader.within(0.1).reading() as connection:
        connection.execute(endless)
    reader.close()


def test_downloads_are_limited_and_one_that_is_dropped_frees_its_place(database, client, monkeypatch):
    # More than the sockets can hold, so that a download that is not read stays under way.
    whole_run(database, {"cpu": {x: Result(x.id, Verdict("pass"), log="x" * 30_000) for x in CASES}})
    monkeypatch.setattr(download, "_RESULTS_PER_CHUNK", 10)
    request = client.build_request("GET", "/api/results?format=jsonl", headers={"accept-encoding": "identity"})
    held = [client.send(request, stream=True) for _ in range(download.MOST_AT_ONCE + 1)]
    assert [x.status_code for x in held] == [200] * download.MOST_AT_ONCE + [429]
    assert get(client, "/api/runs")["total"] == 1
    for each in held:
        each.close()
    deadline = time.monotonic() + 30
    while client.get("/api/results?format=csv").status_code != 200:
        assert time.monotonic() < deadline
