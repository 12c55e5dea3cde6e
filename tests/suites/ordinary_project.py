"""A team's pytest project. It is text, so that the farm's own pytest does not collect it."""

FILES = {
    "farm.toml": '[backends.mine]\nkind = "cpu"\ncontext = "mine.py:enabled"\n',
    "mine.py": """
import contextlib, os

@contextlib.contextmanager
def enabled():
    os.environ["MINE"] = "on"
    try:
        yield
    finally:
        del os.environ["MINE"]
""",
    "pytest.ini": """
[pytest]
python_functions = test_ check_
addopts = -x -q -n 2 --strict-markers -m "not slow" --farm-depth quick
markers = slow
filterwarnings = error
""",
    "tests/test_scopes.py": """
import unittest, pytest

@pytest.fixture(scope="module", autouse=True)
def module():
    yield
    raise OSError("the module's server will not stop")

class Unit(unittest.TestCase):
    made = 0

    @classmethod
    def setUpClass(cls):
        cls.made += 1

    def test_a(self): assert self.made == 1
    def test_b(self): assert self.made == 1

def test_last(tmp_path): assert not list(tmp_path.iterdir())
""",
    "tests/test_outcomes.py": """
import os, unittest, warnings
import pytest, torch

@pytest.fixture
def broken(): raise OSError("no licence")

@pytest.fixture
def leaky():
    yield
    raise OSError("leaked")

@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_sum(device, dtype):
    print("adding")
    assert torch.tensor(2049.0, device=device).to(dtype).item() == 2049

@pytest.mark.parametrize("x", ["a b", "a,b", "$(é)/*", object()], ids=repr)
def test_odd(x): pass

def test_context(backend): assert (os.environ.get("MINE") == "on") == (backend == "mine")
def check_renamed(): pass
def test_raises(): raise ValueError("bad shape")
def test_warns(): warnings.warn("old")
def test_setup(broken): pass
def test_setup_too(broken): pass
def test_unknown_fixture(nothing): pass
def test_teardown(leaky): pass

def test_not_raised():
    with pytest.raises(ValueError): pass

@pytest.mark.slow
def test_deselected(): assert False

@pytest.mark.skip(reason="no GPU")
def test_skip(): pass

@pytest.mark.xfail(reason="known")
def test_xfail(): assert False

@pytest.mark.xfail
def test_xpass(): pass

@pytest.mark.xfail(strict=True)
def test_strict(): pass

class Unit(unittest.TestCase):
    def test_sub(self):
        for n in range(3):
            with self.subTest(n=n): self.assertNotEqual(n, 1)

    def test_all_skipped(self):
        with self.subTest(): self.skipTest("no")

    def test_context(self): self.assertEqual(os.environ.get("MINE"), "on")

    @unittest.expectedFailure
    def test_expected(self): self.fail()

    @unittest.expectedFailure
    def test_unexpected(self): pass
""",
    "tests/test_deaths.py": """
import os, signal, time, pytest

def test_before(): pass
def test_crashes():
    print("last words")
    os.kill(os.getpid(), signal.SIGSEGV)
def test_hangs(capfd): time.sleep(600)
def test_exits(): pytest.exit("enough")
def test_after(): pass
""",
    "tests/test_broken.py": "import no_such_module",
    "tests/test_optional.py": "import pytest\npytest.importorskip('no_such_module')",
    "tests/own/conftest.py": "import pytest\n@pytest.fixture\ndef device(): return 'theirs'",
    "tests/own/test_own.py": "def test_device(device): assert device == 'theirs'",
    "tests/test_mixed.py": """
import farm

@farm.operator(reference=abs, cases={"small": farm.seeded(3)})
def magnitude(x): return x.abs()

def test_beside(): pass
""",
    "tests/operators.py": """
import farm

@farm.operator(reference=abs, cases={"small": farm.seeded(3)})
def apart(x): return x.abs()
""",
}


def write(folder, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
