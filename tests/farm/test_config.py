import pytest

from farm import Promise
from farm.model import config, toml_file
from farm.model.errors import UsageError

CONTRACT = """\
[backends.mine]
kind = "cpu"                        # the built-in backend to start from
context = "my_kernels.py:enabled"
python = "build/venv/bin/python"
env = { ATEN_CPU_CAPABILITY = "default" }

[backends.xpu]
kind = "torch"
device = "xpu"
imports = ["my_extension"]
"""


def load(folder, content):
    path = folder / "farm.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.load(path)


def test_paths_are_relative_to_the_file(tmp_path):
    mine, xpu = (backend.spec for backend in load(tmp_path, CONTRACT).select(["mine,xpu"]))
    assert mine.context == f"{tmp_path}/my_kernels.py:enabled"
    assert mine.python == f"{tmp_path}/build/venv/bin/python"
    assert mine.env == {"ATEN_CPU_CAPABILITY": "default"}
    assert (xpu.device, xpu.imports, xpu.forkable) == ("xpu", ("my_extension",), False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, CONTRACT.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, CONTRACT)


def test_names_ignore_letter_case(tmp_path):
    chosen = load(tmp_path, '[backends.Mine]\nkind = "CPU"').select(["MINE, OpenCL", "mine"])
    assert [(b.spec.name, b.kind, b.required) for b in chosen] == [("mine", "cpu", True), ("opencl", "opencl", True)]


def test_configured_backends_are_required_and_found_ones_are_not(tmp_path):
    required = {backend.spec.name: backend.required for backend in load(tmp_path, CONTRACT).select([])}
    assert required.items() >= {"cpu": False, "opencl": False, "mine": True, "xpu": True}.items()


def test_a_built_in_backend_can_be_given_settings(tmp_path):
    settings = load(
        tmp_path, '[backends.cpu]\nmemory = "3 GiB"\nenv.N = 4\npromise = { ulp = 8, accumulator = "half" }'
    )
    spec = settings.select(["cpu"])[0].spec
    assert (spec.memory, spec.env, spec.promise) == (3 << 30, {"N": "4"}, Promise(ulp=8, accumulator="float16"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n[backends.a\n", r"toml:2: this is not valid TOML"),
        ('[backends.a]\nkind = "cpu"\n\ncontxt = "x"', r"toml:4: backends.a.contxt: .*Did you mean context"),
        ('[backends.a]\nkind = "cpu"\n[backends.b]\nkind = "opncl"', r"toml:4: .*Did you mean opencl"),
        ("[backend.a]", r"toml:1: .*Did you mean backends"),
        ("[backends.a]", "needs a kind"),
        ('[backends.a]\nkind = "torch"', "needs the key device"),
        ('[backends.dtype]\nkind = "cpu"', "named like a query key"),
        ('[backends."a b"]\nkind = "cpu"', "a backend's name is"),
        ('[backends.cpu]\ncontext = "x.py"', r"toml:2: .*FILE.py:FUNCTION"),
        ('[backends.cpu]\nimports = "x"', r"toml:2: .*list"),
        ("[backends.cpu]\npromise.ulp = -1", "positive"),
        ("[backends]\na = 1", "should be a table"),
        ('[backends.cpu]\npython = "C:\\Users\\me"', r"write / for"),
        ("[backends.cpu]\nkind = \u201ccpu\u201d", "curly quotes"),
        (b"# caf\xe9", "toml:1: this is not UTF-8"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * (toml_file.MAX_BYTES + 1), "larger than 1 MiB"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_mistakes_are_placed(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, content)
