"""Draws a whole program around one operator or motif.

Each program uses a random few of the kinds of step (swarm testing). A bug that needs three writes to one buffer is then
met far more often than if every program had a little of everything.
"""

import json
import random
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Literal

from torch import Tensor

from . import catalog, index_maps, sequences, steps
from .buffers import Buffer
from .builder import Builder, Plan
from .calls import draw_call, example_input
from .graph import AUTOCAST_DTYPE, Argument, Graph
from .motifs import MOTIFS, draw_motif
from .sequences import CHANGES, Inputs
from .trial import Rejected, try_call

MIN_STEPS, MAX_STEPS = 2, 20
# Simplifying the symbolic indices of a longer program can take minutes, and a sequence is compiled several times.
_MAX_COSTLY_STEPS = 11
# How many steps are drawn. One draw may add several, such as a constant and its use.
_LENGTHS, _MOST_STEPS_BEFORE, _STEPS_AFTER_MOTIF = (2, 4, 6, 8, 10, 12, 14, 16, 18), 4, (0, 0, 1, 3)
_MOST_STEPS_IN_A_DRAW = 3
# Some sizes are unrolled, some fill a vector exactly or leave a tail, and some change how a reduction is split.
_SIZES = (2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 16, 17, 33)
_LONG_SIZES = (130, 1025, 4100)
_HALVES, _INTEGERS = ("float16", "bfloat16"), ("int64", "int32", "bool", "uint8", "int8")
_FLOATS = ("float32", "float64", *_HALVES)
# How often a program has each feature.
_BACKWARD, _SYMBOLIC, _AUTOCAST, _MIXED, _ALIASED = 0.2, 0.25, 0.06, 0.25, 0.25
# Writes are one kind of step, and all that a compiler must keep in order. This share of programs is about them.
_WRITING = 0.15
# This share of the programs that are differentiated end in a loss, as those that train a model do.
_LOSS = 0.5
# This share of programs end by writing to their inputs: of those that are not differentiated, and of those that are.
_STATEFUL, _MOST_STATE_UPDATES = {False: 0.06, True: 0.4}, 3
_SEQUENCES = {None: 0.86, "other_sizes": 0.05, "other_strides": 0.02, "other_scalars": 0.04, "other_aliasing": 0.03}
# How often a whole program, its operator, and any other step are drawn before the generator gives up.
_PROGRAM_TRIES, _FOCUS_TRIES, _STEP_TRIES = 12, 4, 4


