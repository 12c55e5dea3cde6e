"""How long a change to one of twenty OpenCL kernels waits for its verdict, beside a run of them all.

Usage: python benchmarks/check.py [OTHER_FARM_COMMAND]

Another installation of the farm takes turns with this one. Both should have their bytecode, as pip leaves them. Of
several harmless changes, the fastest counts.
"""

import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from timing import FARM, timed

EXAMPLE = Path(__file__).parents[1] / "examples/softmax"
SOURCE = (EXAMPLE / "softmax.cl").read_text()
KERNELS, ROUNDS = 20, 5


class Project:
    """A repository of kernels, with a stored run of its only commit."""

    def __init__(self, farm, folder):
        self.farm, self.folder = farm, folder / "project"
        self.environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        suite = (EXAMPLE / "softmax_suite.py").read_text()
        suite = suite.replace(', "cuda": "softmax.cu", "metal": "softmax.metal"', "")
        (mine := self.folder / "mine").mkdir(parents=True)
        for n in range(KERNELS):
            (mine / f"k{n}.cl").write_text(SOURCE)
            (mine / f"k{n}.py").write_text(suite.replace("softmax.cl", f"k{n}.cl").replace("def softmax", f"def k{n}"))
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "kernels"]):
            subprocess.run([*git, *step], cwd=self.folder, check=True, capture_output=True)
        self.time(f"all {KERNELS} kernels", "run mine -b opencl")

    def time(self, title, arguments, exits=0):
        """Gives the seconds by the clock."""
        seconds, said = timed([*self.farm, *arguments.split()], self.folder, exits, env=self.environment)
        if "everything was selected" in said:
            sys.exit(f"The check did not select one kernel:\n{said}")
        last = said.splitlines()[-1].strip()
        print(f"{self.farm[-1]}: {title}: {seconds:.2f} s. {last}")
        return seconds

    def check(self, title, source, exits=0):
        # Each edit makes a source that the driver has never compiled.
        (self.folder / "mine/k7.cl").write_text(f'{source}constant char edit[] = "{uuid.uuid4()}";\n')
        return self.time(f"a {title} change", "check --base main --changed", exits)


def main(others):
    with tempfile.TemporaryDirectory() as folder:
        projects = [Project(farm, Path(folder, str(n))) for n, farm in enumerate([FARM, *([x] for x in others)])]
        rounds = [[project.check("harmless", SOURCE) for project in projects] for _ in range(ROUNDS)]
        for project in projects:
            project.check("wrong", SOURCE.replace("- largest) / sum", "- largest) / (sum + 1)"), exits=1)
    ours, *theirs = map(min, zip(*rounds, strict=True))
    print(f"A harmless change takes {ours:.2f} s.")
    for other, seconds in zip(others, theirs, strict=True):
        print(f"That is {seconds / ours:.2f} times as fast as {other}, which takes {seconds:.2f} s.")


if __name__ == "__main__":
    main(sys.argv[1:])
