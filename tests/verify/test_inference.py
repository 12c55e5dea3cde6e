"""What is inferred from one example: the sizes that vary, and the values that each argument takes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from farm import Unjudgeable
from farm.model.errors import UsageError
from farm.suites.loaders.pairs.example import example_of
from farm.suites.loaders.pairs.space import infer_space


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def huge(*shape):
    return torch.empty(shape, device="meta")


def space_of(reference, *args, init=()):
    return infer_space(reference, example_of(reference, args, {}, init))


def sizes_of(*arguments, **options):
    """Each size's slots, with its step and its least value where they are not 1."""
    found = []
    for size in space_of(*arguments, **options).sizes:
        slots = (
            f"{'' if by == 1 else by}{name}{'' if dim is None else dim}" for (name, dim), by in size.factors.items()
        )
        found.append(
            " ".join(sorted(slots)) + f" %{size.step}" * (size.step > 1) + f" >={size.least}" * (size.least > size.step)
        )
    return found


@pytest.mark.parametrize(
    ("reference", "example", "sizes"),
    [
        (lambda a, b: a @ b, (rand(8, 8), rand(8, 8)), ["a0", "a1 b0", "b1"]),
        (lambda a, b: a @ b, (huge(2**16, 2**16), huge(2**16, 1)), ["a0", "a1 b0"]),
        (lambda x, w: F.glu(x) * w, (huge(2**20, 8192), huge(4096)), ["x0", "2x1 w0"]),
        (lambda x: x.unflatten(-1, (-1, 32)).sum(-1), (rand(1, 128),), ["x0", "x1 %32"]),
        (lambda x, n: x.view(-1, n).sum(0) + x[0], (rand(3, 6), 6), ["x0", "n x1"]),
        (lambda x, n: x.exp(), (rand(64), 64), ["n x0"]),
        (lambda x, dim: x.sum(dim), (rand(2, 2, 2), 2), ["x0", "x1", "x2"]),
        (lambda xs: torch.cat(xs), ([rand(2, 4), rand(3, 4)],), ["xs_00", "xs_01 xs_11", "xs_10"]),
        (lambda q, k: q @ k.mT, (rand(1, 6, 4), rand(1, 6, 4)), ["k0 q0", "k1 q1", "k2 q2"]),
        (
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v)[0],
            [rand(1, 1, 4, 4)] * 3,
            ["k0 q0 v0", "q2", "k3 q3", "k2 v2", "v3"],
        ),
        (lambda x, y: x + y, (rand(1, 4), rand(1, 4)), ["x0 y0", "x1 y1"]),
        (lambda x, y: x + y, (rand(1, 4), rand(1, 1)), ["x1"]),
        (nn.Conv1d(64, 8, 5), (huge(64, 64, 2**20),), ["input0", "input2 >=5"]),
    ],
)
def test_the_sizes(reference, example, sizes):
    assert sizes_of(reference, *example) == sizes


def test_a_class_is_constructed_smaller_and_keeps_its_settings():
    class Model(nn.Module):
        def __init__(self, width, height, groups):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(width, height), nn.GroupNorm(groups, height))

        def forward(self, x):
            return self.layers(x)

    sizes = sizes_of(Model, huge(2**16, 2**16), init=(2**16, 2**16, 16))
    assert sizes == ["x0", "init.width x1", "init.height %16"]


def domain_of(reference, *example):
    return list(space_of(reference, *example).domains.values())[-1]


def test_a_range_is_widened_for_as_long_as_the_reference_gives_numbers():
    ranges = [(x.low, x.high) for x in (domain_of(f, rand(40)) for f in (torch.relu, torch.log, torch.logit))]
    assert ranges == [(None, None), (0, None), (rand(40).min().item(), rand(40).max().item())]


@pytest.mark.parametrize(
    ("tensor", "structure"),
    [
        (rand(9, 9), None),
        (torch.ones(9, 9), None),
        (rand(9, 9).triu(), "upper triangular"),
        (rand(9, 9) + rand(9, 9).T, "symmetric"),
        (rand(9, 9).softmax(-1), "normalised"),
        (rand(9, 9).round() * 2 - 1, "two values"),
    ],
)
def test_a_structure_is_kept(tensor, structure):
    assert domain_of(torch.mul, rand(9, 1), tensor).structure == structure


def test_indices_stay_below_their_size_and_offsets_are_kept():
    labels = domain_of(lambda x, labels: F.cross_entropy(x, labels), rand(4, 4), torch.tensor([1, -100, 0, 2]))
    assert (labels.below, labels.special) == (("x", 1), (-100,))
    space = space_of(
        lambda x, ends: torch.stack([x[a:b].sum(0) for a, b in ends.unfold(0, 2, 1)]),
        rand(9, 4),
        torch.tensor([0, 2, 9]),
    )
    assert ([x.name for x in space.sizes], space.domains["ends"].structure) == (["x.1"], "kept")


def test_a_matrix_that_cannot_be_drawn_keeps_its_values():
    space = space_of(lambda a, b: torch.linalg.cholesky(a) @ b, rand(6, 6) @ rand(6, 6).T + torch.eye(6), rand(6, 3))
    assert ([x.name for x in space.sizes], space.domains["a"].structure) == (["b.1"], "kept")


def test_bad_examples_are_refused():
    with pytest.raises(UsageError, match=r"does not run on the CPU with the example.*shapes cannot be multiplied"):
        space_of(torch.matmul, rand(3, 4), rand(5, 3))
    with pytest.raises(UsageError, match="no tensor"):
        space_of(torch.ones, 3)
    with pytest.raises(Unjudgeable, match="give its class and init="):
        space_of(nn.Linear(2**15, 2**15, device="meta"), rand(2, 2**15))


COUNTS = torch.tensor([3, 1, 4, 2])


@pytest.mark.parametrize(
    ("reference", "is_number"),
    [
        (lambda x, n: x * n.abs()[:, None], True),
        (lambda x, n: torch.where(n > 2, n, 0), True),
        (lambda x, n: n.sign(), True),
        (lambda x, n: torch.arange(50.0).flip(0)[n], False),
        (lambda x, n: torch.ones(50)[n], False),
        (lambda x, n: (x * (torch.arange(x.shape[1]) < n[:, None])).sum(1) / n, False),
        (lambda x, n: torch.stack([row[:end].sum() for row, end in zip(x, n.tolist(), strict=True)]), False),
        (lambda x, n: x.argmax(1) == n, False),
        (lambda x, n: 100 // n, False),
        (lambda x, n: torch.ones_like(n) << n, False),
        (lambda x, n: n.log(), False),
        (lambda x, n: x.repeat_interleave(n, 0), False),
        (lambda x, n: n + 1 if (n >= 0).all() else n, False),
    ],
)
def test_only_integers_that_are_numbers_become_negative(reference, is_number):
    assert (domain_of(reference, rand(4, 6), COUNTS).low < 0) == is_number