@dataclass(frozen=True)
class Recipe:
    """A program and how to make its inputs."""

    graph: Graph
    buffers: dict[str, Buffer]

    def dumps(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @staticmethod
    def loads(text: str) -> "Recipe":
        record = json.loads(text)
        buffers = {name: Buffer(**x | {"shape": tuple(x["shape"])}) for name, x in record["buffers"].items()}
        return Recipe(Graph.from_json(record["graph"]), buffers)

    def draw(self, seed: object) -> dict[str, Tensor]:
        return {name: self.buffers[name].draw(name, seed) for name in self.graph.buffers}


@dataclass(frozen=True)
class Focus:
    """What the programs of a group are built around."""

    #: Adds it to a program, if possible on the latest value.
    draw: Callable[[Builder], None]
    #: Adds an input that suits it. One of several steps makes its own.
    start: Callable[[Builder], str] | None
    weight: float
    takes: Callable[[str], bool]
    #: How often its programs have symbolic sizes.
    symbolic: float = _SYMBOLIC


# A motif has many near misses to cover, and the other statements stand for several operators each.
_MOTIF_WEIGHT, _STATEMENT_WEIGHT = 125, 14
# Attention is the longest, and is usually written in several ways, each with its own misses.
_MOTIF_WEIGHTS = {"attention": 220}
# Index maps go wrong in triples, of which there are hundreds. Writes go wrong in pairs, of which there are dozens.
_INDEX_MAPS_WEIGHT, _WRITES_WEIGHT = 270, 170


def _any_input(builder: Builder) -> str:
    return builder.new_input(builder.shape(builder.rng.choice([1, 2, 2, 2, 3, 3, 4])))


def _index_tree(builder: Builder) -> None:
    builder.current = builder.new_input(
        builder.shape(builder.rng.choice([1, 2] if builder.plan.sizes_vary else [2, 3]))
    )
    # Many maps of an input only change its strides, and need no code.
    if builder.chance(0.7):
        steps.call_of_family("pointwise", builder, builder.current)
    index_maps.tree(builder, builder.current)


@cache
def focuses() -> dict[str, Focus]:
    def of_operator(x: catalog.Operator, in_place: bool) -> Focus:
        def draw(builder: Builder) -> None:
            draw_call(builder, x, builder.current, in_place)

        return Focus(draw, lambda builder: example_input(builder, x), x.weight / (3 if in_place else 1), x.takes)

    def of_statement(draw: steps.Draw) -> Focus:
        return Focus(lambda builder: draw(builder, builder.current), _any_input, _STATEMENT_WEIGHT, bool)

    def of_motif(name: str) -> Focus:
        takes = _FLOATS.__contains__ if name not in ("split_cat", "identity") else bool
        # Few rewrite rules fire if sizes are symbolic.
        return Focus(partial(draw_motif, name), None, _MOTIF_WEIGHTS.get(name, _MOTIF_WEIGHT), takes, symbolic=0.1)

    return {
        **{name: of_operator(x, False) for name, x in catalog.operators().items()},
        **{f"{x.name}_": of_operator(x, True) for x in catalog.in_place_operators() if x.is_core},
        **{name: of_motif(name) for name in MOTIFS},
        # With static sizes, most of a composed index folds to constants.
        "index_maps": Focus(_index_tree, None, _INDEX_MAPS_WEIGHT, bool, symbolic=0.8),
        "writes": Focus(steps.write_runs, None, _WRITES_WEIGHT, bool),
        "slice": of_statement(steps.slicing),
        "copy_": of_statement(steps.copying),
        "index_put_": of_statement(partial(steps.assignment, gathers=True)),
        "to": of_statement(steps.cast),
    }


def generate(op: str, dtype: str, key: str) -> tuple[Recipe, str | None] | None:
    """The program that has this key, and how its later calls differ. It is the same on every machine."""
    rng, focus = random.Random(f"{op} {dtype} {key}"), focuses()[op]
    # The other dtypes have few programs, so they start further on than float32.
    serial = int(key.rpartition(".")[2]) + (0 if dtype == "float32" else rng.randrange(100))
    (change,) = rng.choices(list(_SEQUENCES), list(_SEQUENCES.values()))
    plan = _draw_plan(rng, focus, serial, dtype, change)
    for turn in range(_PROGRAM_TRIES):
        try:
            return _draw_program(Builder(plan, rng), focus, change), change
        except Rejected:
            # Features that make a program hard to draw get several tries, or they would be rare.
            if turn % 3 == 2:
                (change,) = rng.choices(list(_SEQUENCES), list(_SEQUENCES.values()))
                plan = _draw_plan(rng, focus, serial, dtype, change)
    return None


def _draw_plan(rng: random.Random, focus: Focus, serial: int, dtype: str, change: str | None) -> Plan:
    is_float = dtype in _FLOATS
    sizes = rng.sample(_SIZES, rng.choice([1, 2, 2, 3]))
    sizes += [rng.choice(_LONG_SIZES)] if rng.random() < 0.06 else [1] if rng.random() < 0.1 else []
    backward = is_float and change != "other_aliasing" and rng.random() < _BACKWARD
    symbolic = rng.random() < (0.5 if change == "other_sizes" else 0.1 if change else focus.symbolic)
    places: list[Literal["inside", "around"]] = ["inside", "around"]
    autocast = rng.choice(places) if dtype == "float32" and rng.random() < _AUTOCAST else None
    # The judge rounds to one narrow format, and neither 16-bit dtype holds the other.
    half = AUTOCAST_DTYPE if autocast else dtype if dtype in _HALVES else rng.choice(_HALVES)
    others = [x for x in ("float32", "float64", half, half, *_INTEGERS) if x != dtype]
    return Plan(
        serial,
        dtype,
        tuple(rng.sample(others, 2)) if rng.random() < _MIXED else (),
        tuple(sizes),
        strided=rng.choice([0, 0, 0.5]),
        parametric=0.8 if change == "other_scalars" else 0.3 if symbolic and rng.random() < 0.3 else 0,
        # At a tie, a gradient is a convention.
        grid=not backward and rng.random() < (0.4 if dtype == "float32" else 0.7),
        backward=backward,
        symbolic=symbolic,
        sizes_vary=symbolic or change == "other_sizes",
        has_several_graphs=backward or bool(change),
        autocast=autocast,
    )


def _draw_kinds(builder: Builder, change: str | None) -> dict[str, float]:
    """The kinds of step for one program, with their weights. Each feature brings the kinds that it is about."""
    plan, names = builder.plan, [name for name in steps.KINDS if name not in ("cast", "number")]
    chosen = set(builder.rng.sample(names, builder.rng.choice([1, 1, 2, 2, 3, 4, len(names)])))
    needs = {
        "cast": plan.mixes,
        "number": plan.parametric,
        "pointwise": plan.backward or change == "other_aliasing" or len(chosen) == 1 or plan.sizes_vary,
        "mutation": change == "other_aliasing" or (plan.backward and builder.chance(0.5)),
        "reindexing": plan.sizes_vary and builder.chance(0.6),
        "other": plan.autocast,
    }
    if builder.chance(_WRITING):
        chosen = {"mutation", builder.rng.choice(names)}
    return {name: weight for name, (_, weight) in steps.KINDS.items() if name in chosen or needs.get(name)}


def _draw_program(builder: Builder, focus: Focus, change: str | None) -> Recipe:
    rng, kinds = builder.rng, _draw_kinds(builder, change)
    longest = _MAX_COSTLY_STEPS if builder.plan.sizes_vary or change else MAX_STEPS

    def add_steps(count: int) -> None:
        goal = min(len(builder.steps) + count, longest - _MOST_STEPS_IN_A_DRAW)
        for _ in range(count):
            (kind,) = rng.choices(list(kinds), list(kinds.values()))
            if len(builder.steps) < goal:
                builder.attempt(lambda: steps.KINDS[kind][0](builder, steps.any_value(builder)), _STEP_TRIES)  # noqa: B023

    def on_new_input() -> None:
        builder.current = focus.start(builder) if focus.start else ""
        focus.draw(builder)

    is_motif = focus.start is None
    length = rng.choice(_LENGTHS)
    if focus.start is not None:
        builder.current = focus.start(builder)
        add_steps(rng.randrange(min(length, _MOST_STEPS_BEFORE)))
    if not any(builder.attempt(draw, _FOCUS_TRIES) for draw in (partial(focus.draw, builder), on_new_input)):
        raise Rejected("the operator fits nothing")
    add_steps(rng.choice(_STEPS_AFTER_MOTIF) if is_motif else max(length - len(builder.steps), 1))
    if builder.plan.backward and builder.chance(_LOSS) and len(builder.steps) < longest:
        builder.attempt(partial(steps.loss, builder, builder.current))
    for _ in range(_MOST_STATE_UPDATES if builder.chance(_STATEFUL[builder.plan.backward]) else 0):
        if len(builder.steps) <= MAX_STEPS - _MOST_STEPS_IN_A_DRAW:
            builder.attempt(partial(steps.state_update, builder), _STEP_TRIES)
    if not MIN_STEPS <= len(builder.steps) <= MAX_STEPS:
        raise Rejected("it is too short or too long")
    return _with_calls(builder, _with_outputs(builder), change)


def _with_outputs(builder: Builder) -> Graph:
    """The program so far, called once."""
    plan, computed = builder.plan, [name for step in builder.steps for name in step.results]
    # A value that is also returned cannot be fused away or overwritten, so most programs return few.
    share = builder.rng.choice([0, 0, 0, 0.15, 0.4])
    needed = (*builder.unread(), *builder.returned)
    outputs = [x for x in computed if x in needed or (x not in builder.internal and builder.chance(share))]
    outputs += [builder.current] if not outputs else []
    given = {name: Argument(name) for name in builder.buffers}
    given |= {name: Argument(repr(x)) for name, x in builder.numbers.items()}
    graph = Graph(
        tuple(builder.steps), tuple(outputs), (given,), tuple(builder.differentiated), plan.symbolic, plan.autocast
    )
    graph = graph.without_unused_parameters()
    if plan.backward and not graph.differentiated:
        raise Rejected("nothing is differentiated")
    return graph


def _recipe_of(graph: Graph, calls: list[Inputs]) -> Recipe:
    renamed = [inputs.renamed(n) for n, inputs in enumerate(calls)]
    buffers = {name: buffer for inputs in renamed for name, buffer in inputs.buffers.items()}
    return Recipe(replace(graph, calls=tuple(inputs.arguments for inputs in renamed)), buffers)


def _with_calls(builder: Builder, graph: Graph, change: str | None) -> Recipe:
    first = Inputs(dict(graph.calls[0]), {name: builder.buffers[name] for name in graph.buffers})
    calls: list[Inputs] = []

    def add_call(draw: Callable[[], Inputs]) -> None:
        if (inputs := draw()) in calls:
            raise Rejected("an earlier call is the same")
        recipe = _recipe_of(graph, [*calls, inputs])
        try:
            try_call(recipe.graph, recipe.draw(0), len(calls))
        except ValueError as error:
            raise Rejected(str(error)) from error
        calls.append(inputs)

    # A call with overlapping inputs may come first. If the program is called only once, it replaces the plain call.
    if change in (None, "other_aliasing") and builder.chance(_ALIASED):
        builder.attempt(partial(add_call, partial(sequences.other_aliasing, builder, first)), 2)
    if change or not calls:
        add_call(lambda: first)
    if change:
        differ, most = CHANGES[change]
        while len(calls) < most and builder.attempt(partial(add_call, partial(differ, builder, first)), _STEP_TRIES):
            pass
        if len(calls) < 2:
            raise Rejected("no later call is valid")
    return _recipe_of(graph, calls)
