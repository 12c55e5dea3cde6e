"""Finds what a change is compared with: stored runs, and the commit that the change started from."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from farm.analysis import expectations
from farm.model import DEPTHS, registry, selection
from farm.model.config import Config
from farm.model.errors import UsageError
from farm.model.query import parse, parse_case_query
from farm.model.run import Run
from farm.model.selection import Part
from farm.run.options import RunOptions
from farm.run.request import RunRequest, local_path, project_root
from farm.store import runs, schema
from farm.store.database import Database
from farm.system import git

from . import base_settings

_RUNS_SEARCHED, _RUNS_COMPARED, _RUNS_COMBINED = 5000, 10, 100
_DEEPEN = "Fetch more history: `git fetch --unshallow`, or `fetch-depth: 0` for actions/checkout."


@dataclass(frozen=True)
class Baseline:
    run: Run | None = None
    #: The merge base of the change. None if it is unknown, or if the run had uncommitted changes.
    commit: str | None = None
    warnings: tuple[str, ...] = ()
    #: Why the base cannot be used. The check still runs, so that its results are stored.
    problem: str = ""
    #: More stored runs, each with cases that those before it lack.
    others: tuple[Run, ...] = ()

    @property
    def runs(self) -> list[Run]:
        return [self.run, *self.others] if self.run else []


def find(database: Database, reference: str, options: RunOptions, settings: Config) -> Baseline:
    try:
        return _with_removals_checked(_find(database, reference, options, settings), options, settings)
    except UsageError as error:
        return Baseline(problem=str(error))


def _with_removals_checked(base: Baseline, options: RunOptions, settings: Config) -> Baseline:
    """Reports each suite or backend that the change removes, so that it cannot leave the check unnoticed."""
    removals = [entry.query.terms for entry in expectations.load(settings, options.expectations) if entry.removal]
    lost: dict[str, Run] = {}
    for run in base.runs:
        for key, name, was_at_the_fork in _removed_since(run, base.commit, options, settings):
            accepted = (all(x.key == key and x.names(name) != x.negated for x in terms) for terms in removals)
            if was_at_the_fork and not any(accepted):
                lost.setdefault(f"the {key} {name}", run)
            elif run is base.run:
                message = f"run {run.id} has the {key} {name}, which this checkout lacks"
                base = replace(base, warnings=(*base.warnings, message))
    if not lost:
        return base
    message = f"run {next(iter(lost.values())).id} has {' and '.join(lost)}, which this checkout lacks"
    advice = 'name the suites and backends to check, or add an expectation with status = "removed"'
    return replace(base, problem=f"{message}. If that is meant, {advice}.")


def _removed_since(
    run: Run, commit: str | None, options: RunOptions, settings: Config
) -> Iterator[tuple[str, str, bool]]:
    """Yields the key and name of each suite or backend of the run that this checkout lacks.

    The third value is whether the base's commit may still have had it.
    """
    for name, path in () if options.suites else _suites(run).items():
        if _is_gone(path):
            yield "suite", name, not commit or git.content(commit, Path(path)) is not None
    for name in () if options.query or options.backends else run.selection.backends:
        if name not in settings.backends():
            then = base_settings.read(commit, settings, ()) if commit else None
            yield "backend", name, then is None or name in then[0].backends()


def _suites(run: Run) -> dict[str, str]:
    """The run's suites by name, with their paths in this checkout."""
    return {name: local_path(path, run) for name, path in run.selection.suite_paths.items()}


def _is_gone(suite: str) -> bool:
    return Path(suite).is_absolute() and not Path(suite).exists()


