"""The commands that only read, on a stored run of the float32 samples, beside an import of torch.

Usage: python benchmarks/commands.py
"""

import statistics
import sys
import tempfile

from timing import FARM, timed

COMMANDS = ["--help", "runs", "results -q status:fail", "findings", "compare", "diff 1 2", "coverage"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            timed([*FARM, "run", "ops", "-b", "cpu", "-q", "dtype:float32 variant:plain", "--exit-zero"], folder)
        torch, _ = timed([sys.executable, "-c", "import torch"], folder)
        print(f"import torch: {torch:.2f} s")
        for command in COMMANDS:
            seconds = statistics.median(timed([*FARM, *command.split()], folder)[0] for _ in range(5))
            print(f"farm {command}: {seconds:.2f} s, {seconds / torch:.2f} of that")


if __name__ == "__main__":
    main()
