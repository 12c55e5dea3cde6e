"""Draws new programs until a time budget ends. It prefers those with what a backend has met least."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count, product

from farm.model import Case, Group
from farm.model.case import explored_key
from farm.model.durations import parse_seconds
from farm.model.errors import UsageError

# A round keeps this many programs, which take about a minute to compile, from this many times as many.
_ROUND, _CANDIDATES = 24, 2
# After this many rounds in a row with no program that the query selects, there is taken to be none.
_MOST_EMPTY_ROUNDS = 20
# A seed goes into case ids, so it is short.
_SEEDS = 10**6


@dataclass(frozen=True)
class Exploration:
    #: How long after its start the run may still begin new programs, and the seed that they are drawn from.
    seconds: float
    seed: int

    @staticmethod
    def parse(time: str | None, seed: int | None) -> "Exploration | None":
        """From the options --explore and --explore-seed. Without a seed, each run draws other programs."""
        if time is None and seed is not None:
            raise UsageError("--explore-seed needs --explore, which says for how long to explore.")
        if time is None:
            return None
        return Exploration(
            parse_seconds(time, "--explore", "s"), random.SystemRandom().randrange(_SEEDS) if seed is None else seed
        )


def pairs_of(aten: Iterable[str], axes: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each pair of a program's ATen ops, and each op with each value of an axis."""
    ops = sorted({name.partition(".")[0] for name in aten})
    yield from combinations(ops, 2)
    yield from product(ops, axes)


def axes_of(case: Case) -> tuple[str, ...]:
    return case.dtype, case.variant, case.layout, case.shape, case.args


class Explorer:
    def __init__(self, exploration: Exploration) -> None:
        self._seed = exploration.seed
        self._deadline = time.monotonic() + exploration.seconds
        self._rng = random.Random(exploration.seed)
        self._numbers = count()
        self._has_chosen = self._has_recalled = False
        self._empty_rounds = 0
        #: How many programs have had each pair.
        self._met: Counter[tuple[str, str]] = Counter()

    @property
    def has_given_up(self) -> bool:
        return self._empty_rounds >= _MOST_EMPTY_ROUNDS

    @property
    def has_time(self) -> bool:
        """The first round runs however long the rest of the run has taken."""
        return not self.has_given_up and (not self._has_chosen or time.monotonic() < self._deadline)

    def recall(self, programs: Iterable[tuple[Iterable[str], Iterable[str]]]) -> None:
        """Takes the ops and axes of the programs that one backend has met. A pair is as new as it is to any backend."""
        met = Counter(pair for aten, axes in programs for pair in pairs_of(aten, axes))
        self._met = self._met & met if self._has_recalled else met
        self._has_recalled = True

    def candidates(self, weights: Mapping[Group, float]) -> list[tuple[Group, str]]:
        """The groups and keys of the next programs to choose from."""
        groups = self._rng.choices(list(weights), list(weights.values()), k=_ROUND)
        return [(group, explored_key(self._seed, next(self._numbers))) for group in groups * _CANDIDATES]

    def choose(self, candidates: Collection[Case]) -> Sequence[Case]:
        """Candidates compete only within their group.

        Otherwise a motif would never win: its programs all have the same ops, and differ in their arguments.
        """
        self._has_chosen |= bool(candidates)
        self._empty_rounds = 0 if candidates else self._empty_rounds + 1
        rivals: defaultdict[Group, list[Case]] = defaultdict(list)
        for case in sorted(candidates, key=self._novelty, reverse=True):
            rivals[case.group].append(case)
        chosen = [case for cases in rivals.values() for case in cases[: math.ceil(len(cases) / _CANDIDATES)]]
        for case in chosen:
            self._met.update(pairs_of(case.aten, axes_of(case)))
        return chosen

    def _novelty(self, case: Case) -> float:
        """A long program has more pairs, and costs more, so it is favoured only a little."""
        pairs = list(pairs_of(case.aten, axes_of(case)))
        return float(sum(1 / (1 + self._met[pair]) for pair in pairs) / max(len(pairs), 1) ** 0.75)
