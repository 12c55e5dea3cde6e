"""`--resume` and `--into`, on this host alone."""

import contextlib
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update

from farm.store import schema
from farm.store.database import Database
from tests.command import FARM, PLANTED, TINY_SUITE, farm, records
from tests.repository import Repository
from tests.waiting import wait_until


@pytest.mark.slow
def test_a_killed_run_is_finished_and_then_gains_a_column(tmp_path):
    project, marker = Repository(tmp_path / "project"), tmp_path / "marker"
    hanging = f'[backends.cpu]\ncontext = "{PLANTED}:hangs"\nenv.MARKER = "{marker}"'
    (tmp_path / "hanging.toml").write_text(hanging)
    project.commit({"farm.toml": '[backends.mac]\nkind = "cpu"'})
    folder = project.folder
    command = [FARM, "run", TINY_SUITE, "-b", "cpu", "-q", "op:mul", "--seed", "4", "--config", "../hanging.toml"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: marker.exists() and records(folder, "results"))
        finally:
            run.kill()
    with contextlib.closing(Database(str(folder / ".farm/results.db"), create=False)) as db, db.writing() as connection:
        asked = replace(connection.scalar(select(schema.runs.c.selection)), backends=["cpu", "meta"])
        connection.execute(
            update(schema.runs).values(heartbeat=datetime.now(UTC) - timedelta(minutes=2), selection=asked)
        )
    assert "has not begun on meta" in farm(folder, "run", "--resume", "1", "-b", "cpu", exits=2).stderr
    with contextlib.closing(Database(str(folder / ".farm/results.db"), create=False)) as db, db.writing() as connection:
        connection.execute(update(schema.runs).values(selection=replace(asked, backends=["cpu"])))
    assert records(folder, "runs")[0]["state"] == "abandoned"
    kept = records(folder, "results")

    (tmp_path / "hanging.toml").write_text("")
    assert "has the seed 4, not 5" in farm(folder, "run", "--resume", "1", "--seed", "5", exits=2).stderr
    farm(folder, "run", "--resume", "latest")
    finished = records(folder, "results")
    assert len(kept) < len(finished) == 12
    assert all(result in finished for result in kept), "what was stored did not run again"
    assert "complete already" in farm(folder, "run", "--resume", "1").stderr

    assert "has all of its results for cpu" in farm(folder, "run", "--into", "1", "-b", "cpu", exits=2).stderr
    farm(folder, "run", "--into", "1", "-b", "mac")
    (only,) = records(folder, "runs")
    assert (only["state"], only["backends"]) == ("complete", {"cpu": {"pass": 12}, "mac": {"pass": 12}})
    assert len({(x["case"], x["digest"]) for x in records(folder, "results")}) == 12

    project.commit({})
    assert "One run is of one commit" in farm(folder, "run", "--into", "1", "-b", "meta", exits=2).stderr
