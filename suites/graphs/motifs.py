"""The patterns that compilers rewrite, and their near misses.

A motif is written once, with a choice at each point where a program could stray from the pattern. A program takes the
usual option at every choice but one, or now and then two. A rewrite rule that checks too little then fires where it
must not. With more misses, one of them would mostly keep the rule from firing at all.
"""

import math
from collections.abc import Callable, Collection
from typing import TypeVar

from . import catalog
from .builder import Builder, literal
from .calls import draw_call
from .graph import Rounding
from .steps import call_of_family
from .trial import Rejected, dtype_name

T = TypeVar("T")
_F = "torch.nn.functional"
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*"}
# How often a program strays in a second choice, and how often it may use an intermediate value again.
_FURTHER_MISS = 0.2
# How often the miss is drawn by chance and not by turn. The one whose turn it is may be invalid.
_OUT_OF_TURN = 0.15
# Products of longer rows would leave the range that a program must stay in.
_LONGEST_ROW = 40


class Motif:
    """Draws one instance of a pattern. Its misses are numbered as they are offered, and it takes those in `missed`."""

    def __init__(self, builder: Builder, missed: Collection[int]) -> None:
        self.builder = builder
        self.pick = builder.rng.choice
        self.offered = 0
        self._missed = missed

    def usually(self, usual: T, *misses: T) -> T:
        first, self.offered = self.offered, self.offered + len(misses)
        return next((miss for number, miss in enumerate(misses, first) if number in self._missed), usual)

    def sizes(self, rank: int) -> list[int]:
        return [min(self.pick(self.builder.plan.sizes), _LONGEST_ROW) for _ in range(rank)]

    def input(self, *shape: int) -> str:
        return self.builder.new_input(shape)

    def step(self, op: str, expression: str, rounding: Rounding = "often") -> str:
        value: str = self.builder.emit(op, expression, rounding)
        if self.builder[value].is_floating_point() and self.builder.plan.mixes and self.builder.chance(0.2):
            other = self.builder.emit("to", f"{value}.to(torch.{self.pick(self.builder.plan.mixes)})", "exact")
            return self.builder.emit("to", f"{other}.to({self.builder[value].dtype})", "exact")
        return value

    def number(self, usual: float) -> str:
        return f"({text})" if " " in (text := literal(self.builder.number(True, usual))) else text

    def activation(self, x: str) -> None:
        names = ("relu", "gelu", "silu", "leaky_relu", "hardtanh", "hardswish", "hardsigmoid", "relu6")
        name = self.pick([*(f"nn.functional.{name}" for name in names), "tanh", "sigmoid"])
        if self.usually(False, True):
            call_of_family("pointwise", self.builder, x)
        elif self.builder.chance(0.8):
            draw_call(self.builder, catalog.operators()[name], x)
        self.builder.returned += self.usually([], [x])

    def arithmetic(self, x: str, y: str, usual: str) -> str:
        op = self.usually(usual, "add", "sub", "mul")
        x, y = self.usually((x, y), (y, x)) if op == "sub" or not self.builder.chance(0.3) else (y, x)
        if (
            op != "mul"
            and y in self.builder.trial.memory
            and x in self.builder.trial.memory
            and self.usually(False, True)
        ):
            return self.step(op, f"torch.{op}({x}, {y}, alpha={self.pick([2, -1, 0.5, 0])})")
        return self.step(op, f"{x} {_SYMBOLS[op]} {y}", "once")


