"""The programs that `graphs` lists, and the planted rewrite rules that they catch."""

import hashlib
import re
from collections import Counter
from itertools import product

import pytest
import torch

from farm.authoring import BackendOptions
from farm.model import DEPTHS, Group
from farm.suites.graphs import GraphsSuite, released
from farm.suites.graphs.generator import Recipe
from farm.workers.backends.compile import Compile
from farm.workers.backends.cpu import Cpu
from farm.workers.evaluate import evaluate
from farm.workers.tensors import InputCopier, digest
from farm.workers.torch_internals import native_and_ieee
from tests.data.contexts import wrong_rewrites
from tests.supervised import listed, results, supervisor

SUITE = GraphsSuite()
# An executor ignores them too.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def generated(depth):
    with native_and_ieee():
        cases = (case for group in SUITE.groups() for case in SUITE.cases(group, depth, bool))
        return [case for case in cases if case.recipe[0] != released.TAG]


def hashed(rows):
    return hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()[:16]


def test_the_released_programs_keep_their_ids_and_inputs():
    cases = {depth: [case for group in SUITE.groups() for case in released.cases(group, depth)] for depth in DEPTHS}
    # Release 0.1.0 gave these.
    ids = {"quick": "374465c2bf813568", "standard": "a7d4a513788e328e", "deep": "a9494e2e1ad95bcf"}
    assert {depth: hashed(case.id for case in each) for depth, each in cases.items()} == ids
    assert hashed((case.id, digest(SUITE.inflate(case, 0))) for case in cases["standard"]) == "a69189a24aa5a6d9"


def test_another_process_and_seed_list_the_same_programs_and_eager_torch_passes_them():
    query = "op:attention,copy_ dtype:float16,int64"
    with supervisor("graphs", seed=7) as started:
        found = results(started, query)
        quick = listed(started, query, "quick")
    groups = dict.fromkeys(case.group for case, _ in found)
    assert [case for case, _ in found] == [case for group in groups for case in SUITE.cases(group, "standard", bool)]
    assert set(quick) < {case for case, _ in found}
    assert {result.verdict.status for _, result in found} == {"pass"}
    assert sum(result.digest != digest(SUITE.inflate(case, 0)) for case, result in found) > 0.9 * len(found)


def test_a_key_always_gives_one_program_and_its_recipe_holds_all_of_it():
    group = Group("graphs", "cumsum", "float32")
    one, again, other = (SUITE.generated(group, key) for key in ("explored.1.1", "explored.1.1", "explored.2.1"))
    assert one == again and one.recipe != other.recipe
    assert Recipe.loads(one.recipe[1]).dumps() == one.recipe[1]
    assert "cumsum" in SUITE.inflate(one, 0).program.source


def test_no_program_makes_up_the_offsets_of_an_operator():
    group = Group("graphs", "nn.functional.embedding_bag", "float32")
    drawn = [case.recipe[1] for n in range(6) if (case := SUITE.generated(group, str(n)))]
    assert drawn and not any("offsets=x" in text for text in drawn)


def test_only_a_pointwise_op_may_read_the_tensor_that_it_writes():
    drawn = [SUITE.generated(Group("graphs", "masked_scatter_", "float32"), str(n)) for n in range(12)]
    steps = [x.text for case in filter(None, drawn) for x in Recipe.loads(case.recipe[1]).graph.steps]
    writes = [found for text in steps if (found := re.fullmatch(r"(\w+)\.masked_scatter_\(\w+, (\w+)\)", text))]
    assert len(writes) > 8 and all(found[1] != found[2] for found in writes)


@pytest.fixture(scope="module")
def standard():
    return generated("standard")


@pytest.mark.slow
def test_standard_draws_on_hundreds_of_operators_and_every_axis(standard):
    graphs = [Recipe.loads(case.recipe[1]).graph for case in standard]
    assert {len(graph.steps) for graph in graphs} <= set(range(2, 21))
    assert len({step.op.removesuffix("_") for graph in graphs for step in graph.steps}) > 300
    assert len({case.id.lower() for case in standard}) == len(standard)
    assert all(re.fullmatch(r"[\w./-]+", case.id) for case in standard)
    axes = Counter(value for case in standard for value in (case.variant, case.shape, case.args))
    sequences = {f"other_{what}" for what in ("sizes", "strides", "scalars", "aliasing")}
    assert axes.keys() > {"backward", "symbolic", "static", "autocast", "aliased", *sequences}
    assert min(axes.values()) >= 10


@pytest.mark.slow
def test_standard_composes_most_pairs_of_index_maps_and_writes_in_every_order(standard):
    composed, written, after_use = set(), set(), 0
    for case in standard:
        graph, makers, writers = Recipe.loads(case.recipe[1]).graph, {}, {}
        for step in graph.steps:
            if case.op == "index_maps" and graph.symbolic:
                composed.update((makers.get(name), step.op) for name in step.operands)
            makers.update(dict.fromkeys(step.results, step.op))
            written.add((writers.get(step.target), step.op))
            writers[step.target] = step.op if step.target else None
        last = graph.steps[-1].target
        after_use += bool(graph.differentiated) and any(last in x.operands for x in graph.steps if not x.target)
    maps = "flip repeat repeat_interleave roll slice constant_pad_nd".split()
    assert composed >= set(product(maps, repeat=2))
    assert written >= set(product(["copy_", "index_put_", "add_"], repeat=2))
    assert after_use >= 10


