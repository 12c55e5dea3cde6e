"""What was built or listed with one torch, compiler or set of kernels is never used with another."""

import contextlib
import os
from pathlib import Path

import pytest
import torch

from farm.authoring import BackendOptions
from farm.model import config
from farm.workers.backends.inductor import create
from farm.workers.compilers import kernel_cache
from farm.workers.process.builds import Builder
from farm.workers.reference_build import torch_edits
from tests.repository import Repository
from tests.supervised import listed, results, supervisor

REPLACES = """
import contextlib, torch

def wrong(x):
    if x.dtype == torch.float64:
        return torch.sin(x) / torch.cos(x)
    if not x.is_contiguous():
        raise RuntimeError("no strides")
    return torch.sinh(x)

@contextlib.contextmanager
def enabled():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("tan", wrong, "CPU")
        yield
"""
FOR_GOOD = "kept = enabled()\nkept.__enter__()"


@pytest.fixture
def other_torch(tmp_path, monkeypatch):
    """A folder that stands for a torch that was built in place."""
    (folder := tmp_path / "torch/include").mkdir(parents=True)
    monkeypatch.setattr(torch, "__file__", str(folder.parent / "__init__.py"))
    return folder.parent


def rewrite(path, text):
    path.write_text(text)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + hash(text) % 10**9))


@contextlib.contextmanager
def executor_folder(compiler=None):
    held, folder = kernel_cache._held_folder.__wrapped__(Path(torch.__file__).parents[1] / "cache", compiler)
    with held:
        yield folder


def test_compilers_build_in_one_folder_inside_inductors_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for hook in ("eager", "aot_eager"):
        create(BackendOptions(hook=hook))
        assert Path(torch._inductor.codecache.cache_dir()).parent == tmp_path / "farm-kernels"


def test_built_kernels_are_shared_until_a_header_or_the_compiler_changes(other_torch, tmp_path):
    header, compiler, version = other_torch / "include/vec.h", tmp_path / "c++", tmp_path / "version"
    compiler.touch(0o755)
    for path, text in ((header, "a < b"), (compiler, f"#!/bin/sh\ncat {version}"), (version, "12")):
        rewrite(path, text)
    folders = []
    for path, text in ((version, "12"), (header, "a > b"), (version, "13"), (compiler, f"#!/bin/sh\ncat  {version}")):
        with executor_folder(str(compiler)) as before:
            rewrite(path, text)
        with executor_folder(str(compiler)) as after:
            folders.append(before == after)
    assert folders == [True, False, False, False]


def test_a_full_folder_of_kernels_is_emptied_unless_it_is_in_use(other_torch, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_MOST_BYTES", 3)
    with executor_folder() as folder:
        (folder / "kernel.so").write_text("four")
        with executor_folder():
            assert (folder / "kernel.so").exists()
    with executor_folder():
        assert list(folder.iterdir()) == []


def test_an_edit_of_torch_that_keeps_its_version_and_size_is_seen(other_torch):
    digests = set()
    (other_torch / ".#functional.py").symlink_to("an editor's lock")
    for text in ("a < b", "a > b"):
        rewrite(other_torch / "libtorch_cpu.so", text)
        digests.add(torch_edits.__wrapped__())
    assert len(digests) == 2


def test_a_setup_runs_again_for_another_torch(tmp_path, monkeypatch):
    project, log = Repository(tmp_path / "project"), tmp_path / "log"
    project.commit({"farm.toml": f'[backends.cpu]\nsetup = "echo $PYTHONPATH >> {log}"'})
    (backend,) = config.load(project.folder / "farm.toml").select(["cpu"])
    for name in ("stable", "nightly"):
        (tmp_path / name / "torch").mkdir(parents=True)
        (tmp_path / name / "torch/__init__.py").touch()
    for name, version in (("stable", "2.13"), ("stable", None), ("nightly", "2.15"), ("nightly", "2.15.1")):
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / name))
        if version:
            (tmp_path / name / "torch/version.py").write_text(version)
        with contextlib.closing(Builder(backend.spec)) as builder:
            builder.build()
    assert [Path(x).name for x in log.read_text().split()] == ["stable", "nightly", "nightly"]


@pytest.mark.slow
def test_a_cpu_kernel_that_is_replaced_for_good_is_not_its_own_reference_and_hides_no_case(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "for_good.py").write_text(REPLACES + FOR_GOOD)
    (tmp_path / "scoped.py").write_text(REPLACES)
    (tmp_path / "farm.toml").write_text(
        '[backends.for_good]\nkind = "cpu"\nimports = ["for_good"]\n'
        '[backends.scoped]\nkind = "cpu"\ncontext = "scoped.py:enabled"'
    )
    query, statuses = "op:tan dtype:float32,float64 variant:plain,forward", {}
    for name in ("for_good", "scoped"):
        with supervisor("ops", backend=name, config_file=tmp_path / "farm.toml") as started:
            statuses[name] = {x.verdict.status for case, x in results(started, query) if case.variant == "plain"}
            layouts = {case.layout for case in listed(started, query)}
    assert statuses["for_good"] == {"unjudged", "fail"} and statuses["scoped"] == {"pass", "fail"}
    assert "stepped" in layouts