def attention(m: Motif) -> None:
    batch, (rows, width) = m.pick([[2, 2], [2, 2], [2, 3], [1, 2], [2]]), m.sizes(2)
    keys = m.pick([rows, rows, m.sizes(1)[0]])
    q, k, v = (m.input(*batch, length, width) for length in (rows, keys, keys))
    if len(batch) == 2 and m.builder.chance(0.3):
        order = m.usually((0, 2, 1, 3), (2, 0, 1, 3), (0, 2, 3, 1))
        q, k, v = (m.input(batch[0], length, batch[1], width) for length in (rows, keys, keys))
        q, k, v = (m.step("permute", f"{x}.permute{order}", "moves") for x in (q, k, v))
    scale = m.pick([math.sqrt(width), 2.0, m.usually(4.0, -2.0, 1.0)])
    where = m.pick(["divided", "divided", "multiplied", "query", "none"])
    q = m.step("div.no_rounding_mode", f"{q} / {m.number(scale)}") if where == "query" else q
    dims = m.usually(m.pick([(-2, -1), (-1, -2)]), (-1, -1), (0, 1))
    scores = m.step("matmul", f"{q} @ {m.step('transpose', f'{k}.transpose{dims}', 'moves')}")
    if where in ("divided", "multiplied"):
        factor = m.number(scale if where == "divided" else 1 / scale)
        factor = m.builder.new_input(m.pick([[], [keys]]), bounds=(1, 3)) if m.usually(False, True) else factor
        scores = m.step(
            *(
                ("div.no_rounding_mode", f"{scores} / {factor}")
                if where == "divided"
                else ("mul", f"{scores} * {factor}")
            )
        )
    mask_shape = m.usually(m.pick([[rows, keys], [batch[0], *[1] * len(batch), keys]]), [rows, 1], [keys])
    masking = m.pick(["none", "none", "none", "added", "filled"])
    if masking == "added":
        scores = m.arithmetic(scores, m.input(*mask_shape), "add")
    elif masking == "filled":
        mask = m.builder.new_input(mask_shape, "bool")
        scores = m.step("masked_fill", f"{scores}.masked_fill({mask}, {m.usually(-1000.0, 0.0, -1.0)})", "exact")
    last = len(batch) + 1
    dim = m.usually(m.pick([-1, last]), -2, last - 1, 0, 1)
    weights = m.step(op := m.usually("softmax", "log_softmax"), f"{scores}.{op}({dim})")
    if m.builder.chance(0.2):
        weights = m.step("nn.functional.dropout", f"{_F}.dropout({weights}, 0.5, training=False)", "moves")
    m.step("matmul", f"{weights} @ {m.usually(v, k)}")


def linear(m: Motif) -> None:
    rows, inner, columns = m.sizes(3)
    x = m.input(*m.pick([[rows], [rows], [2, rows]]), inner)
    bias = m.input(*m.usually(m.pick([[columns], [rows, columns]]), [rows, 1], [], [1, columns], [2, rows, columns]))
    form = m.pick(["matmul", "matmul", "linear", "addmm", "addmm", "two"])
    if form == "linear":
        y = m.step("nn.functional.linear", f"{_F}.linear({x}, {m.input(columns, inner)}, {bias})")
    elif form == "addmm":
        options = m.usually("", ", beta=0.5", ", alpha=2", ", beta=0", ", alpha=-1, beta=2")
        y = m.step("addmm", f"torch.addmm({bias}, {m.input(rows, inner)}, {m.input(inner, columns)}{options})")
    else:
        y = m.step("matmul", f"{x} @ {m.input(inner, columns)}")
        if form == "two":
            other = m.pick([x, m.input(*m.usually([rows], [1]), inner)])
            bias = m.step("matmul", f"{other} @ {m.input(inner, columns)}")
        y = m.arithmetic(y, bias, "add")
    m.activation(y)


