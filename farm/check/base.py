"""Finds what a change is compared with: a stored run, and the commit that the change started from."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from farm import git, plugins
from farm.config import Config
from farm.errors import UsageError
from farm.exchange.importing import import_export
from farm.query import Query, Term, parse
from farm.run.order import Order
from farm.run.request import RunRequest, project_root
from farm.store import runs, schema
from farm.store.database import Database
from farm.store.runs import Run
from farm.words import DEPTHS

_RUNS_SEARCHED, _RUNS_WEIGHED = 5000, 10
_DEEPEN = "Fetch more history: `git fetch --unshallow`, or `fetch-depth: 0` for actions/checkout."


@dataclass(frozen=True)
class Base:
    run: Run | None = None
    #: Where the change left the base's history. None if that is unknown, or is not what the run had.
    commit: str | None = None
    warnings: tuple[str, ...] = ()
    #: Why it gives no verdict. The check still runs, so that its results are not lost.
    problem: str = ""

    @property
    def is_at_the_fork(self) -> bool:
        return self.run is not None and self.run.commit == self.commit


def find(database: Database, reference: str, order: Order, settings: Config) -> Base:
    try:
        return _minding_losses(_find(database, reference, order, settings), order, settings)
    except UsageError as error:
        return Base(problem=str(error))


def _minding_losses(base: Base, order: Order, settings: Config) -> Base:
    """A suite or a backend that a change removes must not drop out of the check unseen."""
    if base.run is None:
        return base
    lost = {f"the suite {Path(x).name}": Path(x) for x in order.like(base.run).suites if _is_gone(x)}
    if not (order.suites or order.query or order.backends):
        names = (name for name in base.run.selection["backends"] if name not in settings.backends())
        lost |= {f"the backend {name}": settings.path or Path("farm.toml").resolve() for name in names}
    if not lost:
        return base
    said = f"run {base.run.id} has {' and '.join(lost)}, which this checkout lacks"
    changed = git.changed_files(project_root(), base.commit) if base.commit else None
    if changed is None or any(file.is_relative_to(path) for file in changed for path in lost.values()):
        return replace(base, problem=f"{said}. If that is meant, name the suites and backends to check.")
    return replace(base, warnings=(*base.warnings, said))


def _is_gone(suite: str) -> bool:
    return Path(suite).is_absolute() and not Path(suite).exists()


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
        return Base(run, None, (f"run {run.id} had uncommitted changes, which may be these",) * run.dirty)
    fork = git.merge_base(run.commit)
    if git.changed_files(project_root(), run.commit) == []:
        return Base(run, fork, (f"run {run.id} is of this very code, so it excuses whatever this breaks",))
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

    def fitting(fits: Callable[[Run, RunRequest], bool], depth: str | None) -> Iterator[tuple[Run, RunRequest]]:
        for run in clean:
            # It may have only suites that this checkout lacks.
            with contextlib.suppress(UsageError):
                if fits(run, request := inheriting(replace(order, depth=depth), run, settings).request(settings)):
                    yield run, request

    def nearest(fits: Callable[[Run, RunRequest], bool], depth: str | None) -> Run | None:
        """A check takes its selection from its base, so a run that is part of a recent one gives way to that."""
        best = None
        for run, request in islice(fitting(fits, depth), _RUNS_WEIGHED):
            if best is None or (covers(run, best[1]) and not covers(best[0], request)):
                best = run, request
        return best[0] if best else None

    # A quick run makes the check a quick one, which is for want of better.
    if run := nearest(covers, order.depth or "standard") or nearest(covers, order.depth):
        return Base(run, fork)
    lacking = f"no complete run at {fork[:10]} or before it"
    if run := nearest(_overlaps, None):
        return Base(run, fork, (f"{lacking} has the whole selection, so run {run.id} stands for what it has",))
    if clean and not (order.suites or order.query) and all(map(_is_gone, order.like(clean[0]).suites)):
        # Or the check would turn to the default suite.
        return Base(clean[0], fork)
    shallow = f", as far as this shallow clone shows. {_DEEPEN.rstrip('.')}" * git.is_shallow()
    return Base(None, fork, (f"{lacking} has these cases, so none can be seen to stop running{shallow}",))


def inheriting(order: Order, run: Run | None, settings: Config) -> Order:
    """With no suite and no query, a check runs what its base ran, at the depth of a pull request at most."""
    if run is None:
        return order
    depth = order.depth or min(run.selection["depth"], "standard", key=DEPTHS.index)
    inherited = order.like(run)
    suites = [suite for suite in inherited.suites if not _is_gone(suite)] or inherited.suites
    inherited = replace(inherited, depth=depth, suites=suites)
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
