"""Which of Inductor's kernels are built together, and when. `test_backends.py` builds them for real."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch

import farm
from farm.authoring import BackendOptions, Backward
from farm.suites.graphs.graph import Argument
from farm.workers.backends.compile import INTERNALS, TRACED_AHEAD
from farm.workers.backends.inductor import Inductor
from farm.workers.compilers.cpp_kernels import KernelQueue, NotBuilt
from farm.workers.evaluate import Evaluator
from tests.suites.test_programs import program, waves


class Builder:
    """Records how many kernels each file holds. One that mentions `broken` does not compile."""

    def __init__(self):
        self.files = []

    def build_kernel(self, types, source):
        return self.build_kernels([types], source)[0]

    def build_kernels(self, types, source):
        if "broken" in source:
            raise RuntimeError("it does not compile")
        self.files.append(len(types))
        return [lambda output, each=each: output.extend(each) for each in types]


def load(queue, *names, helpers=""):
    header = f'#include <torch/csrc/inductor/cpp_prefix.h>\n{helpers}extern "C"  void  kernel('
    kernels = [queue.add([name], header + name) for name in names]
    queue.build_needed()
    return kernels


def test_queued_kernels_are_built_with_the_next_graph_that_needs_any():
    queue, output = KernelQueue(builder := Builder()), []
    with queue.only_queueing(), pytest.raises(NotBuilt):
        load(queue, "a")[0](output)
    assert builder.files == []
    for kernel in load(queue, "b", "c") + load(queue, "a"):
        kernel(output)
    assert (builder.files, output) == ([3], ["b", "c", "a"])


def test_a_kernel_that_does_not_compile_fails_only_its_own_graph():
    queue = KernelQueue(builder := Builder())
    with queue.only_queueing():
        load(queue, "broken")
    load(queue, "a", "b")
    assert builder.files == [1, 1]
    with pytest.raises(RuntimeError, match="does not compile"):
        load(queue, "c", "broken")


def test_a_kernel_with_helpers_gets_its_own_file():
    load(KernelQueue(builder := Builder()), "a", "b", helpers="inline void micro_gemm() {}\n")
    assert builder.files == [1, 1]


@pytest.mark.slow
def test_graphs_that_cannot_be_batched_are_traced_once_and_built_together():
    def gradient():
        return farm.Call("op", "float32", torch.cos, (waves(5),), backward=Backward((0,), (waves(5),)))

    def symbolic():
        return program("v1 = x0.flip(0) * 3; v1", waves(4, 5), symbolic=True)

    def called_twice():
        return program("v1 = x0.exp(); v1", waves(5), waves(5) + 1, calls=[{"x0": Argument(x)} for x in ("x0", "x1")])

    makers, evaluator = (gradient, symbolic, called_twice), Evaluator(Inductor(BackendOptions()), nullcontext)
    with (
        mock.patch.object(INTERNALS, "build_kernel", wraps=INTERNALS.build_kernel) as builds,
        mock.patch.object(torch, "compile", wraps=torch.compile) as compilations,
    ):
        assert list(evaluator.batch_results([make() for make in makers])) == []
        assert [evaluator.result(make()).verdict.status for make in makers] == ["pass"] * 3
    assert (compilations.call_count, builds.call_count, TRACED_AHEAD) == (3, 1, [])