def _convolve(m: Motif, x: str) -> str:
    channels, rank = m.builder[x].shape[1], m.builder[x].dim() - 2
    groups, kernel = m.usually(1, channels), m.pick([1, 2, 3, 3])
    outputs = m.pick([channels, channels * 2])
    name = m.usually(f"conv{rank}d", f"conv_transpose{rank}d")
    shape = (channels, outputs // groups) if "transpose" in name else (outputs, channels // groups)
    weight = m.builder.new_input([*shape, *[kernel] * rank], bounds=(-1, 1))
    options = f"stride={m.pick([1, 1, 2])}, padding={m.pick([0, 1])}, dilation={m.usually(1, 2)}, groups={groups}"
    return m.step(f"nn.functional.{name}", f"{_F}.{name}({x}, {weight}, {m.pick([None, m.input(outputs)])}, {options})")


def _image(m: Motif) -> str:
    side = min(m.sizes(1)[0] + 2, 9)
    return m.input(m.pick([1, 2]), m.pick([2, 3, 4, 8]), *[side] * m.pick([1, 2, 2, 2]))


def convolution(m: Motif) -> None:
    y = _convolve(m, _image(m))
    shape = m.builder[y].shape
    norm = m.pick(["batch_norm", "batch_norm", "group_norm", "scale"])
    weight, bias = (m.usually(m.input(shape[1]), "None") for _ in "wb")
    if norm == "batch_norm":
        statistics = f"{m.input(shape[1])}, {m.builder.new_input([shape[1]], bounds=(0.5, 2))}"
        statistics, training = m.usually((statistics, False), ("None, None", True))
        y = m.step(
            "nn.functional.batch_norm",
            f"{_F}.batch_norm({y}, {statistics}, {weight}, {bias}, {training}, eps={m.usually(1e-5, 0.5)})",
        )
    elif norm == "group_norm":
        y = m.step("nn.functional.group_norm", f"{_F}.group_norm({y}, {m.pick([1, shape[1]])}, {weight}, {bias})")
    else:
        by_channel = [shape[1], *[1] * (len(shape) - 2)]
        y = m.arithmetic(y, m.input(*m.usually(by_channel, [shape[-1]], list(shape), [])), m.pick(["mul", "add"]))
    m.activation(y)


def split_cat(m: Motif) -> None:
    builder = m.builder
    x = m.input(*(shape := [max(size, 3) for size in m.sizes(m.pick([2, 3]))]))
    dim, pieces = builder.rng.randrange(-len(shape), len(shape)), m.pick([2, 3])
    sections = m.pick([-(-shape[dim] // pieces), [1, shape[dim] - 1], [shape[dim] - 2, 1, 1]])
    op, argument = m.pick([("split", sections), ("split", sections), ("chunk", pieces), ("unbind", None)])
    if op == "unbind":
        x = m.input(*(pieces if n == dim % len(shape) else size for n, size in enumerate(shape)))
    builder.emit(op, f"{x}.{op}({'' if argument is None else f'{argument}, '}{dim})", "moves")
    parts = list(builder.steps[-1].results)
    if builder.chance(0.4):
        function = m.pick(["relu", "tanh", "neg"])
        parts = [m.step(name := m.usually(function, "abs"), f"{part}.{name}()") for part in parts]
    parts = m.usually(parts, parts[::-1], parts[1:], parts[:-1], [*parts, parts[0]], [*parts[1:], parts[0]])
    if m.usually(False, True):
        parts.insert(builder.rng.randrange(len(parts) + 1), m.input(*builder[parts[0]].shape))
    join = m.usually(*(("stack", "cat") if op == "unbind" else ("cat", "stack")))
    y = m.step(join, f"torch.{join}([{', '.join(parts)}], {m.usually(dim, 0, -1, 1)})", "moves")
    if builder.chance(0.4):
        builder.emit("split", f"{y}.split({m.usually(sections, 1, 2)}, {m.usually(dim, 0, -1)})", "moves")


def padding(m: Motif) -> None:
    mode = m.usually("", ", value=1.0", ", value=-0.5", ", mode='reflect'", ", mode='replicate'", ", mode='circular'")
    if m.builder.chance(0.4):
        rows, inner, columns = m.sizes(3)
        more = m.pick([1, 2, 3])
        a = m.step(
            "nn.functional.pad.constant",
            f"{_F}.pad({m.input(rows, inner)}, {m.usually((0, more), (more, 0))}{mode})",
            "exact",
        )
        b = m.step(
            "nn.functional.pad.constant",
            f"{_F}.pad({m.input(inner, columns)}, {m.usually((0, 0, 0, more), (0, 0, more, 0))}{mode})",
            "exact",
        )
        m.step("matmul", f"{a} @ {b}")
        return
    x = _image(m)
    rank = m.builder[x].dim() - 2
    widths = m.usually((1, 1) * rank, (0, 1) * rank, (2, 1) + (0, 0) * (rank - 1), (-1, 1) * rank, (1, 1) * (rank + 1))
    x = m.step("nn.functional.pad.constant", f"{_F}.pad({x}, {widths}{mode})", "exact")
    if m.builder.chance(0.7):
        _convolve(m, x)
    else:
        m.step(
            f"nn.functional.avg_pool{rank}d",
            f"{_F}.avg_pool{rank}d({x}, {m.pick([2, 3])}, {m.pick([1, 2])}, {m.pick([0, 1])})",
        )


def normalisation(m: Motif) -> None:
    """Softmax, layer norm and RMS norm, written out."""
    x = m.input(*[max(size, 3) for size in m.sizes(m.pick([2, 2, 3]))])
    dim = m.pick([-1, -1, 0, 1])

    def reduce(value: str, op: str) -> str:
        return m.step(op, f"{value}.{op}({m.usually(dim, 0, -1, -2)}, keepdim={m.usually(True, False)})")

    form = m.pick(["softmax", "layer", "rms"])
    if form == "softmax":
        powers = m.step("exp", f"{m.arithmetic(x, reduce(x, m.usually('amax', 'amin', 'mean')), 'sub')}.exp()")
        m.step("div.no_rounding_mode", f"{powers} / {reduce(powers, m.usually('sum', 'mean', 'amax'))}")
        return
    centred = m.arithmetic(x, reduce(x, "mean"), "sub") if form == "layer" else x
    squares = m.step("pow", f"{m.usually(centred, x)} ** {m.usually(2, 4)}")
    variance = m.step("add", f"{reduce(squares, m.usually('mean', 'sum'))} + {m.number(m.usually(1e-5, 0.5))}", "once")
    scaled = m.arithmetic(centred, m.step(op := m.usually("rsqrt", "sqrt", "reciprocal"), f"{variance}.{op}()"), "mul")
    m.arithmetic(scaled, m.input(m.builder[scaled].shape[-1]), "mul")


def identity(m: Motif) -> None:
    """Steps that change nothing, or nearly nothing. Without them a result must still be copied and promoted."""
    builder = m.builder
    x = m.input(*m.sizes(m.pick([1, 2, 2, 3])))
    if builder.chance(0.5):
        call_of_family(m.pick(["pointwise", "view"]), builder, x)
        x = builder.current
    shape, dtype = builder[x].shape, dtype_name(builder[x].dtype)
    op, symbol, neutral = m.pick(
        [
            ("add", "+", 0),
            ("sub", "-", 0),
            ("mul", "*", 1),
            ("mul", "*", 0),
            ("div.no_rounding_mode", "/", 1),
            ("pow", "**", 1),
        ]
    )
    number = m.usually(neutral, float(neutral), -1, neutral + 2.0**-10)
    form = m.pick(["number", "number", "tensor", "tensor", "scatter", "reduction"])
    if form == "scatter":
        dim, start, step = builder.rng.randrange(len(shape) or 1), m.pick([0, 1]), m.pick([1, 1, 2])
        part = m.step("slice", f"{m.usually(x, m.input(*shape))}[{':, ' * dim}{start}::{step}]", "moves")
        part = m.step("mul", f"{part} * 2", "once") if builder.chance(0.5) else part
        m.step(
            "slice_scatter",
            f"{x}.slice_scatter({part}, {m.usually(dim, 0, -1)}, {m.usually(start, 1 - start)}, None, {step})",
            "moves",
        )
        return
    other = literal(builder.number(isinstance(number, float), number))
    if form != "number":
        sizes = literal(tuple(map(builder.size, m.usually(shape, (2, *shape), (), shape[-1:]))))
        dtype = m.usually(dtype, dtype, *builder.plan.mixes)
        other = m.step("full", f"torch.full({sizes}, {other}, dtype=torch.{dtype}, device={x}.device)", "exact")
    if form == "reduction":
        other = m.step(name := m.pick(["cumsum", "sum", "cumprod"]), f"{other}.{name}({m.pick([0, -1])})")
    other = f"({other})" if " " in other or other[0] == "-" else other
    left, right = m.usually((x, other), (other, x))
    result = m.step(op, f"{left} {symbol} {right}", "once" if op in ("add", "sub", "mul") else "often")
    builder.returned += [result, x] if builder.chance(0.5) else [result]


MOTIFS: dict[str, Callable[[Motif], None]] = {
    "attention": attention,
    "linear": linear,
    "convolution": convolution,
    "split_cat": split_cat,
    "padding": padding,
    "normalisation": normalisation,
    "identity": identity,
}


def draw_motif(name: str, builder: Builder) -> None:
    """Draws the pattern itself to count its misses, and then draws it again, alike but for one of them."""
    rng, plain = builder.rng, Motif(builder, ())
    # Chance would leave some misses out of a few dozen programs, so they take turns.
    turns = [rng.getrandbits(16) if builder.chance(_OUT_OF_TURN) else builder.plan.serial]
    turns += [rng.getrandbits(16)] if builder.chance(_FURTHER_MISS) else []
    state = rng.getstate()

    def count_misses() -> None:
        MOTIFS[name](plain)
        raise Rejected("it is only drawn to count its misses")

    builder.attempt(count_misses)
    rng.setstate(state)
    MOTIFS[name](Motif(builder, {turn % max(plain.offered, 1) for turn in turns}))
    if not builder.chance(_FURTHER_MISS):
        computed = {result for step in builder.steps for result in step.results}
        builder.internal = computed - {*builder.unread(), builder.current}
