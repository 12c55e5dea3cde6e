"""Runs cases in real executors, with no Ray or database."""

import contextlib

from farm import config, plugins
from farm.protocol import Assignment
from farm.query import parse
from farm.run.listings import Lister


@contextlib.contextmanager
def supervisor(*suites, backend="cpu", config_file=None, seed=0, timeout=60.0):
    (chosen,) = config.load(config_file).select([backend])
    specs = plugins.find_suites([str(suite) for suite in suites])
    started = plugins.start_supervisor(Assignment(chosen.spec, specs, plugins.part("kernel-library"), 0, seed, timeout))
    with contextlib.closing(started):
        yield started


def listed(started, query="", depth="standard"):
    survey = started.survey()
    assert not survey.bad_input, survey.bad_input
    assert not survey.worker.problem, survey.worker.problem
    return list(Lister(parse(query), depth).all_cases(started, survey.catalogues))


def results(started, query="", depth="standard"):
    """A (case, result) pair for each selected case."""
    cases = listed(started, query, depth)
    return list(zip(cases, [result for batch in started.run(cases) for result in batch], strict=True))
