"""Compares the ATen ops that a run's devices register with those that its cases reached or needed."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from farm.model import CALL_VARIANT, JUDGED
from farm.model.case import model_of_call
from farm.model.query import Query
from farm.model.run import Run

from .database import Database
from .results import compared_backends
from .schema import aten_sets, cases, results, texts, workers

# torch and the kernel library both name a missing op in this way.
_ATEN_OP = re.compile(r"aten::(\w+)")
# A device that leaves an op to the CPU lacks it too.
_FELL_BACK = re.compile(r"f[ae]ll ?back")
# A call that is too large for an executor says nothing about the backend.
_OVER_MEMORY = "`memory` allows"


@dataclass(frozen=True)
class ModelOp:
    """An ATen op of a model, and the calls of it that a backend cannot run."""

    op: str
    calls: int
    blocked: int
    #: The message of one of those.
    why: str


@dataclass(frozen=True)
class ModelCoverage:
    #: Such as `models/encoder`.
    model: str
    ops: int
    lacking: list[ModelOp]


@dataclass(frozen=True)
class AtenCoverage:
    backend: str
    registered: int
    unreached: list[str]
    #: The ops that the backend lacks, each with the number of cases that it blocks. The most come first.
    missing: dict[str, int]
    models: list[ModelCoverage]


def aten_coverage(database: Database, run: Run, query: Query) -> list[AtenCoverage]:
    """A case reaches an op only if it was judged."""
    found = []
    with database.reading() as connection:
        for name, column in compared_backends(run, query).items():
            listed = select(workers.c.aten_id).where(workers.c.backend_id == column)
            judged = select(results.c.aten_id).where(results.c.backend_id == column, results.c.status.in_(JUDGED))
            registered, reached = (
                set(connection.scalars(select(aten_sets.c.op).where(aten_sets.c.id.in_(sets.distinct())).distinct()))
                for sets in (listed, judged)
            )
            missing, models = _missing_ops(connection, column), _models(connection, column)
            # A model's call is one op, so its message need not name that.
            for each in (x for model in models for x in model.lacking if not _ATEN_OP.search(x.why)):
                missing[each.op] += each.blocked if each.blocked == each.calls else 0
            ranked = dict(sorted((+missing).items(), key=lambda pair: (-pair[1], pair[0])))
            found.append(AtenCoverage(name, len(registered), sorted(registered - reached), ranked, models))
    return found


def _missing_ops(connection: Connection, backend_id: int) -> Counter[str]:
    unsupported = select(results.c.message_id, func.count().label("cases"))
    unsupported = unsupported.where(results.c.backend_id == backend_id, results.c.status == "unsupported")
    counts = unsupported.group_by(results.c.message_id).subquery()
    blocked: Counter[str] = Counter()
    for message, count in connection.execute(
        select(texts.c.text, counts.c.cases).join(counts, counts.c.message_id == texts.c.id)
    ):
        if named := _ATEN_OP.search(message):
            blocked[named[1]] += count
    return blocked


def _models(connection: Connection, backend_id: int) -> list[ModelCoverage]:
    """Only the calls with a model's own values count, because a backend may refuse a NaN and have the op."""
    source = results.join(cases, cases.c.id == results.c.case_id).outerjoin(texts, texts.c.id == results.c.message_id)
    calls = select(cases.c.name, cases.c.suite, cases.c.op, results.c.status, texts.c.text).select_from(source)
    calls = calls.where(results.c.backend_id == backend_id, results.c.status != "missing")
    calls = calls.where(cases.c.variant == CALL_VARIANT, cases.c["values"] == "real")
    # For each call of each op of each model: why it is blocked, or None.
    found: defaultdict[str, defaultdict[str, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for name, suite, op, status, message in connection.execute(calls.order_by(cases.c.name)):
        why = message or ""
        is_blocked = (
            _OVER_MEMORY not in why if status == "unsupported" else status == "bypassed" and _FELL_BACK.search(why)
        )
        found[f"{suite}/{model_of_call(name)}"][op].append(why if is_blocked else None)
    coverage = []
    for model, ops in sorted(found.items()):
        blocked = {op: [why for why in whys if why is not None] for op, whys in sorted(ops.items())}
        lacking = [ModelOp(op, len(ops[op]), len(whys), whys[0]) for op, whys in blocked.items() if whys]
        coverage.append(ModelCoverage(model, len(ops), lacking))
    return coverage
