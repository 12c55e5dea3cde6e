"""Chooses which cases to run on a backend that compiles.

A form is a set of cases that differ only in values, so one compilation serves them all. Compiling costs far more than
judging, so each operator gets a quota of forms.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, islice, zip_longest
from operator import attrgetter

from farm.model import Case, Depth, Group
from farm.model.case import NON_INFERENCE_VARIANTS, explored_key_in
from farm.model.query import Query

#: How many forms of each operator a depth compiles.
FORMS: dict[Depth, int] = {"quick": 4, "standard": 128, "deep": 400}

_WEIGHTS = {"float32": 10, "float16": 4, "int64": 4, "bfloat16": 2, "int32": 1.5, "float64": 1.5}
_USUAL_WEIGHT, _COMPLEX_WEIGHT = 1, 0.4
# No operator has this many, so a larger quota would only take longer to divide.
_MOST_FORMS = 100_000


def names_cases(query: Query) -> bool:
    """Whether the query names cases by their full ids. Then no quota applies."""
    return any(t.key == "case" and not t.negated and "*" not in "".join(t.values) for t in query.terms)


def quotas(groups: Iterable[Group], forms: int) -> dict[Group, int]:
    """Divides each operator's quota among its selected dtypes. With fewer dtypes, each gets more forms."""
    by_op: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        by_op[group.suite, group.op].append(group)
    shares: dict[Group, int] = defaultdict(int)
    for siblings in by_op.values():
        # The Sainte-Lague method: each form goes to the dtype that has the fewest for its weight.
        priorities = [(1 / _weight(group), n) for n, group in enumerate(siblings)]
        heapq.heapify(priorities)
        for _ in range(min(forms, _MOST_FORMS)):
            group = siblings[n := priorities[0][1]]
            shares[group] += 1
            heapq.heapreplace(priorities, ((2 * shares[group] + 1) / _weight(group), n))
    return shares


def _weight(group: Group) -> float:
    return _WEIGHTS.get(group.dtype, _COMPLEX_WEIGHT if "complex" in group.dtype else _USUAL_WEIGHT)


def within_quota(cases: Sequence[Case], quota: dict[Group, int] | None, infers_only: bool = False) -> list[Case]:
    """The cases of the chosen forms, with those of one form next to each other. With no quota, all forms."""
    chosen: list[Case] = []
    for group, group_cases in groupby(cases, attrgetter("group")):
        forms: defaultdict[int, list[Case]] = defaultdict(list)
        for case in group_cases:
            # These are `unsupported` at once, so they take none of the quota.
            is_free = infers_only and (case.variant in NON_INFERENCE_VARIANTS or case.layout != "contiguous")
            # An explored program is listed because it has failed before, so it always runs.
            forms[0 if is_free or explored_key_in(case.id) else case.form].append(case)
        chosen += forms.pop(0, [])
        chosen += chain.from_iterable(islice(_ranked(forms.values()), None if quota is None else quota[group]))
    return chosen


def _ranked(forms: Iterable[list[Case]]) -> Iterable[list[Case]]:
    """Takes one form of each kind in turn. Within a kind, the forms with most cases come first.

    Before them all come the sizes at which the generated code changes, so that even a rare dtype meets those.
    """
    kinds: defaultdict[tuple[object, ...], list[list[Case]]] = defaultdict(list)
    loops: list[list[Case]] = []
    for form in sorted(forms, key=len, reverse=True):
        if (case := form[0]).shape == "loop":
            loops.append(form)
            continue
        axes = (case.variant, case.args, case.shape, case.layout)
        unusual = [word for word in axes if word not in ("forward", "sample", "contiguous")]
        kinds[tuple(unusual[:1]) if case.layout not in unusual[:1] else ("layout",)].append(form)
    return filter(None, chain(loops, *zip_longest(*kinds.values())))
