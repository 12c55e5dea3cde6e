import contextlib
import uuid

import psycopg
import pytest

from farm.store.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """Where there is a new, empty database."""
    if request.param == "sqlite":
        return str(tmp_path / "results.db")
    folder, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(host=folder, user="farm", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://farm@/{name}?host={folder}"


@pytest.fixture
def database(address):
    with contextlib.closing(Database(address, create=True)) as opened:
        yield opened
