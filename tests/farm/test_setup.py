"""`farm setup`, and what becomes of a run when an OpenCL driver cannot build."""

import functools
import hashlib
import http.server
import io
import json
import os
import platform
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from farm.cluster.fleet import WorkerHandle, without_broken_bundled
from farm.model import Worker
from farm.model.config import BackendConfig
from farm.model.protocol import BackendSpec, WorkerInfo
from farm.run.columns import ColumnTable
from farm.system import drivers
from tests.command import FARM, ROOT, SOFTMAX_SUITE, farm, records
from tests.conftest import need

# PoCL adds this to each build. It is an error only for the bundled PoCL, whose Clang is 14.
BREAKS_BUNDLED = "-D__global=__attribute__((aligned(__clang_major__>14)))global"
BREAKS_ALL = "-D__global=no_such_word"
QUICK = ("run", "ops", "--depth", "quick", "-q", "op:neg dtype:float32 variant:plain")

with_bundled_driver = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="pip bundles PoCL only on Linux x86_64"
)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine whose only driver is the bundled one, and that cannot build."""
    (tmp_path / "vendors").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", BREAKS_BUNDLED)
    return tmp_path


@pytest.fixture(scope="module")
def newer_pocl():
    """The library of a real PoCL 7, which .ci/run keeps aside."""
    folders = [drivers.POCL.prefix, ROOT / ".ci/tools/share/farm/drivers/pocl"]
    found = [icd.read_text().strip() for folder in folders for icd in folder.glob("etc/OpenCL/vendors/*.icd")]
    return need(found, "a second PoCL, from `farm setup --pocl`")[0]


def package(folder, name, files):
    index = {"name": name, "version": "7.1", "build": "0", "build_number": 0, "depends": [], "license": "MIT"}
    paths = [{"_path": x, "path_type": "hardlink"} for x in files]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    with tarfile.open(path := folder / f"{name}-7.1-0.tar.bz2", "w:bz2") as archive:
        for member, text in (info | files).items():
            (entry := tarfile.TarInfo(member)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return {path.name: index | {"size": 66_000_000, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}}


@pytest.fixture
def channel(tmp_path):
    """Serves a conda channel on loopback. Its `pocl-cpu` holds only the name of the given library."""
    root = tmp_path / "channel"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)

    def publish(library):
        for subdir in ("noarch", "linux-64"):
            (root / subdir).mkdir(parents=True)
        packages = package(root / "linux-64", "pocl-cpu", {"etc/OpenCL/vendors/pocl.icd": library})
        packages |= package(root / "linux-64", "ld_impl_linux-64", {"bin/unused": ""})
        for subdir, listed in (("noarch", {}), ("linux-64", packages)):
            (root / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, "packages": listed}))
        return f"http://127.0.0.1:{server.server_port}"

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield publish
        server.shutdown()


@with_bundled_driver
@pytest.mark.slow
def test_setup_mends_a_machine_whose_bundled_driver_cannot_build(bare, channel, newer_pocl):
    before = farm(bare, *QUICK).stdout
    (line,) = (line for line in before.splitlines() if "opencl" in line)
    assert all(words in line for words in ("is left out", "error: ", "Run `farm setup`"))
    assert list(records(bare, "runs")[0]["backends"]) == ["cpu"]

    said = farm(bare, "setup", "--channel", channel(newer_pocl)).stdout
    assert f"Downloading PoCL 7.1 (2 packages, 132 MB) to {bare}/data/farm/drivers/pocl." in said
    assert "nothing to install" in farm(bare, "setup", "--channel", str(bare / "no-channel")).stdout

    assert "bundled PoCL is left out, because another" in farm(bare, *QUICK).stdout
    assert {(x["backend"], x["status"]) for x in records(bare, "results")} == {("cpu", "pass"), ("opencl", "pass")}
    options = ["--farm-backend=opencl", "--farm-depth=quick", "--farm-query=size<40", "-p", "no:cacheprovider"]
    subprocess.run([sys.executable, "-m", "pytest", SOFTMAX_SUITE, *options], cwd=bare, check=True)


@with_bundled_driver
def test_a_driver_that_does_not_work_is_not_left_installed(bare, channel):
    said = farm(bare, "setup", "--pocl", "--channel", channel("/nowhere/libpocl.so"), exits=3).stderr
    assert "so it was removed again" in said and "/nowhere/libpocl.so: cannot open" in said
    assert [path.name for path in (bare / "data/farm/drivers").iterdir()] == ["lock"]


@with_bundled_driver
def test_without_a_channel_setup_says_what_is_missing_and_how_to_get_it(bare):
    said = farm(bare, "setup", "--pocl", "--channel", (bare / "no-channel").as_uri(), exits=3).stderr
    assert "cannot download PoCL" in said and "--channel" in said and "pocl-opencl-icd" in said


@with_bundled_driver
def test_a_folder_that_cannot_be_written_is_named(bare):
    (bare / "data").write_text("a file")
    assert "Set XDG_DATA_HOME" in farm(bare, "setup", exits=3).stderr


@with_bundled_driver
def test_a_named_backend_with_only_a_broken_bundled_driver_fails_with_the_compilers_error(bare):
    said = farm(bare, "doctor", "-b", "opencl", exits=3).stdout
    assert "alignment is not a power of 2" in said or "unknown target CPU" in said
    assert "Run `farm setup`" in said


@with_bundled_driver
@pytest.mark.slow
def test_a_bundled_driver_that_aborts_is_left_out_too(bare, monkeypatch):
    """With no linker on the PATH, it kills its process when it first runs a kernel."""
    monkeypatch.delenv("POCL_EXTRA_BUILD_FLAGS")
    environment = os.environ | {"PATH": str(Path(FARM).parent), "POCL_CACHE_DIR": str(bare / "kernels")}
    command = [sys.executable, "-m", "pytest", SOFTMAX_SUITE, "--farm-supervised", "--farm-query=size<9"]
    done = subprocess.run([*command, "-p", "no:cacheprovider"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "is left out" in done.stdout and "error: " in done.stdout


@with_bundled_driver
@pytest.mark.slow
def test_a_broken_driver_of_the_users_makes_a_run_incomplete(bare, newer_pocl, monkeypatch):
    (bare / "vendors/mine.icd").write_text(newer_pocl)
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", BREAKS_ALL)
    assert "no_such_word" in farm(bare, *QUICK, exits=3).stdout
    assert {(x["backend"], x["status"]) for x in records(bare, "results")} == {("cpu", "pass"), ("opencl", "missing")}


def members(required, *kinds):
    backend = BackendConfig(BackendSpec("opencl", "", forkable=True), "opencl", required)

    def member(kind):
        worker = Worker("opencl", "host", kind, "driver", problem="it cannot build" if "broken" in kind else "")
        return WorkerHandle(backend, None, WorkerInfo(worker, devices=len(kinds), bundled="bundled" in kind), "host")

    return list(map(member, kinds))


@pytest.mark.parametrize(
    ("required", "found", "used"),
    [
        (False, ["broken bundled"], []),
        (True, ["broken bundled"], ["broken bundled"]),
        (True, ["broken bundled", "gpu"], ["gpu"]),
        (False, ["broken bundled", "broken gpu"], ["broken gpu"]),
        (False, ["bundled", "broken gpu"], ["bundled", "broken gpu"]),
    ],
)
def test_only_a_broken_bundled_driver_is_left_out(required, found, used):
    kept, notes = without_broken_bundled(members(required, *found))
    assert [member.info.worker.device for member in kept] == used
    assert len(notes) == len(found) - len(used)


def test_a_host_that_joins_late_with_a_broken_bundled_driver_gets_no_column():
    working, late = members(True, "gpu", "broken bundled")
    table = ColumnTable([working.backend], 0, {})
    table.add_worker(*table.begin([working]))
    assert table.add_worker(late) is None
    assert [column.name for column in table.columns] == ["opencl"]
