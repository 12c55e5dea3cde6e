"""Exploring new programs, keeping those that fail, and grouping them."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from farm.analysis.findings.programs import by_signature
from farm.analysis.findings.table import Failure
from farm.check.checkout import cases_beside
from farm.model import Case, Group
from farm.model.errors import UsageError
from farm.model.protocol import ListingOptions
from farm.run import regressions
from farm.run.exploration import Exploration, Explorer
from farm.run.forms import within_quota
from farm.run.listings import draw_programs
from farm.run.rounds import Rounds
from farm.store.database import Database
from farm.store.programs import judged_programs
from tests.command import ROOT, farm, farm_in_process, records
from tests.supervised import supervisor

AXES = ("float32", "program", "contiguous", "static", "sample")
TRIL = Group("graphs", "tril", "float32")


def case(name, *aten, shape="static", op="add"):
    return Case(name, "graphs", op, "float32", "program", shape=shape, aten=aten, recipe=("program", "{}"))


def test_the_explorer_prefers_pairs_and_axes_that_it_has_not_met():
    explorer = Explorer(Exploration(60, 1))
    explorer.recall([(["add.Tensor", "flip"], AXES)])
    met = [case(f"met{n}", "add.Scalar", "flip") for n in range(30)]
    new = [case("pair", "add", "roll"), case("axis", "add", "flip", shape="symbolic")]
    chosen = explorer.choose(met + new)
    assert chosen[:2] == new and len(chosen) < len(met)


def test_a_pair_is_new_while_one_backend_has_not_met_it():
    explorer = Explorer(Exploration(60, 1))
    explorer.recall([(["add", "flip"], AXES)] * 9 + [(["add", "roll"], AXES)])
    explorer.recall([(["add", "roll"], AXES)])
    assert [x.id for x in explorer.choose([case("roll", "add", "roll"), case("flip", "add", "flip")])] == ["flip"]


def test_a_generator_that_always_fails_leaves_its_placeholder_to_run():
    rounds = Rounds(SimpleNamespace(depth="quick"), Exploration(60, 1), None)
    broken = SimpleNamespace(list_cases=lambda groups, options: [[TRIL.placeholder()]])
    chosen = [rounds.choose(rounds.draw(broken, [(TRIL, "explored.1.0")]), []) for _ in range(21)]
    assert list(filter(None, chosen)) == [[TRIL.placeholder()]]


def test_a_kept_program_takes_none_of_a_compilers_quota():
    usual = [replace(case(f"graphs/add/float32/{n}-0/program"), form=n + 1) for n in range(5)]
    kept = replace(case("graphs/add/float32/explored.1.2-0/program"), form=9)
    assert within_quota([*usual, kept], {kept.group: 2}) == [kept, *usual[:2]]


def test_a_group_whose_programs_all_have_the_same_ops_keeps_its_share():
    explorer = Explorer(Exploration(60, 1))
    explorer.recall([(["bmm", "_softmax"], AXES)])
    motifs = [case(f"motif{n}", "bmm", "_softmax", op="attention") for n in range(4)]
    chosen = explorer.choose([*motifs, *(case(f"new{n}", "add", f"op{n}") for n in range(44))])
    assert [x.op for x in chosen].count("attention") == 2 and len(chosen) == 24


def test_exploring_waits_for_a_first_program_but_not_for_ever():
    late, hopeless = Explorer(Exploration(0, 1)), Explorer(Exploration(60, 1))
    late.choose([])
    assert late.has_time
    late.choose([case("one", "add")])
    assert not late.has_time
    for _ in range(20):
        hopeless.choose([])
    assert not hopeless.has_time


def test_a_seed_gives_the_same_keys_and_no_key_twice():
    weights = {Group("graphs", op, "float32"): 1.0 for op in "abc"}
    one, same, other = (Explorer(Exploration(60, seed)) for seed in (1, 1, 2))
    first = one.candidates(weights)
    assert first == same.candidates(weights)
    keys = [key for _, key in first + one.candidates(weights) + other.candidates(weights)]
    assert len(set(keys)) == len(keys)


def test_kept_programs_are_read_back_once_each_and_a_broken_line_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert regressions.load() == []
    regressions.keep([case("a"), case("b", "flip")])
    regressions.keep([case("a")])
    assert regressions.load() == [case("a"), case("b", "flip")]
    regressions.path().write_text(regressions.path().read_text()[:-9])
    with pytest.raises(UsageError, match=r"regressions.jsonl:4 is not a stored case"):
        regressions.load()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--explore", "soon"], "--explore takes a length of time"), (["--explore-seed", "1"], "needs --explore")],
)
def test_bad_options_are_refused(tmp_path, options, message):
    assert message in farm_in_process(tmp_path, "run", "graphs", *options, exits=2).stderr


def test_programs_are_grouped_by_what_is_left_of_them():
    def failure(row, aten, *features):
        shrunk = {"source": "", "aten": aten.split(), "features": list(features), "stand_ins": ["neg", "add"]}
        shrunk["pointwise"] = [
            name for name in aten.split() if name.startswith(("add.", "neg", "relu", "tanh", "exp", "log"))
        ]
        return Failure("b", row, "fail", "values", "", frozenset(), None, shrunk=shrunk)

    aliasing = ("aliased inputs", "a later call")
    failures = [
        *(
            failure(n, x, "symbolic sizes")
            for n, x in enumerate(["flip repeat", "neg flip view repeat", "flip repeat cat"])
        ),
        failure(3, "flip repeat"),
        failure(4, "add.Tensor"),
        failure(5, "add.Tensor cumsum"),
        *(failure(n, x, *aliasing) for n, x in enumerate(["neg_ neg", "add_.Tensor copy_", "neg_ addmm"], 6)),
        *(failure(n, x) for n, x in enumerate(["mm relu", "mm tanh", "exp", "log", "bmm relu"], 9)),
        *(failure(n, x) for n, x in enumerate(["slice neg_", "slice select copy_", "slice unfold neg_"], 14)),
    ]
    groups = sorted(sorted(x.row for x in members) for members in by_signature(failures).values())
    assert groups == [[0, 1, 2], [3], [4], [5], [6, 7, 8], [9, 10], [11], [12], [13], [14, 15], [16]]


def test_a_checkout_draws_an_explored_program_again_from_its_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with supervisor("graphs") as started:
        (explored,) = draw_programs(started, [(TRIL, "explored.3.4")], ListingOptions("quick"))
        handle = SimpleNamespace(supervisor=started, info=started.describe())
        assert explored in cases_beside(handle, "quick", [explored])


@pytest.mark.slow
def test_a_run_explores_and_later_runs_keep_what_failed(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import sys, torch; sys.path.append({str(ROOT / 'tests/data/contexts')!r})\nfrom rewriting import Rewrites\n"
        "enabled = Rewrites({torch.ops.aten.tril.default: lambda op, x, k=0: op(x, k + 1)})"
    )
    (tmp_path / "farm.toml").write_text('[backends.cpu]\ncontext = "mine.py:enabled"')
    selection = ("graphs", "-b", "cpu", "-q", "op:tril dtype:float32 variant:program shape:static")
    said = farm(tmp_path, "run", *selection, "--explore", "1s", "--explore-seed", "5", exits=1).stdout
    first = records(tmp_path, "results")
    explored = {x["case"]: x["status"] for x in first if "/explored.5." in x["case"]}
    failed = {id for id, status in explored.items() if status == "fail"}
    assert failed and f"explored {len(explored)} programs, with --explore-seed 5" in " ".join(said.split())
    (finding,) = records(tmp_path, "findings")
    assert "a program with tril" in finding["trigger"] and len(finding["program"].splitlines()) == 3
    kept = (tmp_path / ".farm/regressions.jsonl").read_text()
    assert {json.loads(line)["id"] for line in kept.split("\n") if line} == failed

    farm(tmp_path, "run", *selection, exits=1)
    assert {x["case"] for x in records(tmp_path, "results") if "/explored." in x["case"]} == failed
    assert "no longer listed" not in farm_in_process(tmp_path, "diff", "1", "2").stdout

    # At `quick` the kept programs are not listed, so exploring must not leave them out.
    farm(tmp_path, "run", *selection, "--depth", "quick", "--explore", "1s", "--explore-seed", "5", exits=1)
    assert failed & {x["case"] for x in records(tmp_path, "results")}
    with closing(Database(str(tmp_path / ".farm/results.db"), create=False)) as database:
        assert any("tril" in aten for aten, _ in judged_programs(database, "cpu"))
        assert not list(judged_programs(database, "another"))

    # Its id is enough to draw a program again.
    (tmp_path / ".farm/regressions.jsonl").unlink()
    farm(tmp_path, "repro", min(failed), "--run", "1", "-o", "bug.py")
    assert len((tmp_path / "bug.py").read_text().splitlines()) <= 25
    assert subprocess.run([sys.executable, "bug.py"], cwd=tmp_path, capture_output=True).returncode == 1
