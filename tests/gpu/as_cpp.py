"""Compiles Metal source as C++ against shim/metal_stdlib, and runs its kernels in one dimension."""

import ctypes
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

SHIM = Path(__file__).parent / "shim"
_KERNEL = re.compile(r"\bkernel\s+void\s+(\w+)\s*\(([^{]*)\)\s*\{")
_PARAMETER = re.compile(r"\s*(.*?)\s*(\w+)\s*(?:\[\[(\w+)(?:\((\d+)\))?\]\])?\s*", re.DOTALL)
_LIBRARY = "#include <metal_stdlib>"
_NO_T = "#ifdef T\n#error the templates of metal_stdlib come after the macro T\n#endif"
_ADDRESS_SPACE = re.compile(r"\b(device|constant|threadgroup)\b")


class NotCpp(Exception):
    pass


class Pointee(ctypes.Structure):
    _fields_ = (("type", ctypes.c_char_p), ("size", ctypes.c_long))


class Image(ctypes.Structure):
    _fields_ = (
        ("texels", ctypes.c_void_p),
        *((name, ctypes.c_long) for name in ("width", "height", "slices", "is_half")),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((table, ctypes.POINTER(ctypes.c_void_p)) for table in ("buffer", "threadgroup", "texture")),
        *((name, ctypes.c_uint) for name in ("threads", "group")),
    )


@dataclass
class Resource:
    name: str
    table: str
    index: int


class Library:
    def __init__(self, text):
        # The first pass expands macros and leaves Metal's own words, so that signatures can be read.
        text = _gpp(
            re.sub(r"#\s*include <metal_stdlib>", "", text.replace(_LIBRARY, _NO_T, 1)), "-E", "-undef", "-nostdinc"
        )
        if lacking := re.search(r"\b(double|long long)\b", text):
            raise NotCpp(f"error: Metal has no {lacking[0]}")
        self.kernels = {}
        barriers = str("threadgroup_barrier" in text).lower()
        entries = [self._entry(name, listed, barriers) for name, listed in _KERNEL.findall(text)]
        text = re.sub(r"\bthreadgroup\b(?=[\w\s]*(\[(?!\[)|;))", "static", text)
        text = re.sub(r"\[\[.*?\]\]", "", "\n".join([text, *entries]))
        words = "".join(f"#define {word}\n" for word in ("kernel", "device", "threadgroup", "thread"))
        with tempfile.TemporaryDirectory() as folder:
            built = f"{folder}/kernels.so"
            whole = f"#include <metal_stdlib>\n{words}#define constant const\n{text}"
            _gpp(whole, f"-I{SHIM}", "-shared", "-fPIC", "-pipe", "-nodefaultlibs", "-o", built, "-lm", "-lgcc", "-lc")
            self._built = ctypes.CDLL(built)

    def _entry(self, kernel, listed, barriers):
        resources, passed, code, following = [], [], [], Counter()
        for parameter in re.split(r",(?![^<]*>)", listed):
            declared, name, attribute, index = _PARAMETER.fullmatch(parameter).groups()
            if attribute and index is None:
                passed.append(f"ids.{attribute}")
                continue
            if "texture" not in declared and not _ADDRESS_SPACE.search(declared):
                raise NotCpp(f"error: parameter {name} of {kernel} has no address space")
            table = next((word for word in ("texture", "threadgroup") if word in declared), "buffer")
            index = following[table] if index is None else int(index)
            following[table] = index + 1
            resources.append(Resource(name, table, index))
            pointer = declared.replace("&", "*")
            if table == "texture":
                passed.append(f"{declared}{{all.texture[{index}]}}")
            else:
                # `threadgroup` is a macro by now, so that table is reached from its neighbour.
                slot = f"(&all.buffer)[{int(table == 'threadgroup')}][{index}]"
                passed.append(f"{'*' * ('&' in declared)}({pointer}){slot}")
                code.append(f"shim::Pointee pointee_{kernel}_{name}() {{ return shim::pointee(({pointer})0); }}")
        self.kernels[kernel] = resources
        body = f"[](const shim::Launch& all, shim::Ids ids) {{ {kernel}({', '.join(passed)}); }}"
        code.append(f"bool run_{kernel}(shim::Launch* all) {{ return shim::dispatch(all, {body}, {barriers}); }}")
        return 'extern "C" {' + "\n".join(code) + "}"

    def pointee(self, kernel, name):
        function = self._built[f"pointee_{kernel}_{name}"]
        function.restype = Pointee
        return function()

    def run(self, kernel, addresses, threads, group):
        """False if it left a texture, or if some threads of a group missed a barrier."""
        tables = (
            (ctypes.c_void_p * 31)(*(addresses.get((table, index)) for index in range(31)))
            for table in ("buffer", "threadgroup", "texture")
        )
        function = self._built[f"run_{kernel}"]
        function.restype = ctypes.c_bool
        return function(ctypes.byref(Launch(*tables, threads, group)))


def _gpp(text, *options):
    command = ["g++", "-std=c++20", "-fno-exceptions", "-fsigned-char", "-ffp-contract=off", "-xc++", "-", *options]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise NotCpp(done.stderr)
    return done.stdout
