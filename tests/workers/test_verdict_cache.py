"""The caches that a host's executors share save work, and never turn a wrong answer green."""

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

from farm import Group, Promise
from farm.authoring import leaves
from farm.model import config, registry
from farm.model.protocol import ListingOptions, SuiteSpec, WorkerSpec
from farm.model.query import parse
from farm.suites import ops
from farm.suites.ops.opinfo import Sample
from farm.suites.ops.sample_store import SampleStore
from farm.system.record_cache import RecordCache
from farm.workers import reference_build
from farm.workers.evaluate import Evaluator
from farm.workers.host_cache import HostCache
from farm.workers.runner import Runner
from farm.workers.tensors import bits, storage_of
from tests.supervised import results, supervisor

PLANTED = Path(__file__).parents[1] / "data/contexts/planted.py"
MUL = "ops/mul/float32/t5x10x5+t5x10x5"


def spec_of(suites=(), seed=0, **changes):
    (cpu,) = config.load(None).select(["cpu"])
    return WorkerSpec(replace(cpu.spec, **changes), (*registry.find_suites(["ops"]), *suites), seed=seed)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(ops._STORE, "lines", None)


@pytest.fixture
def judged(monkeypatch):
    """The calls that the judge has been given."""
    calls, judge = [], Evaluator.judge
    monkeypatch.setattr(Evaluator, "judge", lambda self, call, x: calls.append(call) or judge(self, call, x))
    return calls


def run(op="mul", only=MUL, context=None, **settings):
    """Runs plain cases as a new executor would."""
    runner = Runner(spec_of(**settings), caches=True)
    runner.context = context or contextlib.nullcontext
    cases = runner.list_cases(Group("ops", op, "float32"), ListingOptions("standard", parse("variant:plain")))
    return [replace(runner.run_case(case), duration=0) for case in cases if only in (None, case.id)]


