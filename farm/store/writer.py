"""Writes one run. Every write is a batch, and writing a result twice changes nothing."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

import farm
from farm.git import Checkout
from farm.words import AXES, Case, Result, Worker

from .database import Database
from .runs import State
from .schema import aten_sets, backends, cases, results, runs, shards, tallies, texts, workers

_NAMES_PER_LOOKUP = 2000
# PostgreSQL refuses a number that its 32-bit float would round to zero.
_SMALLEST = 1e-30


@dataclass(frozen=True)
class StoredShard:
    id: int
    backend_id: int
    case_ids: Mapping[str, int]


class RunWriter:
    def __init__(
        self,
        database: Database,
        name: str | None,
        seed: int,
        selection: dict[str, Any],
        checkout: Checkout,
        started: datetime,
    ) -> None:
        self._database = database
        self._stored_texts: set[int] = set()
        self._stored_aten: set[int] = set()
        row = {"name": name, "seed": seed, "selection": selection, "started": started, **vars(checkout)}
        with database.writing() as connection:
            statement = insert(runs).values(**row, state="running", notes=[], farm_version=farm.__version__)
            self.run_id: int = connection.execute(statement.returning(runs.c.id)).scalar_one()

    def add_backend(self, name: str, kind: str) -> int:
        with self._database.writing() as connection:
            statement = insert(backends).values(run_id=self.run_id, name=name, kind=kind)
            return int(connection.execute(statement.returning(backends.c.id)).scalar_one())

    def add_worker(self, backend_id: int, worker: Worker) -> int:
        facts = {key: value for key, value in vars(worker).items() if key in workers.c}
        with self._database.writing() as connection:
            if worker.registered:
                facts["aten_id"] = key = _hash(worker.registered)
                ops = [{"id": key, "op": op} for op in worker.registered]
                connection.execute(self._database.insert_new(aten_sets), ops)
            statement = insert(workers).values(backend_id=backend_id, **facts)
            return int(connection.execute(statement.returning(workers.c.id)).scalar_one())

    def plan(self, backend_id: int, planned: Sequence[Case]) -> StoredShard:
        """Records that these cases are due on this backend."""
        with self._database.writing() as connection:
            ids = _case_ids(connection, [case.id for case in planned])
            # In order of name, so that two runs that add the same cases cannot deadlock.
            if new := sorted((case for case in planned if case.id not in ids), key=lambda case: case.id):
                keys = ("suite", "op", *AXES)
                rows = [{"name": case.id, **{key: getattr(case, key) for key in keys}} for case in new]
                connection.execute(self._database.insert_new(cases), rows)
                ids |= _case_ids(connection, [case.id for case in new])
            packed = struct.pack(f"<{len(ids)}i", *ids.values())
            statement = insert(shards).values(backend_id=backend_id, case_ids=packed).returning(shards.c.id)
            return StoredShard(connection.execute(statement).scalar_one(), backend_id, ids)

    def add_results(self, shard: StoredShard, worker_id: int | None, batch: Sequence[Result], last: bool) -> None:
        """Stores results. With the `last` of a shard, the shard leaves the plan."""
        said = {text for result in batch for text in (result.verdict.message, result.promise) if text}
        new_texts = {key: text for text in said if (key := _hash(text)) not in self._stored_texts}
        dispatched = {result.aten for result in batch if result.aten}
        new_aten = {key: ops for ops in dispatched if (key := _hash(ops)) not in self._stored_aten}
        with self._database.writing() as connection:
            for table, rows in (
                (texts, [{"id": key, "text": new_texts[key]} for key in sorted(new_texts)]),
                (aten_sets, [{"id": key, "op": op} for key in sorted(new_aten) for op in new_aten[key]]),
                (results, [_row(shard, worker_id, result) for result in batch]),
            ):
                if rows:
                    connection.execute(self._database.insert_new(table), rows)
            if last:
                connection.execute(delete(shards).where(shards.c.id == shard.id))
        self._stored_texts.update(new_texts)
        self._stored_aten.update(new_aten)

    def finish(self, state: State, notes: Sequence[str], why_missing: str) -> None:
        """Ends the run. Whatever is still in the plan and has no result becomes `missing`."""
        ours = select(backends.c.id).where(backends.c.run_id == self.run_id)
        with self._database.writing() as connection:
            message = _hash(why_missing)
            connection.execute(self._database.insert_new(texts), {"id": message, "text": why_missing})
            for shard in connection.execute(select(shards).where(shards.c.backend_id.in_(ours))).all():
                row = {"backend_id": shard.backend_id, "status": "missing", "duration": 0, "message_id": message}
                rows = [{**row, "case_id": case} for (case,) in struct.iter_unpack("<i", shard.case_ids)]
                connection.execute(self._database.insert_new(results), rows)
            connection.execute(delete(shards).where(shards.c.backend_id.in_(ours)))
            key = (results.c.backend_id, cases.c.suite, cases.c.op, cases.c.dtype, results.c.status)
            counted = (
                select(*key, func.count(), func.sum(results.c.duration))
                .join_from(results, cases, results.c.case_id == cases.c.id)
                .where(results.c.backend_id.in_(ours))
                .group_by(*key)
            )
            connection.execute(insert(tallies).from_select(list(tallies.c), counted))
            ending = {"state": state, "notes": list(notes), "finished": datetime.now(UTC)}
            connection.execute(update(runs).where(runs.c.id == self.run_id).values(ending))


def _chunks(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _NAMES_PER_LOOKUP] for start in range(0, len(names), _NAMES_PER_LOOKUP))


def _case_ids(connection: Connection, names: Sequence[str]) -> dict[str, int]:
    lookups = (select(cases.c.name, cases.c.id).where(cases.c.name.in_(chunk)) for chunk in _chunks(names))
    return {name: number for lookup in lookups for name, number in connection.execute(lookup)}


@lru_cache(maxsize=4096)
def _hash(content: str | Iterable[str]) -> int:
    data = (content if isinstance(content, str) else " ".join(content)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "big", signed=True)


def _storable(number: float | None) -> float | None:
    return number and max(number, _SMALLEST)


def _row(shard: StoredShard, worker_id: int | None, result: Result) -> dict[str, Any]:
    verdict = result.verdict
    return {
        "backend_id": shard.backend_id,
        "case_id": shard.case_ids[result.case],
        "worker_id": worker_id,
        "digest": result.digest,
        "message_id": _hash(verdict.message) if verdict.message else None,
        "promise_id": _hash(result.promise) if result.promise else None,
        "aten_id": _hash(result.aten) if result.aten else None,
        "error": _storable(verdict.error),
        "ulp": _storable(verdict.ulp),
        "duration": result.duration,
        "status": verdict.status,
        "reason": verdict.reason,
        "rule": verdict.rule,
        "worst": verdict.worst and json.dumps(list(vars(verdict.worst).values()), separators=(",", ":")),
        "detail": verdict.detail and json.dumps(verdict.detail, separators=(",", ":")),
        "log": result.log or None,
    }
