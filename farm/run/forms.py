"""Chooses the cases of a backend that compiles each form of a call, which takes a second or two."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, islice, zip_longest
from operator import attrgetter

from farm.model import Case, Depth, Group
from farm.model.query import Query

#: How many forms of each operator a depth compiles.
FORMS: dict[Depth, int] = {"quick": 4, "standard": 32, "deep": 100}

_WEIGHTS = {"float32": 10, "float16": 4, "int64": 4, "bfloat16": 2, "int32": 1.5, "float64": 1.5}
_USUAL_WEIGHT, _COMPLEX_WEIGHT = 1, 0.4


def names_cases(query: Query) -> bool:
    """Whoever spells out cases wants each of them."""
    return any(t.key == "case" and not t.negated and "*" not in "".join(t.values) for t in query.terms)


def quotas(groups: Iterable[Group], forms: int) -> dict[Group, int]:
    """Shares each operator's forms among its selected dtypes, so that a narrower query goes deeper."""
    by_op: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        by_op[group.suite, group.op].append(group)
    shares: dict[Group, int] = defaultdict(int)
    for siblings in by_op.values():
        # Seats by highest averages: each form goes to the dtype that has least for its weight.
        claims = [(1 / _weight(group), n) for n, group in enumerate(siblings)]
        heapq.heapify(claims)
        for _ in range(min(forms, 100_000)):
            group = siblings[n := claims[0][1]]
            shares[group] += 1
            heapq.heapreplace(claims, ((2 * shares[group] + 1) / _weight(group), n))
    return shares


def _weight(group: Group) -> float:
    return _WEIGHTS.get(group.dtype, _COMPLEX_WEIGHT if "complex" in group.dtype else _USUAL_WEIGHT)


def within_quota(cases: Sequence[Case], quota: dict[Group, int] | None) -> list[Case]:
    """The cases of each group's chosen forms, a form's together. With no quota, of all forms."""
    chosen: list[Case] = []
    for group, members in groupby(cases, attrgetter("group")):
        forms: defaultdict[int, list[Case]] = defaultdict(list)
        for case in members:
            forms[case.form].append(case)
        chosen += forms.pop(0, [])
        chosen += chain.from_iterable(islice(_by_merit(forms.values()), None if quota is None else quota[group]))
    return chosen


def _by_merit(forms: Iterable[list[Case]]) -> Iterable[list[Case]]:
    """Each kind of form in turn. Within a kind, those that serve most cases come first."""
    kinds: defaultdict[tuple[object, ...], list[list[Case]]] = defaultdict(list)
    for form in sorted(forms, key=len, reverse=True):
        case = form[0]
        hard = {axis: getattr(case, axis) for axis in ("variant", "args", "shape", "layout")}
        unusual = [word for word in hard.values() if word not in ("forward", "sample", "contiguous")]
        kinds[tuple(unusual[:1]) if case.layout not in unusual[:1] else ("layout",)].append(form)
    return filter(None, chain.from_iterable(zip_longest(*kinds.values())))
