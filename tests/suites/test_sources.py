"""What `sources()` says an operator is made from. A file that it misses is a regression that a check misses."""

import sys
from pathlib import Path

import pytest

from farm.model import registry
from farm.model.protocol import BackendSpec, WorkerSpec
from farm.workers.runner import Runner
from farm.workers.worker_info import suite_indexes

KERNEL = """
@farm.kernel(reference=lambda x: x, inputs=[farm.tensor("n")], {settings})
def {name}(device, x): ...
"""


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)

    def of(files, suites=("suite",), **backend):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        runner = Runner(WorkerSpec(BackendSpec("cpu", "", True, **backend), registry.find_suites(list(suites))))
        found = {op: paths for index in suite_indexes(runner, "") for op, paths in index.sources.items()}
        return {op: {str(Path(x).relative_to(tmp_path)) for x in paths} for op, paths in found.items()}

    yield of
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(getattr(sys.modules[name], "__spec__", "")):
            del sys.modules[name]


def suite(head="", **kernels):
    return f"import farm\n{head}\n" + "".join(KERNEL.format(name=k, settings=v) for k, v in kernels.items())


A, B = 'sources={"opencl": "a.cl"}', 'sources={"opencl": "b.cl"}'
BOTH = {"suite/a.cl": "", "suite/b.cl": ""}


def test_each_kernel_has_its_own_sources_and_headers(sources):
    a = 'sources={"opencl": "a.cl", "cuda": "a.cu", "metal": "none.metal"}, include="inc", options={"cuda": "-I far"}'
    found = sources(
        {
            "suite/k.py": suite(a=a, b=B),
            "suite/a.cl": '#include "one.h"\n// #include GONE\n',
            "suite/a.cu": "#include <cuda_fp16.h>\r\n#  inc\\\r\nlude <far.h>\r\n",
            "suite/inc/one.h": '#include "deep/two.h"'.encode("utf-16"),
            "suite/inc/deep/two.h": '#include "../one.h"\n#include "three.h"',
            "suite/inc/deep/three.h": "",
            "far/far.h": "",
            "suite/b.cl": "",
        }
    )
    own = "k.py a.cl a.cu none.metal inc/one.h inc/deep/two.h inc/deep/three.h".split()
    assert found == {"a": {"far/far.h", *(f"suite/{x}" for x in own)}, "b": {"suite/k.py", "suite/b.cl"}}


@pytest.mark.parametrize(
    ("text", "options"), [("#include HEADER", ""), ('#include "absent.h"', ""), ("", "-include b.cl")]
)
def test_an_include_that_reading_cannot_resolve_leaves_the_kernel_out(sources, text, options):
    found = sources({**BOTH, "suite/k.py": suite(a=f"{A}, options={options!r}", b=B), "suite/a.cl": text})
    assert set(found) == {"b"}


def test_a_linked_header_counts_as_what_it_points_to(sources, tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/link.h").symlink_to(tmp_path / "real/real.h")
    files = {"suite/a.cl": '#include "link.h"', "real/real.h": '#include "next.h"', "suite/next.h": ""}
    assert sources({"suite/k.py": suite(a=A), **files})["a"] >= {"real/real.h", "suite/next.h"}


def test_imports_are_followed_even_inside_functions(sources):
    found = sources(
        {
            **BOTH,
            "suite/ka.py": suite("import numpy\nfrom shapes import inner", a=A),
            "suite/kb.py": suite(b=B),
            "suite/shapes/__init__.py": "",
            "suite/shapes/inner.py": "from . import sibling\ndef f():\n    import lazy",
            "suite/shapes/sibling.py": "",
            "suite/shapes/unused.py": "",
            "suite/lazy.py": "",
        }
    )
    own = "ka.py a.cl shapes/__init__.py shapes/inner.py shapes/sibling.py lazy.py".split()
    assert found == {"a": {f"suite/{x}" for x in own}, "b": {"suite/kb.py", "suite/b.cl"}}


@pytest.mark.parametrize(
    "head", ["import importlib", "def f(): return open('b.cl')", "def f(p): return p.read_text()", "f = __import__"]
)
def test_python_that_reaches_files_by_itself_is_left_out(sources, head):
    assert set(sources({**BOTH, "suite/ka.py": suite(head, a=A), "suite/kb.py": suite(b=B)})) == {"b"}


def test_what_the_backend_imports_matters_to_all(sources, tmp_path):
    files = {"suite/ka.py": suite("import tiles", a=A), "suite/kb.py": suite(b=B), "suite/tiles.py": ""}
    found = sources({**BOTH, **files, "on.py": "import tiles"}, context=f"{tmp_path}/on.py:enabled")
    assert found["b"] == {"suite/kb.py", "suite/b.cl", "on.py", "suite/tiles.py"}


def test_an_operator_may_be_built_from_the_kernels_of_another_suite(sources):
    operator = "import farm\nop = farm.operator(reference=abs, inputs=[farm.tensor('n')], name='op')(abs)"
    found = sources({**BOTH, "suite/k.py": suite(a=A), "mine.py": operator}, suites=("suite", "mine.py"))
    assert found["op"] == {"mine.py", "suite/a.cl"}
