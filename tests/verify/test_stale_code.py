"""A candidate is judged on its own code as it is now, whatever was loaded or built before."""

import importlib
import os
import subprocess
import sys

import pytest
import torch
import torch.utils.cpp_extension

import farm
from farm.system.user_code import load_file
from tests.conftest import need

X = torch.rand(4)
CANDIDATE = """
import torch
{top}

class ModelNew(torch.nn.Module):
    def forward(self, x):
        {inside}
        return x * factor()
"""
IMPORT = "from stale_wrapper import factor"
# It does without torch's headers, which take half a minute to compile.
BUILDS = """
import ctypes, torch.utils.cpp_extension as extensions
built = extensions.load_inline(
    "kernel", 'extern "C" int factor() {{ return {}; }}', is_python_module=False, no_implicit_headers=True
)
factor = ctypes.CDLL(built).factor
"""
VERIFIES = """
import sys, torch, farm
with farm.Task(lambda x: x * 2, (torch.rand(4),)) as task:
    for _ in range(2):
        print(task.verify(sys.argv[1], depth="quick").ok, flush=True)
input()
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in [name for name in sys.modules if name.startswith("stale_")]:
        del sys.modules[name]


def written(folder, factor, top=IMPORT, inside=""):
    folder.mkdir(exist_ok=True)
    (folder / "stale_kernel.py").write_text(f"def factor(): return {factor}")
    if not (folder / "stale_wrapper.py").exists():
        (folder / "stale_wrapper.py").write_text("from stale_kernel import factor")
    (folder / "stale_model.py").write_text(CANDIDATE.format(top=top, inside=inside))
    return folder / "stale_model.py"


@pytest.mark.parametrize("folders", ["aba", "aaa"])
@pytest.mark.parametrize("place", [{}, {"top": "", "inside": IMPORT}])
def test_a_file_gets_the_helpers_that_are_beside_it_now(tmp_path, folders, place):
    with farm.Task(lambda x: x * 2, (X,)) as task:
        files = (written(tmp_path / folder, factor, **place) for folder, factor in zip(folders, "232", strict=True))
        assert [task.verify(file, depth="quick").ok for file in files] == [True, False, True]


def test_suites_in_two_folders_get_their_own_helpers_and_stay_imported(tmp_path):
    files = [written(tmp_path / folder, factor) for folder, factor in (("a", 2), ("b", 3))]
    modules = list(map(load_file, files))
    assert [module.factor() for module in modules] == [2, 3]
    assert list(map(load_file, files)) == modules == [sys.modules[module.__name__] for module in modules]


def test_a_folder_hides_no_library_but_goes_before_the_callers_own(tmp_path):
    sys.path.insert(0, str(tmp_path))
    load_file(written(tmp_path, 2), again=True)
    file = written(tmp_path / "b", 3, top=f"{IMPORT}\nimport colorsys")
    (tmp_path / "b/colorsys.py").write_text("raise ImportError")
    sys.modules.pop("colorsys", None)
    assert load_file(file, again=True).factor() == 3


def test_rewriting_a_candidate_leaves_its_neighbours_helpers_alone(tmp_path):
    first, second = written(tmp_path, 2), tmp_path / "stale_other.py"
    factor = load_file(first, again=True).factor
    for file in (first, second):
        file.write_text(IMPORT)
    assert load_file(second, again=True).factor is factor


@pytest.mark.slow
def test_an_executor_sees_a_function_that_was_reloaded(tmp_path):
    sys.path.append(str(tmp_path))
    (file := tmp_path / "stale_function.py").write_text("def double(x): return x * 2")
    module = importlib.import_module(file.stem)
    with farm.Task(lambda x: x * 2, (X,), isolate=True) as task:
        assert task.verify(module.double, depth="quick").ok
        pool = task._session._host._pool
        (tmp_path / "stale_new.py").write_text(file.read_text())
        importlib.invalidate_caches()
        assert task.verify(importlib.import_module("stale_new").double, depth="quick").ok
        assert task._session._host._pool is pool, "a new module is no reason to start again"
        file.write_text("def double(x): return x * 2.5")
        assert not task.verify(importlib.reload(module).double, depth="quick").ok


@pytest.mark.slow
def test_extensions_of_one_name_never_get_each_others_binary(tmp_path):
    need(torch.utils.cpp_extension.is_ninja_available(), "ninja")
    environment = os.environ | {"TORCH_EXTENSIONS_DIR": str(tmp_path / "built")}

    def verdicts(*factors):
        files = [written(tmp_path / str(n), 0, top=BUILDS.format(factor)) for n, factor in enumerate(factors)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
        started = [subprocess.Popen([sys.executable, "-c", VERIFIES, file], **pipes) for file in files]
        said = [[each.stdout.readline().strip() for _ in range(2)] for each in started]
        for each in started:
            each.communicate("\n")
        return said

    assert verdicts("2", "3") == [["True", "True"], ["False", "False"]]
    assert len(list(tmp_path.glob("built/*/kernel/kernel.so"))) == 2
    for binary in tmp_path.glob("built/*/kernel"):
        (binary / "lock").touch()
    assert verdicts("2") == [["True", "True"]]
    assert verdicts("does not compile") == [["False", "False"]]