def planted(change):
    """A context that passes the answer and the first argument of torch.mul through `change`."""

    class Planted(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            returned = func(*args, **(kwargs or {}))
            return change(returned, args[0]) if func is torch.mul else returned

    return Planted


@pytest.mark.parametrize("op", ["mul", "softmax", "sort", "to_sparse"])
def test_a_warm_run_calls_the_backend_and_not_the_judge_and_gives_the_same_results(op, judged):
    cold, entered = run(op, None), []
    assert len(judged) == len(cold) > 1
    assert run(op, None, lambda: entered.append(1) or contextlib.nullcontext()) == cold
    assert len(judged) == len(entered) == len(cold)


def last_is_wrong(y, x):
    y.view(-1)[-1] += 1
    return y


FAULTS = {
    "values": last_is_wrong,
    "shape": lambda y, x: y.view(10, 5, 5),
    "dtype": lambda y, x: y.view(torch.int32),
    "layout": lambda y, x: y.to_sparse(),
    "input-changed": lambda y, x: (last_is_wrong(x, x), y)[1],
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_fails_alike_cold_and_after_the_right_answer_has_passed(reason, judged):
    (cold,) = run(context=planted(FAULTS[reason]))
    assert (cold.verdict.status, cold.verdict.reason) == ("fail", reason)
    assert run()[0].verdict.status == "pass"
    assert run(context=planted(FAULTS[reason])) == [cold]
    assert len(judged) == 3


def test_the_right_answer_of_another_seed_fails():
    answers = []
    assert run(context=planted(lambda y, x: answers.append(y) or y))[0].verdict.status == "pass"
    assert run(context=planted(lambda y, x: answers[0]), seed=1)[0].verdict.status == "fail"


def test_a_pass_under_a_promise_is_no_pass_without_it():
    inaccurate = planted(lambda y, x: y * (1 + 1e-6))
    assert run(context=inaccurate, promise=Promise(ulp=64))[0].verdict.status == "pass"
    assert run(context=inaccurate)[0].verdict.reason == "accuracy"


def test_a_random_operator_is_judged_each_time(judged):
    assert {x.verdict.status for x in run("bernoulli", None)} == {"pass"}
    assert len(run("bernoulli", None)) * 2 == len(judged)


USERS_CODE = [
    {"context": "mine.py:on"},
    {"imports": ("mine",)},
    {"hook": "mine"},
    {"wheels": ("mine.whl",)},
    {"env": {"MY_KERNELS": "1"}},
    {"env": {"LD_LIBRARY_PATH": "/mine"}},
    {"implementation": "mine:Backend"},
    {"suites": [SuiteSpec("mine", "farm.suites.loaders:load", "mine.py")]},
    {"suites": [SuiteSpec("mine", "mine:Suite")]},
]


@pytest.mark.parametrize("settings", USERS_CODE, ids=str)
def test_an_executor_with_a_users_code_reads_and_never_writes(settings):
    HostCache(spec_of(), "lines", 1).put("topic", "ours", lambda: b"1")
    HostCache(spec_of(**settings), "lines", 1).put("topic", "theirs", lambda: b"2")
    assert [HostCache(spec_of(**settings), "lines", 1).get("topic", key) for key in ("ours", "theirs")] == [b"1", None]


def test_the_switch_turns_it_off(monkeypatch, judged):
    run()
    monkeypatch.setenv("FARM_VERDICT_CACHE", "0")
    run()
    assert len(judged) == 2


def test_a_cache_that_cannot_be_written_changes_nothing(tmp_path, judged):
    (tmp_path / "farm").write_text("a file is in the way")
    assert run() == run()
    assert len(judged) == 2


def test_another_build_sees_nothing(monkeypatch, judged):
    run()
    monkeypatch.setattr("farm.workers.host_cache.reference_build", lambda: "another")
    run()
    assert len(judged) == 2


def test_the_build_changes_with_the_code_and_its_settings(tmp_path, monkeypatch):
    (source := tmp_path / "judged_by/rules/limits.py").parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(reference_build, "_PACKAGES", ("judged_by",))
    build = reference_build.reference_build.__wrapped__

    def after_edit(text, at):
        source.write_text(text)
        os.utime(source, (at, at))
        return build()

    builds = [after_edit("ULP = 2", 1000), after_edit("ULP = 3", 2000)]
    monkeypatch.setenv("TERM", "another")
    assert build() == builds[-1]
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "another")
    builds.append(build())
    monkeypatch.setattr(reference_build, "replaced_cpu_kernels", lambda: {"mul.Tensor"})
    builds.append(build())
    assert len(set(builds) - {None}) == 4
    # This process may have loaded the file as it was before.
    assert after_edit("ULP = 4", time.time()) is None


@pytest.mark.slow
def test_real_executors_share_passes_and_still_find_a_fault(tmp_path):
    def outcomes(**changes):
        with supervisor("ops", **changes) as started:
            found = results(started, "op:mul dtype:float32 variant:plain")
        return {case.id: replace(result, duration=0) for case, result in found}

    right = outcomes()
    (file,) = (tmp_path / "farm/verdicts").iterdir()
    assert (stored := file.read_bytes()).count(b"\n") == len(right)
    wrong = outcomes(context=f"{PLANTED}:wrong")
    assert wrong.pop(MUL).verdict.reason == "values"
    assert wrong.items() <= right.items()
    assert outcomes() == right and file.read_bytes() == stored


def read(key):
    return RecordCache("records", 1, 1000).get("topic", key)


def test_a_torn_or_changed_record_is_lost_and_the_others_stay(tmp_path):
    one, other = RecordCache("records", 1, 1000), RecordCache("records", 1, 1000)
    one.put("topic", b"a", b"first value")
    other.put("topic", b"b", b"second value")
    one.put("topic", b"c", b"third value")
    (file,) = (tmp_path / "farm/records").iterdir()
    file.write_bytes(file.read_bytes().replace(b"second", b"sec0nd")[:-3])
    other.put("topic", b"d", b"fourth value")
    assert list(map(read, [b"a", b"b", b"c", b"d", b"e"])) == [b"first value", None, None, b"fourth value", None]


def test_a_full_file_starts_again(tmp_path):
    for n in range(100):
        RecordCache("records", 1, 1000).put("topic", b"%d" % n, b"x" * 50)
        assert (tmp_path / "farm/records/0").stat().st_size < 1010
    assert (read(b"0"), read(b"99")) == (None, b"x" * 50)


def stored_and_read(samples):
    """What a second executor gets, or None if it has to make the samples itself."""
    for made in (samples, None):
        store = SampleStore()
        store.lines = HostCache(spec_of(), "inputs", 1)
        found = store.samples("key", lambda made=made: made)
    return found


def test_stored_samples_keep_their_bits_strides_and_sharing():
    x = torch.arange(24.0).to(torch.bfloat16)
    given = (x, x, x[3:].view(7, 3).t(), x.view(torch.int16), x[:1].expand(4), torch.empty(0, 2), torch.tensor(1j))
    options = {"dim": (0, -0.0), "format": torch.channels_last, "dtype": torch.half, "index": slice(1, None)}
    sample = stored_and_read({"t": Sample(given, options)})["t"]

    def facts(tensors):
        first = [[y.untyped_storage() is x.untyped_storage() for y in tensors].index(True) for x in tensors]
        return first, [(x.dtype, x.shape, x.stride(), x.storage_offset(), bits(storage_of(x))) for x in tensors]

    assert facts(list(leaves(sample.args))) == facts(given) and sample.args[0] is sample.args[1]
    assert repr(sample.kwargs) == repr(options)


@pytest.mark.parametrize(
    "argument", [lambda: 0, torch.eye(2).to_sparse(), torch.tensor(1j).conj(), torch.ones(1 << 19)]
)
def test_samples_that_cannot_be_stored_are_made_again(argument):
    assert stored_and_read({"t": Sample((argument,), {})}) is None
