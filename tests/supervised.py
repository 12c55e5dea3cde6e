"""Runs cases in real executors, with no Ray or database."""

import contextlib
from dataclasses import replace

from farm.model import config, registry
from farm.model.protocol import WorkerSpec
from farm.model.query import parse
from farm.run.listings import Lister
from tests import warm


@contextlib.contextmanager
def supervisor(*suites, backend="cpu", config_file=None, seed=0, timeout=60.0, **changes):
    (chosen,) = config.load(config_file).select([backend])
    specs = registry.find_suites([str(suite) for suite in suites])
    spec = WorkerSpec(replace(chosen.spec, **changes), specs, 0, seed, timeout)
    with contextlib.ExitStack() as stack:
        if spec.backend.forkable and not (spec.backend.setup or spec.backend.wheels or spec.backend.python):
            with warm.fork_servers():
                spec = stack.enter_context(registry.prestart(spec))
        yield stack.enter_context(contextlib.closing(registry.start_supervisor(spec)))


def listed(started, query="", depth="standard"):
    info = started.describe()
    assert not info.bad_input, info.bad_input
    assert not info.worker.problem, info.worker.problem
    return list(Lister(parse(query), depth).all_cases(started, info.suite_indexes))


def results(started, query="", depth="standard"):
    """A (case, result) pair for each selected case."""
    cases = listed(started, query, depth)
    return list(zip(cases, [result for batch in started.run(cases) for result in batch], strict=True))
