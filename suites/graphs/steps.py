"""Draws one step of each kind: a call of an operator, a subscript, a cast or a write."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from . import catalog, index_maps
from .builder import Builder, Code, literal
from .calls import draw_call
from .catalog import Family, Operator
from .graph import rename
from .trial import Rejected, dtype_name

#: Adds a step that takes a value.
Draw = Callable[[Builder, str], None]

# An operator gets this many tries, or those that fit few values would be rare.
_TRIES = 3
# Most pointwise ops in real programs are arithmetic, which is also what compilers simplify.
_ARITHMETIC_SHARE = 0.4
# With their operands, the writes to this many inputs about fill a program.
_WRITTEN_INPUTS = 4


def any_value(builder: Builder) -> str:
    """Mostly the latest value, so that programs are deep, and otherwise any, so that values are shared."""
    rich = [name for name in builder.tensors() if builder.is_rich(name)]
    if not rich or builder.chance(0.7 if builder.current in rich else 0.3):
        return builder.current
    return builder.rng.choice(rich)


def call_any(builder: Builder, operators: Sequence[Operator], x: str, in_place: bool = False) -> None:
    operators = [each for each in operators if each.takes(dtype_name(builder[x].dtype))]
    arithmetic = [each for each in operators if each.traits.kind == "arithmetic" and each.path in ("add", "sub", "mul")]
    operators = arithmetic if arithmetic and builder.chance(_ARITHMETIC_SHARE) else operators
    if not operators:
        raise Rejected("no operator takes the dtype")
    (operator,) = builder.rng.choices(operators, [each.weight for each in operators])
    if not builder.attempt(partial(draw_call, builder, operator, x, in_place), _TRIES):
        raise Rejected("the operator does not fit the value")


def call_of_family(family: Family, builder: Builder, x: str) -> None:
    call_any(builder, catalog.of_family(family), x)


def call_with_number(builder: Builder, x: str) -> None:
    call_any(builder, catalog.number_operators(), x)


def subscript(builder: Builder, x: str, gathers: bool) -> str:
    """Such as `1:, ::2`. If it `gathers`, one of its entries is a tensor of distinct indices."""
    rng, shape = builder.rng, builder[x].shape
    if not shape:
        raise Rejected("a scalar has no subscript")
    from_back = builder.chance(0.3)
    count = rng.randint(1, len(shape))
    sizes = shape[-count:] if from_back else shape[:count]
    entries = []
    for size in sizes:
        half = builder.size(size)
        slices = [
            ":",
            ":",
            "1:",
            ":-1",
            "::2",
            "1::2",
            "1:-1",
            "::3",
            "-2:",
            ":2",
            ":1",
            f":{half} // 2" if isinstance(half, Code) else f":{size // 2}",
        ]
        entries.append(str(rng.choice([0, -1, 1])) if builder.chance(0.25) else rng.choice(slices))
    if gathers:
        dim = rng.randrange(count)
        length = rng.choice([1, 2, sizes[dim] // 2 + 1, sizes[dim]])
        entries[dim] = builder.new_input([length], "int64", (0, sizes[dim]), unique=True)
    return ", ".join(["...", *entries] if from_back else entries)


def slicing(builder: Builder, x: str) -> None:
    gathers = builder.chance(0.2)
    builder.emit("index" if gathers else "slice", f"{x}[{subscript(builder, x, gathers)}]", "moves")


def cast(builder: Builder, x: str) -> None:
    dtype = builder.rng.choice([builder.plan.dtype, *builder.plan.mixes])
    target = getattr(torch, dtype)
    if builder[x].is_floating_point() and target in (torch.int8, torch.uint8):
        raise Rejected("a float that is out of an integer's range has no defined cast")
    converted = builder.emit("to", f"{x}.to({target})", "exact")
    # A compiler may take a cast there and back for one that changes nothing.
    if target != builder[x].dtype and builder[x].is_floating_point() and builder.chance(0.4):
        builder.emit("to", f"{converted}.to({builder[x].dtype})", "exact")


def loss(builder: Builder, x: str) -> None:
    """The backward pass then starts from a broadcast gradient, which has a stride of 0."""
    if not (builder[x].requires_grad and builder[x].dim()):
        raise Rejected("it is a scalar already, or has no gradient")
    op, dim = builder.rng.choice(["sum", "sum", "mean"]), builder.rng.randrange(builder[x].dim())
    builder.emit(op, f"{x}.{op}({builder.rng.choice(['', dim])})", "often")


def _written_value(builder: Builder, shape: Sequence[int], dtype: torch.dtype) -> str:
    if builder.chance(0.4):
        return literal(builder.number(dtype.is_floating_point))
    return builder.operand(shape, dtype_name(dtype))


def assignment(builder: Builder, x: str, gathers: bool | None = None) -> None:
    """Such as `x[1:] = y`, `x[rows] += 2` or `x[mask] = 0`."""
    gathers = builder.chance(0.5) if gathers is None else gathers
    tensor, symbol = builder[x], builder.rng.choice(["=", "=", "=", "+=", "*="])
    if gathers and builder.chance(0.25):
        mask, number = builder.operand(tensor.shape, "bool"), builder.number(tensor.is_floating_point())
        builder.write("index_put_", f"{x}[{mask}] = {literal(number)}", "exact")
        return
    place = f"{x}[{subscript(builder, x, gathers)}]"
    value = _written_value(builder, builder.trial.shape_of(place), tensor.dtype)
    if value == x:
        raise Rejected("it reads the memory that it writes")
    builder.write(
        "index_put_" if gathers else "copy_", f"{place} {symbol} {value}", "exact" if symbol == "=" else "once"
    )


def copying(builder: Builder, x: str) -> None:
    source = builder.operand(builder[x].shape, dtype_name(builder[x].dtype))
    builder.write("copy_", builder.rng.choice([f"{x}.copy_({source})", f"{x}[:] = {source}"]), "moves")


def _function_of(builder: Builder, x: str) -> Code:
    """Adds a step that computes a new tensor of the same shape and dtype from `x`."""

    def draw() -> None:
        call_of_family(family, builder, x)
        if not builder.is_like(builder.current, x):
            raise Rejected("it is not a new tensor like the value")

    family: Family = builder.rng.choice(["pointwise", "movement", "movement", "reduction"])
    if not builder.attempt(draw, 2 * _TRIES):
        raise Rejected("no function of the value was found")
    return Code(builder.current)


def update(builder: Builder, x: str) -> None:
    """Such as `x += x.roll(1)`. A compiler that writes in place must not overwrite what it has yet to read."""
    source = _function_of(builder, x)
    op, statement = builder.rng.choice(
        [("add_", "{} += {}"), ("sub_", "{} -= {}"), ("mul_", "{} *= {}"), ("copy_", "{}.copy_({})")]
    )
    builder.write(op, statement.format(x, source), "once")


def _writable(builder: Builder) -> list[str]:
    names = [name for name in builder.tensors() if builder.trial.is_writable(name) and builder[name].numel() > 1]
    # Other values would not be valid indices.
    dtype = getattr(torch, builder.plan.dtype)
    return [x for x in names if builder[x].dtype == dtype or builder[x].is_floating_point()]


def target_of_write(builder: Builder) -> str:
    """Prefers memory that was written or read before, since the order then matters. It may add a view of that."""
    trial, rng = builder.trial, builder.rng
    written = {trial.memory[step.target] for step in builder.steps if step.target}
    read = {trial.memory.get(name) for step in builder.steps for name in step.operands}
    if not (names := _writable(builder)):
        raise Rejected("nothing can be written to")
    weights = [
        1 + 4 * (trial.memory[x] in written) + 2 * (trial.memory[x] in read) + 2 * (x in builder.buffers) for x in names
    ]
    (x,) = rng.choices(names, weights)
    if builder.chance(0.3):
        views: list[Draw] = [slicing, partial(call_of_family, "view")]
        rng.choice(views)(builder, x)
        return builder.current
    return x


def _any_write(builder: Builder, x: str) -> None:
    def in_place(builder: Builder, x: str) -> None:
        call_any(builder, catalog.in_place_operators(), x, in_place=True)

    ways: list[Draw] = [in_place, in_place, assignment, assignment, update, update, copying]
    way = builder.rng.choice(ways)
    if not builder.attempt(partial(way, builder, x), _TRIES):
        raise Rejected("the write does not fit the value")


def mutation(builder: Builder, _: str) -> None:
    _any_write(builder, target_of_write(builder))


def state_update(builder: Builder) -> None:
    """Writes to an input that was read, as a model does to its buffers. What is recomputed later must not see that."""
    read = {name for step in builder.steps for name in step.operands} - {step.target for step in builder.steps}
    names = [x for x in _writable(builder) if x in builder.buffers and x in read]
    if not names:
        raise Rejected("no input is left to write to")
    _any_write(builder, builder.rng.choice(names))


def write_runs(builder: Builder) -> None:
    """Several inputs, each written a few times in a row. A compiler makes these pure, and then in place again."""
    for _ in range(_WRITTEN_INPUTS):
        x = builder.new_input(builder.shape(builder.rng.choice([1, 2, 2, 3])))
        for _ in range(builder.rng.choice([2, 2, 3])):
            _any_write(builder, x)


def repetition(builder: Builder, x: str) -> None:
    """Applies an earlier step's op again. Compilers merge or cancel such pairs, and share equal subexpressions."""
    earlier = [step for step in builder.steps if len(step.results) == 1 and step.operands]
    if not earlier:
        raise Rejected("there is no step to repeat")
    step = earlier[-1] if builder.chance(0.7) else builder.rng.choice(earlier)
    if step.op in catalog.operators() and builder.chance(0.5):
        draw_call(builder, catalog.operators()[step.op], x)
    else:
        text = step.text.partition(" = ")[2]
        again = text if builder.chance(0.25) else rename(text, {step.operands[0]: x})
        builder.emit(step.op, again, step.rounding, step.orders)


#: Each kind of step, with how often it is drawn.
KINDS: dict[str, tuple[Draw, float]] = {
    "pointwise": (partial(call_of_family, "pointwise"), 5),
    "view": (partial(call_of_family, "view"), 3),
    "movement": (partial(call_of_family, "movement"), 3),
    "indexing": (partial(call_of_family, "indexing"), 2),
    "number": (call_with_number, 10),
    "reduction": (partial(call_of_family, "reduction"), 2),
    "other": (partial(call_of_family, "other"), 1.5),
    "subscript": (slicing, 1),
    "reindexing": (index_maps.chain, 3),
    "mutation": (mutation, 5),
    "repetition": (repetition, 1),
    "cast": (cast, 1.5),
}
