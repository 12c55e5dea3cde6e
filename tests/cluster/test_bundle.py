import contextlib
import os
import shutil
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from farm.cluster import bundle
from farm.model import config, registry
from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.workers.process.builds import Builder
from tests import supervised
from tests.repository import Repository

SUITE = """
import farm
import scaling


@farm.operator(reference=lambda x: x * 2, inputs=[farm.tensor("n")], sizes=dict(n=farm.size(values=[4])))
def scaled(x):
    return x * scaling.FACTOR
"""


def build_wheel(folder, factor):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "scaling-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("scaling.py", f"FACTOR = {factor}")
        wheel.writestr("scaling-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: scaling\nVersion: 1\n")
        wheel.writestr("scaling-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("scaling-1.dist-info/RECORD", "")


@pytest.fixture
def spec(tmp_path):
    project = Repository(tmp_path / "project")
    settings = '[backends.cpu]\nwheels = "dist/*.whl"'
    project.commit({"farm.toml": settings, "suite.py": SUITE, ".gitignore": "dist\n.env\n", "build.sh": ""})
    (project.folder / "build.sh").chmod(0o755)
    (project.folder / ".env").write_text("a secret")
    build_wheel(project.folder / "dist", 2)
    (backend,) = config.load(project.folder / "farm.toml").select(["cpu"])
    suites = registry.find_suites([str(project.folder / "suite.py")])
    return WorkerSpec(backend.spec, suites)


def delivered(spec, host):
    with contextlib.closing(bundle.Packer()) as packer:
        needed = packer.needed_by(spec)
        for each in needed:
            bundle.unpack(each.archive, host / each.digest)
    places = {str(each.origin): str(host / each.digest / each.origin.name) for each in needed}
    return bundle.relocate(spec, places, "revision")


def test_what_git_ignores_stays_behind_but_for_wheels(spec, tmp_path):
    delivered(spec, tmp_path / "host")
    arrived = {path.name: os.access(path, os.X_OK) for path in (tmp_path / "host").rglob("*") if path.is_file()}
    names = [".gitignore", "farm.toml", "suite.py", "scaling-1-py3-none-any.whl"]
    assert arrived == dict.fromkeys(names, False) | {"build.sh": True}


@pytest.mark.parametrize("in_git", [True, False])
def test_a_linked_folder_travels_as_a_copy(spec, tmp_path, in_git):
    project = tmp_path / "project"
    for folder in (project / "common", tmp_path / "outside"):
        folder.mkdir()
        (folder / "test_it.py").touch()
    for link, target in (("near", "common"), ("far", "../outside"), ("common/loop", ".."), ("dangling", "nothing")):
        (project / link).symlink_to(target)
    if not in_git:
        shutil.rmtree(project / ".git")
    delivered(spec, tmp_path / "host")
    assert sorted(path.parent.name for path in (tmp_path / "host").rglob("test_it.py")) == ["common", "far", "near"]


@pytest.mark.slow
def test_a_wheel_that_is_rebuilt_under_the_same_name_is_installed_again(spec, tmp_path):
    statuses = []
    for factor in (2, 3):
        build_wheel(tmp_path / "project/dist", factor)
        with contextlib.closing(registry.start_supervisor(delivered(spec, tmp_path / "host"))) as started:
            found = supervised.results(started, "variant:sweep values:uniform", "quick")
        statuses.append({result.verdict.status for _, result in found})
    assert statuses == [{"pass"}, {"fail"}]


@pytest.mark.parametrize("ahead", [-1000, 1000])
def test_make_still_sees_what_is_out_of_date_whatever_the_senders_clock_says(spec, tmp_path, ahead):
    now = time.time() + ahead
    for name, age in (("kernel.c", 0), ("kernel.so", 0.5)):
        (tmp_path / "project" / name).touch()
        os.utime(tmp_path / "project" / name, (now - age, now - age))
    folder = Path(delivered(spec, tmp_path / "host").backend.folder)
    assert now - ahead < (folder / "kernel.so").stat().st_mtime < (folder / "kernel.c").stat().st_mtime <= time.time()


@pytest.mark.parametrize(("pattern", "version"), [("*.whl", 2), ("scaling-1-py3-none-any.whl", 1)])
def test_the_wheel_that_a_setup_builds_goes_before_an_older_one(spec, tmp_path, pattern, version):
    project = tmp_path / "project"
    build_wheel(project / "next", 3)
    setup = f"rm -rf dist; mkdir dist; cp next/*.whl dist/scaling-{version}-py3-none-any.whl"
    (project / "farm.toml").write_text(f'[backends.cpu]\nwheels = "dist/{pattern}"\nsetup = "{setup}"')
    for _ in ("with an older one", "in a fresh clone"):
        (backend,) = config.load(project / "farm.toml").select(["cpu"])
        with contextlib.closing(Builder(delivered(replace(spec, backend=backend.spec), tmp_path / _).backend)) as x:
            assert Path(x.build().env["PYTHONPATH"].split(":")[0], "scaling.py").read_text() == "FACTOR = 3"
        shutil.rmtree(project / "dist", ignore_errors=True)


def test_too_many_files_are_refused(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_FILES", 2)
    with pytest.raises(UsageError, match="too large to travel"):
        delivered(spec, tmp_path / "host")