def _find(database: Database, reference: str, options: RunOptions, settings: Config) -> Baseline:
    if reference.endswith((".gz", ".jsonl")) or Path(reference).is_file():
        from farm.run.importer import import_export

        return _of_run(import_export(database, Path(reference))[0])
    usable = runs.where(database, schema.runs.c.finished.is_not(None) & ~schema.runs.c.pruned, _RUNS_SEARCHED)
    # Checks come last: an earlier check of this same change would excuse all that it broke.
    usable.sort(key=lambda run: (bool(run.selection.check), run.state != "complete"))
    plain = [run for run in usable if not (run.selection.check or run.selection.imported)]
    if reference.lower() == "latest":
        if not plain:
            raise UsageError(f"{database} has no finished run but checks. Make a base with `farm run`.")
        return _of_run(plain[0])
    if reference.isdigit() and len(reference) < git.SHORTEST_HASH:
        return _of_run(runs.find(database, reference))
    if named := [run for run in usable if run.name == reference]:
        return _of_run(named[0])
    if commit := git.commit_of(reference) or git.commit_of(f"origin/{reference}"):
        return _of_commit(reference, commit, plain, options, settings)
    if on_branch := [run for run in plain if run.branch == reference]:
        return _of_run(on_branch[0])
    try:
        return _of_run(runs.find(database, reference))
    except UsageError:
        in_git = "this folder is not in a git repository" if git.repository_root() is None else "git has no such ref"
        advice = f"This clone is shallow. {_DEEPEN}" if git.is_shallow() else "`farm runs` lists the runs."
        raise UsageError(f"the base {reference[:80]!r} is no stored run or file, and {in_git}. {advice}") from None


def _of_run(run: Run) -> Baseline:
    run.require_whole(f"the base, run {run.id},")
    if not run.commit or run.dirty:
        return Baseline(run, None, (f"run {run.id} had uncommitted changes, which may be these",) if run.dirty else ())
    fork = git.merge_base(run.commit)
    if git.changed_files(project_root(), run.commit) == []:
        return Baseline(run, fork, (f"run {run.id} is of this very code, so it excuses whatever this breaks",))
    if fork and fork != run.commit:
        return Baseline(run, fork, (f"run {run.id} is of commit {run.commit[:10]}, which this change is not based on",))
    return Baseline(run, fork)


def _of_commit(reference: str, commit: str, candidates: list[Run], options: RunOptions, settings: Config) -> Baseline:
    if not (fork := git.merge_base(commit)):
        shallow = f"this clone is too shallow to show where HEAD left {reference}. {_DEEPEN}"
        raise UsageError(shallow if git.is_shallow() else f"HEAD and {reference} have no history in common.")
    distance: dict[str | None, int] = {each: n for n, each in enumerate(git.ancestors(fork))}
    clean = [run for run in candidates if run.commit in distance and not run.dirty and run.state == "complete"]
    clean.sort(key=lambda run: distance[run.commit])

    def fitting(fits: Callable[[Run, RunRequest], bool], depth: str | None) -> Iterator[tuple[Run, RunRequest]]:
        for run in clean:
            # All of the run's suites may be missing from this checkout.
            with contextlib.suppress(UsageError):
                request = inherit_options(replace(options, depth=depth), [run], settings).request(settings)
                if fits(run, request):
                    yield run, request

    def nearest(fits: Callable[[Run, RunRequest], bool], depth: str | None) -> Run | None:
        """Of the nearest runs that fit, prefers one that covers more cases, because the check runs the same."""
        best = None
        for run, request in islice(fitting(fits, depth), _RUNS_COMPARED):
            if best is None or (covers(run, best[1]) and not covers(best[0], request)):
                best = run, request
        return best[0] if best else None

    def with_others(run: Run, *warnings: str) -> Baseline:
        others = _complements(run, clean[:_RUNS_COMBINED], options, settings)
        return Baseline(run, fork, () if others else warnings, others=others)

    # A quick base makes the check quick too, so it is used only if there is no deeper one.
    if run := nearest(covers, options.depth or "standard") or nearest(covers, options.depth):
        return with_others(run)
    lacking = f"no complete run at {fork[:10]} or before it"
    if run := nearest(_overlaps, None):
        return with_others(run, f"{lacking} has the whole selection, so run {run.id} stands for what it has")
    if clean and not (options.suites or options.query) and all(map(_is_gone, _suites(clean[0]).values())):
        # Without a base run, the check would fall back to the default suite.
        return Baseline(clean[0], fork)
    shallow = f", as far as this shallow clone shows. {_DEEPEN.rstrip('.')}" if git.is_shallow() else ""
    return Baseline(
        None, fork, (f"{lacking} has these cases, so only the base's own checkout can say what passed{shallow}",)
    )


