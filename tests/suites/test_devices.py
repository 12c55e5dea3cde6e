"""What OpInfo knows of CUDA and MPS. Reading it needs neither device, and nothing here runs on one."""

import contextlib
import os
import runpy
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from farm import Group, Unsupported
from farm.authoring import run_call
from farm.model import config, registry
from farm.model.protocol import SuiteIndex, WorkerSpec
from farm.model.query import parse
from farm.run.listings import Lister
from farm.suites import ops
from farm.suites.ops import opinfo
from farm.suites.ops.hard.mutation import Mutation
from farm.suites.ops.hard.operator import Prober, SampledOperator
from farm.suites.ops.hard.sandbox import run_in_sandbox
from farm.suites.ops.opinfo import Sample

SUITE = ops.OpsSuite()


def calls(op, dtype, variant="plain"):
    cases = SUITE.cases(Group("ops", op, dtype), "standard", variant.__eq__)
    return [SUITE.inflate(case, 0) for case in cases if case.variant == variant and case.args != "aten"]


@pytest.mark.parametrize(
    ("op", "dtype", "option", "on_cuda"),
    [
        ("linalg.lstsq", "float32", "driver", {"gels": True, "gelsd": False, "gelss": False, "gelsy": False}),
        ("linalg.ldl_solve", "complex64", "hermitian", {False: True, True: False}),
    ],
)
def test_an_option_that_opinfo_leaves_out_for_a_device_need_not_work_there(op, dtype, option, on_cuda):
    made = calls(op, dtype)
    assert {(call.kwargs.get(option), call.declared_on("cuda")) for call in made} == set(on_cuda.items())
    assert all(call.declared_on("cpu") for call in made)


def test_a_half_fft_must_work_only_at_opinfos_own_sizes():
    assert all(call.declared_on("cuda") for call in calls("fft.fft", "float16"))
    hard = calls("fft.fft", "float16", "forward")
    uneven = [call for call in hard if call.kwargs.get("n") in (7, 10)]
    assert uneven and not any(call.declared_on("cuda") for call in uneven)
    assert all(call.declared_on("cuda") for call in calls("fft.fft", "float32", "forward"))


def test_a_device_must_reject_only_the_invalid_samples_that_opinfo_gives_it():
    group = Group("ops", "scatter", "float32")
    invalid = [
        replace(group.placeholder(), recipe=("invalid", n)) for n in range(len(opinfo.invalid_samples("scatter")))
    ]
    made = [SUITE.inflate(case, 0) for case in invalid]
    assert [call.invalid for call in made if not call.declared_on("cuda")] == ["contents"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs every call on CUDA to raise")
def test_only_an_error_in_such_a_call_is_unsupported():
    by_driver = {call.kwargs["driver"]: call for call in calls("linalg.lstsq", "float32")}
    with pytest.raises(Unsupported, match="declares no such"):
        run_call(by_driver["gelsd"], contextlib.nullcontext, "cuda")
    with pytest.raises((AssertionError, RuntimeError)):
        run_call(by_driver["gels"], contextlib.nullcontext, "cuda")


def test_the_list_of_what_mps_lacks_is_read(monkeypatch):
    # torch defines that list only where MPS is available.
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(
        opinfo,
        "common_mps",
        SimpleNamespace(**runpy.run_path(opinfo.common_mps.__file__, run_name=opinfo.common_mps.__name__)),
    )
    lacking = [op for op in ("add", "mm", "linalg.eig") if opinfo.doubts_its_dtype(op, torch.float32, "mps")]
    assert lacking == ["linalg.eig"]
    assert not opinfo.doubts_its_dtype("linalg.eig", torch.float32, "cuda")


def fails_to_open():
    raise OSError("too many open files")


@pytest.mark.parametrize("attempt", [lambda: os.kill(os.getpid(), signal.SIGKILL), fails_to_open])
def test_a_trial_that_the_host_spoils_is_not_taken_for_a_refusal(attempt):
    with pytest.raises(ChildProcessError):
        run_in_sandbox(lambda attempts: attempts(attempt))


def test_a_listing_without_autograd_is_missing_and_is_not_cached(monkeypatch):
    def refuse(*args):
        raise RuntimeError("Unable to handle autograd's threading in combination with fork-based multiprocessing")

    (cpu,) = config.load(None).select(["cpu"])
    worker = registry.start_in_process(WorkerSpec(cpu.spec, registry.find_suites(["ops"])))
    group = Group("ops", "positive", "float32")

    def listing():
        return Lister(parse("variant:gradient"), "standard").cases(
            worker, SuiteIndex("ops", "", "a build", ()), [group]
        )

    ops._planned.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "backward", refuse)
        assert listing() == [group.placeholder()]
        ((result,),) = worker.run(listing())
    assert result.verdict.status == "missing" and "autograd does not work" in result.verdict.message
    assert {case.variant for case in listing()} == {"gradient"}


def test_an_attempt_is_not_blamed_for_memory_that_an_earlier_one_corrupted():
    corrupted = []

    def work(attempts):
        return [attempts.risky(x) for x in (lambda: corrupted.append(1), lambda: os.abort() if corrupted else "sound")]

    assert run_in_sandbox(work) == [None, "sound"]


def test_a_refusal_of_whatever_lies_past_an_input_does_not_count():
    def reads_a_pivot_past_the_end(x):
        if x.untyped_storage().nbytes() == x.nbytes or x.as_strided((5,), (1,))[4] < 1:
            raise RuntimeError("a pivot must be 1 or more")

    model = replace(ops.call_of("neg", "float32"), function=reads_a_pivot_past_the_end)
    operator = SampledOperator(lambda dtype: model, None, {"t4": Sample((torch.ones(4),), {})}, "float32")
    assert not run_in_sandbox(lambda attempts: Prober(operator, attempts).always_refuses(Mutation("t4", "float32")))
