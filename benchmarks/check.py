"""How long a change to one of twenty OpenCL kernels waits for its verdict, beside a run of them all.

Usage: python benchmarks/check.py
"""

import subprocess
import tempfile
from pathlib import Path

from timing import FARM, timed

EXAMPLE = Path(__file__).parents[1] / "examples/softmax"
KERNELS = 20


def main():
    source = (EXAMPLE / "softmax.cl").read_text()
    suite = (EXAMPLE / "softmax_suite.py").read_text().replace(', "cuda": "softmax.cu", "metal": "softmax.metal"', "")
    with tempfile.TemporaryDirectory() as folder:
        (mine := Path(folder, "mine")).mkdir()
        for n in range(KERNELS):
            (mine / f"k{n}.cl").write_text(source)
            (mine / f"k{n}.py").write_text(suite.replace("softmax.cl", f"k{n}.cl").replace("def softmax", f"def k{n}"))
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "kernels"]):
            subprocess.run([*git, *step], cwd=folder, check=True, capture_output=True)
        whole, _ = timed([*FARM, "run", "mine", "-b", "opencl"], folder)
        print(f"all {KERNELS} kernels: {whole:.1f} s")
        # The folder's name makes each a source that the driver has never compiled.
        edits = {"harmless": (source, 0), "wrong": (source.replace("- largest) / sum", "- largest) / (sum + 1)"), 1)}
        for name, (text, exits) in edits.items():
            (mine / "k7.cl").write_text(f'{text}constant char edit[] = "{Path(folder).name}";\n')
            seconds, said = timed([*FARM, "check", "--base", "main", "--changed"], folder, exits)
            print(f"a {name} change: {seconds:.1f} s, {seconds / whole:.2f} of that. {said.splitlines()[-1]}")


if __name__ == "__main__":
    main()
