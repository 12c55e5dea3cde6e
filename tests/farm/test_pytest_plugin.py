import sys

import pytest

from tests.command import ROOT, SOFTMAX_SUITE, farm

FAULTY = ROOT / "tests/data/faulty/faulty_suite.py"


def pytest_output(folder, *arguments, exits=0):
    done = farm(
        folder, "-q", "-p", "no:cacheprovider", *arguments, exits=exits, program=(sys.executable, "-m", "pytest")
    )
    return done.stdout + done.stderr


def test_the_example_works_as_written_with_no_ray_or_database(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import sys\ndef pytest_terminal_summary():\n"
        "    print('loaded:', sorted({'ray', 'sqlalchemy', 'pyopencl'} & set(sys.modules)))"
    )
    for name in ("softmax_suite.py", "softmax.cl"):
        (tmp_path / name).write_bytes(SOFTMAX_SUITE.with_name(name).read_bytes())
    output = pytest_output(tmp_path, "softmax_suite.py", "--farm-backend", "opencl", "-rA")
    listed = farm(tmp_path, "list", "softmax_suite.py").stdout.split()
    assert f"{len(listed)} passed in" in output
    assert "PASSED softmax_suite.py::softmax::float32/rows=2+cols=65537[opencl]" in output
    assert "loaded: ['pyopencl']" in output
    assert not (tmp_path / ".farm").exists()


@pytest.mark.slow
def test_supervised_it_survives_a_crash(tmp_path):
    (tmp_path / "farm.toml").write_text("[backends.opencl]\noclgrind = false")
    query = "--farm-query=op:crashes.faulty,dropped_tail.faulty values:uniform"
    output = pytest_output(
        tmp_path, FAULTY, "--farm-backend=opencl", "--farm-supervised", "--farm-depth=quick", query, exits=1
    )
    assert "crash: the process was killed by SIGSEGV" in output
    assert "unwritten: 1 of 5 elements" in output
    assert "3 failed, 2 passed" in output


@pytest.mark.slow
def test_it_runs_built_in_suites(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): assert False")
    output = pytest_output(
        tmp_path, "--farm-suite=ops", "--farm-backend=cpu", "--farm-query=op:neg dtype:half,int8 variant:plain"
    )
    assert "2 passed" in output


@pytest.mark.slow
def test_skipping_everything_is_not_green(tmp_path):
    suite = ROOT / "tests/data/api/api_suite.py"
    output = pytest_output(
        tmp_path, f"{suite}::needs_extension", "--farm-backend=opencl", "--farm-depth=quick", exits=5
    )
    assert "judged nothing" in output


@pytest.mark.slow
def test_an_absent_backend_fails(tmp_path):
    (tmp_path / "farm.toml").write_text('[backends.opencl]\ndevice = "none such"')
    assert "no OpenCL device is called" in pytest_output(tmp_path, SOFTMAX_SUITE, "--farm-backend=opencl", exits=1)


def test_a_mistake_is_a_usage_error(tmp_path):
    assert "Did you mean opencl" in pytest_output(tmp_path, SOFTMAX_SUITE, "--farm-backend=opncl", exits=4)


@pytest.mark.slow
def test_a_backend_with_a_setup_is_built_first(tmp_path):
    (tmp_path / "farm.toml").write_text('[backends.mine]\nkind = "cpu"\nsetup = "touch built"')
    (tmp_path / "suite.py").write_text(
        "import os, farm\n@farm.operator(reference=abs, cases={'small': farm.seeded(3)})\n"
        "def magnitude(x): return x.abs() * os.path.exists('built')"
    )
    assert "1 passed" in pytest_output(tmp_path, "suite.py", "--farm-backend=mine")