@pytest.mark.slow
def test_eager_torch_fails_no_program_and_nearly_all_are_judged(standard):
    older = [case for group in SUITE.groups() for case in released.cases(group, "standard")]
    verdicts = {case.id: evaluate(SUITE.inflate(case, 0), Cpu(BackendOptions())) for case in standard + older}
    assert {id: verdict for id, verdict in verdicts.items() if verdict.status not in ("pass", "unjudged")} == {}
    assert sum(verdicts[case.id].status == "pass" for case in standard) > 0.95 * len(standard)
    assert {verdicts[case.id].status for case in older} == {"pass"}


# Compiling every program for every rule would take an hour. So each rule gets those whose id, axes and text match this.
WHERE = {
    "attention_ignores_the_axis": r"/attention/.*\.softmax\((-2|0|1|2)\)",
    "bias_fusion_ignores_beta": r"addmm\([^)]*beta=(0\.5|2)",
    "activation_overwrites_a_shared_input": r"/(linear|convolution)/.*(relu|tanh|sigmoid|silu)\(",
    "norm_folding_ignores_eps": r"False, eps=0\.5",
    "padding_fusion_ignores_the_value": r"/padding/.*value=.*(conv|@)",
    "cat_of_split_ignores_the_order": r"/split_cat/.*split.*cat\(\[v[2-9]",
    "neutral_element_returns_the_input": r"/identity/.* = \w+ ([*/] 1|[-+] 0)(\.0)?\"",
    "write_with_gaps_is_dropped": r"\"x\d+\[[^x\]]*::[23][^x\]]*\] = ",
    "cast_there_and_back_is_dropped": r"(v\d+) = \w+\.to\(torch\.(int|bool)\w*\).*\1\.to\(torch\.float",
    "symbolic_roll_goes_backwards": r" symbolic .*roll\(",
    "gradient_of_a_broadcast_is_a_mean": r"/backward static",
    "autocast_is_lost": r" autocast .*\"around\"",
    "scalars_are_baked_in": r"/sequence static other_scalars",
    "loops_stop_at_the_first_size": r"/sequence static other_sizes",
    "recompilation_ignores_strides": r"/sequence static other_strides",
    "aliased_inputs_are_copied": r"static (aliased|other_aliasing)",
}
# `standard` catches all the others.
NEEDS_DEEP = {"norm_folding_ignores_eps": "convolution"}


@pytest.mark.slow
@pytest.mark.parametrize("rule", wrong_rewrites.RULES)
def test_a_planted_rule_is_caught(standard, rule):
    def described(case):
        return f"{case.id} {case.shape} {case.args} {case.recipe[1]}"

    def status(case, *rules):
        wrong_rewrites.chosen = wrong_rewrites.only(*rules)
        backend = Compile(BackendOptions(hook=f"{wrong_rewrites.__name__}:chosen"))
        backend.earlier_stages = tuple
        return evaluate(SUITE.inflate(case, 0), backend).status

    likely = sorted((x for x in standard if re.search(WHERE[rule], described(x))), key=lambda x: len(x.recipe[1]))
    if op := NEEDS_DEEP.get(rule):
        deeper = filter(None, (SUITE.generated(Group("graphs", op, "float32"), str(n)) for n in range(300)))
        likely = (x for x in deeper if re.search(WHERE[rule], described(x)))
    assert any(status(case, rule) == "fail" and status(case) == "pass" for case in likely)


@pytest.mark.slow
def test_aot_eager_fails_only_where_plain_torch_shows_a_difference(standard):
    def outcome(call, function):
        args = list(map(InputCopier(torch.clone), call.args))
        returned = [*(call.program.drive(function, *args) if call.program.drive else function(*args)), *args]
        memory = [x.untyped_storage().data_ptr() for x in returned]
        return returned, [memory.index(x) for x in memory]

    backend = Compile(BackendOptions(hook="aot_eager"))
    backend.earlier_stages = tuple
    calls = [SUITE.inflate(case, 0) for case in standard[::20]]
    statuses = [evaluate(call, backend).status for call in calls]
    assert statuses.count("pass") > 0.9 * len(calls)
    for call in (x for x, status in zip(calls, statuses, strict=True) if status == "fail"):
        eager = outcome(call, call.program.function)
        torch.compiler.reset()
        compiled = torch.compile(call.program.function, backend="aot_eager", dynamic=call.program.dynamic)
        with pytest.raises((AssertionError, RuntimeError, IndexError)):
            torch.testing.assert_close(outcome(call, compiled), eager)


def test_torchs_graph_caches_are_on_only_for_a_program_that_calls_itself():
    def compiler(graph, inputs):
        seen.append(torch._inductor.config.fx_graph_cache)
        return graph.forward

    drawn = (SUITE.generated(Group("graphs", "neg", "float32"), str(n)) for n in range(200))
    for variant, is_on in (("sequence", True), ("program", False)):
        backend, seen = Compile(BackendOptions(hook="eager")), []
        backend._compiler = compiler
        case = next(x for x in drawn if x and (x.variant, x.shape, x.args != "aliased") == (variant, "static", True))
        assert evaluate(SUITE.inflate(case, 0), backend).status == "pass" and set(seen) == {is_on}
