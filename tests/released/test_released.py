"""What users wrote or stored with a release keeps working.

Each folder here is named after a release, which wrote its files: never edit them. `project` is a user's repository.
Its schedule made run 1, and a check of a change that made `swish` 1% wrong made run 2. `results.db.gz` and
`postgresql.sql.gz` hold both runs, and the two JSON files hold what `answers.py` got from each with that release.
These tests use only what is public, so that no change inside the farm needs to touch them.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.command import farm, records
from tests.released.answers import answers
from tests.released.interface import interface
from tests.repository import Repository

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/interface.txt"))
OUTCOME = ("status", "reason", "digest", "known")


def unpacked(path):
    return gzip.decompress(path.read_bytes())


def assert_contains(found, released, place="the answer"):
    """Objects may have gained fields. Everything else is equal."""
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), place
        for key, value in released.items():
            assert_contains(found[key], value, f"{place}[{key!r}]")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for n, value in enumerate(released):
            assert_contains(found[n], value, f"{place}[{n}]")
    elif isinstance(released, float):
        # The two databases print a 32-bit number with different numbers of digits.
        assert found == pytest.approx(released, rel=1e-6), place
    else:
        assert _without_database(found) == _without_database(released), place


def _without_database(value):
    """A suggested command ends with the address of the database, which is another here."""
    return value.partition(" --db ")[0] if isinstance(value, str) else value


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release, address):
    """The address of a copy of the release's database, and what the release read from it."""
    if "://" not in address:
        Path(address).write_bytes(unpacked(release / "results.db.gz"))
        return address, json.loads(unpacked(release / "sqlite.json.gz"))
    with psycopg.connect(address) as connection:
        connection.execute(unpacked(release / "postgresql.sql.gz"))
    return address, json.loads(unpacked(release / "postgresql.json.gz"))


@pytest.fixture
def project(release, tmp_path, monkeypatch):
    """The user's repository, at the very commit of the stored nightly."""
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    repository = Repository(tmp_path / "project")
    repository.commit({path.name: path.read_text() for path in (release / "project").iterdir() if path.is_file()})
    return repository


def test_the_public_interface_is_the_listed_one():
    """Add a new name, option or route to unreleased.txt. Nothing may leave a release's list."""
    lists = [HERE / "unreleased.txt", *(release / "interface.txt" for release in RELEASES)]
    assert interface() == {line for path in lists for line in path.read_text().splitlines()}


def test_a_database_opens_whole(stored, tmp_path):
    address, released = stored
    assert_contains(answers(tmp_path, address), released)


def test_an_export_is_imported_whole(release, address, tmp_path):
    released = json.loads(unpacked(release / "sqlite.json.gz"))
    farm(tmp_path, "import", release / "nightly.jsonl.gz", "--db", address)
    for what in ("results", "findings"):
        assert_contains(records(tmp_path, what, "--db", address), released[f"{what} 1"])


@pytest.mark.slow
def test_a_stored_nightly_is_still_the_base_of_a_check(stored, project):
    address, released = stored
    assert project.git("rev-parse", "HEAD") == released["runs"][-1]["commit"]
    project.git("checkout", "-b", "change")
    suite = (project.folder / "operator_suite.py").read_text()
    project.commit({"operator_suite.py": suite.replace("silu(x)", "silu(x) * 1.01")})
    farm(project.folder, "check", "--base", "main", "--json", "../check.json", "--db", address, exits=1)

    report = json.loads((project.folder.parent / "check.json").read_text())
    assert report["base"]["id"] == 1
    assert {(change["op"], change["class"]) for change in report["changes"]} == {("swish", "new"), ("abs", "expected")}
    now = {(x["case"], x["backend"]): x for x in records(project.folder, "results", "--db", address)}
    for before in released["results 2"]:
        assert_contains(now[before["case"], before["backend"]], {key: before[key] for key in OUTCOME}, before["case"])


@pytest.mark.slow
def test_the_schedule_still_runs_against_the_imported_night(release, project):
    farm(project.folder, "import", release / "nightly.jsonl.gz")
    assert "Run 2 against run 1" in farm(project.folder, "schedule", "--now").stdout
    assert [finding["id"] for finding in records(project.folder, "findings") if finding["known"]] == ["abs-c04eb9"]


def test_the_suites_still_run_under_pytest(project):
    options = ["--farm-backend", "mine", "--farm-depth", "quick", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "kernel_suite.py", "operator_suite.py", *options]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout
