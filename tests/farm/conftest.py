import contextlib

import pytest

from farm.store.database import Database


@pytest.fixture
def database(address):
    with contextlib.closing(Database(address, create=True)) as opened:
        yield opened
