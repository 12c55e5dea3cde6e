"""The least that any runner must do: a loop in forked processes, which stores nothing.

Usage: python loop.py PROCESSES
"""

import multiprocessing
import sys
from collections import Counter

import torch
from comparison import OPERATORS, compare


def counts_of(position):
    op, counts = OPERATORS[position], Counter()
    torch.manual_seed(0)
    # `sample_inputs` wraps this, and is slower: it walks the stack, and seeds each sample.
    for sample in op.sample_inputs_func(op, "cpu", torch.float32, False):
        try:
            compare(op, sample)
            counts["passed"] += 1
        except Exception:  # noqa: BLE001
            counts["failed"] += 1
    return counts


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(int(sys.argv[1])) as pool:
        total = sum(pool.imap_unordered(counts_of, range(len(OPERATORS))), Counter())
    print(f"{total['failed']} failed, {total['passed']} passed")
