"""Finds what a change is compared with: a stored run, and the commit that the change started from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from farm import git, plugins
from farm.config import Config
from farm.errors import UsageError
from farm.exchange.importing import import_export
from farm.query import Query, Term, parse
from farm.run.order import Order
from farm.run.request import RunRequest
from farm.store import runs, schema
from farm.store.database import Database
from farm.store.runs import Run
from farm.words import DEPTHS

_RUNS_SEARCHED = 5000
_DEEPEN = "Fetch more history: `git fetch --unshallow`, or `fetch-depth: 0` for actions/checkout."


@dataclass(frozen=True)
class Base:
    run: Run | None = None
    #: Where the change left the base's history. None if that is unknown, or is not what the run had.
    commit: str | None = None
    warnings: tuple[str, ...] = ()
    #: Why there is neither. The check still runs, so that its results are not lost.
    problem: str = ""


def find(database: Database, reference: str, order: Order, settings: Config) -> Base:
    try:
        return _find(database, reference, order, settings)
    except UsageError as error:
        return Base(problem=str(error))


def _find(database: Database, reference: str, order: Order, settings: Config) -> Base:
    if reference.endswith((".gz", ".jsonl")) or Path(reference).is_file():
        return _of_run(import_export(database, Path(reference))[0])
    usable = runs.where(database, schema.runs.c.finished.is_not(None) & ~schema.runs.c.pruned, _RUNS_SEARCHED)
    # An earlier check of this very change would excuse all that it broke.
    usable.sort(key=lambda run: (bool(run.selection.get("check")), run.state != "complete"))
    plain = [run for run in usable if not (run.selection.get("check") or run.selection.get("imported"))]
    if reference.lower() == "latest":
        if not plain:
            raise UsageError(f"{database} has no finished run but checks. Make a base with `farm run`.")
        return _of_run(plain[0])
    if reference.isdigit() and len(reference) < 7:
        return _of_run(runs.find(database, reference))
    if named := [run for run in usable if run.name == reference]:
        return _of_run(named[0])
    if commit := git.commit_of(reference) or git.commit_of(f"origin/{reference}"):
        return _of_commit(reference, commit, plain, order, settings)
    if on_branch := [run for run in plain if run.branch == reference]:
        return _of_run(on_branch[0])
    try:
        return _of_run(runs.find(database, reference))
    except UsageError:
        in_git = "this folder is not in a git repository" if git.top() is None else "git has no such ref"
        advice = f"This clone is shallow. {_DEEPEN}" if git.is_shallow() else "`farm runs` lists the runs."
        raise UsageError(f"the base {reference[:80]!r} is no stored run or file, and {in_git}. {advice}") from None


def _of_run(run: Run) -> Base:
    if run.finished is None or run.pruned:
        why = "was pruned, so its passes are gone" if run.pruned else f"is {run.state}, and has not ended"
        raise UsageError(f"the base, run {run.id}, {why}. Choose another from `farm runs`.")
    if not run.commit or run.dirty:
        return Base(run)
    fork = git.merge_base(run.commit)
    if fork and fork != run.commit:
        return Base(run, fork, (f"run {run.id} is of commit {run.commit[:10]}, which this change is not based on",))
    return Base(run, fork)


def _of_commit(reference: str, commit: str, candidates: list[Run], order: Order, settings: Config) -> Base:
    if not (fork := git.merge_base(commit)):
        shallow = f"this clone is too shallow to show where HEAD left {reference}. {_DEEPEN}"
        raise UsageError(shallow if git.is_shallow() else f"HEAD and {reference} have no history in common.")
    distance: dict[str | None, int] = {each: n for n, each in enumerate(git.ancestors(fork))}
    clean = [run for run in candidates if run.commit in distance and not run.dirty and run.state == "complete"]
    clean.sort(key=lambda run: distance[run.commit])

    def nearest(fits: Callable[[Run, RunRequest], bool], depth: str | None) -> Run | None:
        for run in clean:
            try:
                if fits(run, inheriting(replace(order, depth=depth), run, settings).request(settings)):
                    return run
            except UsageError:
                # It had a suite that this checkout lacks.
                continue
        return None

    # A quick run makes the check a quick one, which is for want of better.
    if run := nearest(covers, order.depth or "standard") or nearest(covers, order.depth):
        return Base(run, fork)
    lacking = f"no complete run at {fork[:10]} or before it"
    if run := nearest(_overlaps, None):
        return Base(run, fork, (f"{lacking} has the whole selection, so run {run.id} stands for what it has",))
    shallow = f", as far as this shallow clone shows. {_DEEPEN.rstrip('.')}" * git.is_shallow()
    return Base(None, fork, (f"{lacking} has these cases, so none can be seen to stop running{shallow}",))


def inheriting(order: Order, run: Run | None, settings: Config) -> Order:
    """With no suite and no query, a check runs what its base ran, at the depth of a pull request at most."""
    if run is None:
        return order
    depth = order.depth or min(run.selection["depth"], "standard", key=DEPTHS.index)
    inherited = replace(order.like(run), depth=depth)
    if order.suites or order.query:
        return replace(inherited, query=order.query)
    known = [name for name in dict.fromkeys(x.partition(".")[0] for x in run.backends) if name in settings.backends()]
    return replace(inherited, backends=order.backends or known)


def _shared(run: Run, request: RunRequest) -> tuple[list[bool], list[bool]]:
    """For each suite and each backend that is asked for, whether the run has it."""
    suites = set(map(plugins.suite_name, run.selection["suites"]))
    backends = {column.partition(".")[0] for column in run.backends}
    needed = [x for x in request.backends if x.required or x.spec.name not in run.selection["backends"]]
    return [x.name in suites for x in request.suites], [x.spec.name in backends for x in needed] or [True]


def _overlaps(run: Run, request: RunRequest) -> bool:
    return all(map(any, _shared(run, request)))


def covers(run: Run, request: RunRequest) -> bool:
    deep_enough = DEPTHS.index(run.selection["depth"]) >= DEPTHS.index(request.depth)
    wide_enough = all(_implied(term, request.query) for term in parse(run.selection["query"]).terms)
    return all(map(all, _shared(run, request))) and deep_enough and wide_enough and not run.left_out


def _implied(term: Term, query: Query) -> bool:
    """Whether every case that the query selects is sure to satisfy the term."""
    lists = (x.values for x in query.terms if (x.key, x.comparison, x.negated) == (term.key, ":", False))
    return term in query.terms or (not term.negated and any(all(map(term.names, values)) for values in lists))
