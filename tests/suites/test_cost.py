"""What keeps listing and running an operator cheap: its allowance, what is planned, and the cache of samples."""

from farm import Group
from farm.suites import ops
from farm.suites.ops.bounded_cache import bounded_cache
from farm.suites.ops.hard.cost import CostedCase, within_allowance
from farm.suites.ops.hard.mutation import Mutation


def cases(count, cost, **axes):
    return [CostedCase(Mutation(f"t{n}", "float32", **axes), "float32", cost) for n in range(count)]


def test_cases_within_the_allowance_all_stay():
    assert within_allowance(given := cases(100, 2, values="nan"), 200) == given


def test_over_the_allowance_each_kind_keeps_a_share_and_cheap_single_levels_the_largest():
    singles, pairs = cases(1000, 1, values="nan"), cases(1000, 1, values="nan", variant="out")
    dear = cases(1000, 25, shape="long")
    kept = within_allowance(singles + pairs + dear, 5000)
    assert 4900 < sum(case.cost for case in kept) <= 5000
    counts = [len({*map(id, kind)} & {*map(id, kept)}) for kind in (singles, pairs, dear)]
    assert counts[0] > counts[1] > counts[2] > 100


def test_the_cache_keeps_the_latest_answers_that_fit_and_one_that_does_not():
    asked = []

    @bounded_cache(10, len, at_least=1)
    def text(length):
        asked.append(length)
        return "x" * length

    for length in (50, 50, 4, 5, 4, 3, 4, 5, 50):
        assert len(text(length)) == length
    assert asked == [50, 4, 5, 3, 5, 50]


def test_the_cases_of_a_dtype_do_not_depend_on_which_dtypes_were_listed_before():
    def listed(*dtypes):
        ops._planned.cache_clear()
        return {x: ops.OpsSuite().cases(Group("ops", "tril", x), "standard", lambda variant: True) for x in dtypes}

    alone = listed("float32")
    assert list(ops._planned("tril", "float32", "standard")) == ["float32"]
    assert listed("float32", "int64") == listed("int64", "float32") == alone | listed("int64")
