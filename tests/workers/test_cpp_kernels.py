"""Which of Inductor's kernels are built together, and when. `test_backends.py` builds them for real."""

import pytest

from farm.workers.compilers.cpp_kernels import KernelQueue, NotBuilt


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
    with queue.only_queueing([]), pytest.raises(NotBuilt):
        load(queue, "a")[0](output)
    assert builder.files == []
    for kernel in load(queue, "b", "c") + load(queue, "a"):
        kernel(output)
    assert (builder.files, output) == ([3], ["b", "c", "a"])


def test_a_kernel_that_does_not_compile_fails_only_its_own_graph():
    queue = KernelQueue(builder := Builder())
    with queue.only_queueing([]):
        load(queue, "broken")
    load(queue, "a", "b")
    assert builder.files == [1, 1]
    with pytest.raises(RuntimeError, match="does not compile"):
        load(queue, "c", "broken")


def test_a_kernel_with_helpers_gets_its_own_file():
    load(KernelQueue(builder := Builder()), "a", "b", helpers="inline void micro_gemm() {}\n")
    assert builder.files == [1, 1]
