"""The farm as a wheel that was built from a git URL, used far from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.command import ROOT, SOFTMAX_SUITE, farm, records


@pytest.mark.slow
def test_a_wheel_from_a_git_url_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in ("farm", "workers", "suites"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, source)
    for command in ("init", "add .", "-c user.name=t -c user.email=t@localhost commit -m all"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, f"git+{source.as_uri()}"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")

    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    subprocess.run(
        [*pip, "--python", tmp_path / "env/bin/python", "install", *offline, wheel], cwd=tmp_path, check=True
    )
    assert {entry.name.partition("-")[0] for entry in packages.iterdir()} == {"farm", "conformance_farm"}
    wanted = {path.relative_to(source) for path in source.glob("[fws]*/**/*.*")}
    assert [path for path in wanted if not (packages / "farm" / path).exists() and not (packages / path).exists()] == []
    # The dependencies are borrowed. That folder's own .pth files, which lead to the checkout, are not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    work = tmp_path / "work"
    for shadow in ("suites", "workers"):
        (work / shadow).mkdir(parents=True)
        (work / shadow / "__init__.py").write_text("raise SystemExit('a user folder hid the farm')")
    installed = {"program": [str(tmp_path / "env/bin/farm")]}
    query = "op:neg,softmax dtype:float32 size>0"
    farm(work, "run", "ops", SOFTMAX_SUITE, "-b", "cpu,opencl", "--depth", "quick", "-q", query, **installed)
    found = {(r["suite"], r["backend"], r["status"]) for r in records(work, "results", **installed)}
    assert found == {(suite, backend, "pass") for suite in ("ops", "softmax_suite") for backend in ("cpu", "opencl")}