def _complements(first: Run, candidates: Sequence[Run], options: RunOptions, settings: Config) -> tuple[Run, ...]:
    """The nearest runs that each add selected cases to `first`. A base may have been run in several parts."""
    here = str(project_root())
    asked = [suite.path or suite.name for suite in registry.find_suites(list(options.suites))]
    narrowed = options.suites or options.query or options.backends
    backends = {backend.spec.name for backend in settings.select(options.backends)} if narrowed else None
    queries = [parse_case_query(" ".join(options.query))] if options.query else []
    chosen = [first]

    def is_new(run: Run, suite: str, backend: str) -> bool:
        if options.suites and not any(selection.same_suite(suite, run.selection.root, x, here) for x in asked):
            return False
        having = [x for x in chosen if _name_in(x, suite, run.selection.root) and backend in x.part.backends]
        wanted = [*queries, parse(run.selection.query)]
        held = any(selection.implies(query, parse(x.selection.query)) for x in having for query in wanted)
        return (backends is None or backend in backends) and not held

    for run in candidates:
        if any(is_new(run, x, y) for x in run.selection.suites for y in run.part.backends):
            chosen.append(run)
    return tuple(chosen[1:])


def _name_in(run: Run, suite: str, root: str | None) -> str | None:
    """The run's name for a suite of the project at `root`, or None if the run lacks that suite."""
    stored = run.selection.suite_paths.items()
    return next((name for name, x in stored if selection.same_suite(x, run.selection.root, suite, root)), None)


def inherit_options(options: RunOptions, stored: Sequence[Run], settings: Config) -> RunOptions:
    """Fills in options from the base's runs. By default a check runs the same cases, at most at standard depth."""
    if not stored:
        return options
    deepest = max((run.selection.depth for run in stored), key=DEPTHS.index)
    depth = options.depth or min(deepest, "standard", key=DEPTHS.index)
    paths = list(dict.fromkeys(path for run in stored for path in _suites(run).values()))
    suites = _named_as_in(stored, options.suites or [path for path in paths if not _is_gone(path)] or paths)
    inherited = replace(options.like(stored[0]), depth=depth, suites=suites)
    if options.suites or options.query:
        return replace(inherited, query=options.query)
    asked = tuple(backend.spec.name for backend in settings.select(options.backends)) if options.backends else ()
    parts = [run.part for run in stored]
    known = [name for name in dict.fromkeys(x for part in parts for x in part.backends) if name in settings.backends()]
    inherited = replace(inherited, backends=options.backends or known)
    if len(stored) == 1:
        return inherited
    names = {suite.path or suite.name: suite.name for suite in registry.find_suites(suites)}
    parts = [
        Part(tuple(names[x] for x in _suites(run).values() if x in names), asked or part.backends, part.query)
        for run, part in zip(stored, parts, strict=True)
    ]
    used = [name for name in inherited.backends if asked or any(x.suites and name in x.backends for x in parts)]
    shared = len({part.query.text for part in parts}) == 1
    return replace(inherited, backends=used, query=inherited.query if shared else (), parts=tuple(parts))


def _named_as_in(stored: Sequence[Run], suites: Sequence[str]) -> list[str]:
    """Case ids begin with their suite's name, so each suite takes the name that it has in the base."""
    here = str(project_root())
    typed = dict(zip(suites, suites, strict=True))
    taken = {registry.split_suite(suite)[0] for suite in suites}
    for run in stored:
        for suite in [x for x in typed if typed[x] == x and not registry.split_suite(x)[0] and not _is_gone(x)]:
            path = registry.find_suites([suite])[0].path
            name = path and _name_in(run, path, here)
            if name and name not in taken and name == registry.suite_label(name):
                typed[suite] = f"{name}={path}"
                taken.add(name)
    return list(typed.values())


def _has_suites(run: Run, request: RunRequest) -> list[bool]:
    here = str(project_root())
    return [_name_in(run, suite.path or suite.name, here) is not None for suite in request.suites]


def _overlaps(run: Run, request: RunRequest) -> bool:
    backends = run.part.backends
    return any(_has_suites(run, request)) and any(x.spec.name in backends for x in request.backends)


def covers(run: Run, request: RunRequest) -> bool:
    part = run.part
    # A default backend that the run looked for and did not find is not required.
    needed = [x.spec.name for x in request.backends if x.required or x.spec.name not in run.selection.backends]
    has_all = all(_has_suites(run, request)) and set(needed) <= set(part.backends)
    deep_enough = run.selection.is_as_deep_as(request.depth)
    return has_all and deep_enough and selection.implies(request.query, part.query) and not run.left_out
