import compileall
import gc
import os
import uuid
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from farm.cli import reduce_gc
from tests import warm
from tests.command import ROOT
from tests.postgres import Postgres

# Each core has a test process of its own, so the threads of torch and NumPy would only wait for each other.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
reduce_gc()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Importing OpInfo would load torch's own profile, which draws ten unseeded examples.
type.__setattr__(settings, "load_profile", staticmethod(lambda name, load=settings.load_profile: load("seeded")))


def pytest_sessionstart():
    # Hundreds of processes import the farm, and none of them may write bytecode.
    for package in ("farm", "workers", "suites"):
        compileall.compile_dir(ROOT / package, quiet=2)


def pytest_collection_finish():
    # Otherwise each full collection walks through all of torch.
    gc.freeze()


def need(found, what):
    """Skips a test for want of something that CI installs, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")
    return found


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test may see the developer's database, cluster or pull request, or listings that were cached earlier."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FARM_DB", "FARM_ADDRESS", "GITHUB_ACTIONS", "RAY_AUTH_TOKEN"):
            patch.delenv(name, raising=False)
        # Compiling every kernel again would take minutes, so PoCL keeps its usual cache.
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(Path.home() / ".cache/pocl/kcache")))
        # Some tests give a host a home of its own. It still needs the driver that `farm setup` installed.
        patch.setenv("XDG_DATA_HOME", os.environ.get("XDG_DATA_HOME") or str(Path.home() / ".local/share"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # Tests rewrite a file within a second, which its bytecode would not notice.
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        # These plugins came with the test tools, and would add half a second to the start of many a process.
        plugins = ("anyio", "huggingface_hub", "hydra_pytest", "hypothesispytest", "kgb", "platformdirs")
        patch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in plugins))
        patch.setenv("HYPOTHESIS_NO_PLUGINS", "1")
        with warm.parents():
            yield


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server on a Unix socket. Gives the folder of the socket."""
    need(Postgres.programs(), "PostgreSQL")
    with Postgres() as server:
        yield server.folder


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """Where there is a new, empty database."""
    if request.param == "sqlite":
        return str(tmp_path / "results.db")
    folder, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(host=folder, user="farm", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql://farm@/{name}?host={folder}"
