import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def need(found, what):
    """Skips a test for want of something that CI installs, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")
    return found


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test may see the developer's database, cluster or pull request, or listings that were cached before the session."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FARM_DB", "FARM_ADDRESS", "GITHUB_ACTIONS", "RAY_AUTH_TOKEN"):
            patch.delenv(name, raising=False)
        # Compiling every kernel again would take minutes, so PoCL keeps its usual cache.
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(Path.home() / ".cache/pocl/kcache")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server on a Unix socket. Gives the folder of the socket."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(need(installed[-1] if installed else shutil.which("initdb"), "PostgreSQL")).resolve().parent
    # PostgreSQL will not run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="farm-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--username=farm", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-c listen_addresses= -c unix_socket_directories={folder} -c fsync=off"
        call("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        try:
            yield folder
        finally:
            call("pg_ctl", "stop", "--mode=immediate")
