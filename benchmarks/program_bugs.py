"""Confirms the bugs of docs/bugs.md that generated programs found, with torch alone: eager beside torch.compile.

Usage: python benchmarks/program_bugs.py [NAME ...]
"""

import sys
import uuid
import warnings
from functools import partial

import torch

T = torch.tensor
#: By its name in the docs: the options of torch.compile, a function, and what to do with it.
BUGS = {}


def bug(use, **options):
    return lambda function: BUGS.setdefault(function.__name__, (options, function, use))


aot = partial(bug, backend="aot_eager")


def waves(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).mul(1.7).sin().view(shape)


def gradient(f, weight, *others):
    return torch.autograd.grad(f(weight.requires_grad_(), *others).sum(), weight)


def overlapping(f, first, second):
    base = waves(16)
    return f(base[: first.numel()].view(first), base[1 : second.numel() + 1].view(second))


@bug(lambda f: f(waves(3, 3), waves(3, 3), waves(3, 3)))
def product_plus_alpha(x, y, z):
    return torch.add(x @ y, z, alpha=-1)


@aot(lambda f: f(waves(3), 1.5), dynamic=True)
def number_with_alpha(x, s):
    return x.add(s, alpha=2)


@bug(lambda f: [f(torch.full((4,), 10.0), s) for s in (0.5, 1.5, 2.5)])
def cached_number(x, s):
    return (x * s).clamp(max=s)


@aot(lambda f: [f(waves(3), waves(3)), overlapping(f, *[torch.Size([3])] * 2)])
def later_aliasing(x, y):
    x.neg_()
    return -y


@aot(lambda f: overlapping(f, torch.Size([4]), torch.Size([2, 4])))
def view_of_aliased_input(x, y):
    x.neg_()
    return x.unsqueeze(0), -y


@aot(lambda f: gradient(f, waves(2), waves(3)))
def write_after_use(w, state):
    y = (-state).outer(w)
    state += 1
    return y


@aot(lambda f: gradient(f, waves(3), waves(3) + 2))
def in_place_gradient(w, x):
    return x.atan2_(w)


@aot(lambda f: [f(x := waves(2, 8)), x])
def write_through_unfold(x):
    return x.unfold(1, 2, 3).neg_()


@bug(lambda f: f(waves(2, 3)))
def any_of_no_dims(x):
    return x.any(dim=())


@bug(lambda f: f(x := waves(2, 4)).data_ptr() == x.data_ptr())
def cat_of_split(x):
    return torch.cat(x.split([2, 1, 1], -1), -1)


@bug(lambda f: len({y.data_ptr() for y in f(torch.arange(4))}))
def integer_ceil(x):
    y = (-x).ceil()
    return y, y.ceil()


@bug(lambda f: f(waves(12), T([8, 1, 3]), waves(12) > 0, waves(3) + 3))
def mask_after_indexed_update(x, index, mask, y):
    x.neg_()
    x[index] *= y
    x[mask] = 0.5
    return x


@bug(lambda f: f(waves(3, 7)))
def stack_before_write(x):
    y = torch.stack([torch.stack([x], 1)])
    x.neg_()
    return y


@bug(lambda f: f(x := waves(2, 4)).data_ptr() == x.data_ptr())
def times_a_tensor_of_one(x):
    return x * torch.full((), 1.0)


@bug(lambda f: len({y.untyped_storage().data_ptr() for y in f(waves(3, 15), waves(3, 1), waves(3, 1))}))
def split_of_cat(x, y, z):
    _, second, third = torch.cat([x, y, z], 1).split([15, 1, 1], 1)
    return second, third


@bug(lambda f: f(waves(4, 5), T([1, 0])))
def index_copy_from_itself(x, index):
    y = (-x)[::3]
    return y.index_copy(0, index, y)


@bug(lambda f: f(waves(2, 3, 1, 7)))
def xor_with_arange(x):
    return x.logical_xor(torch.arange(42, dtype=torch.float32).view(2, 3, 1, 7))


@bug(lambda f: gradient(f, waves(2, 3)))
def avg_pool_gradient(x):
    return torch.nn.functional.avg_pool1d(x, 6, stride=3, padding=2, ceil_mode=True)


@bug(lambda f: len({y.untyped_storage().data_ptr() for y in f(waves(3, 4))}))
def unbind_copy(x):
    return torch.unbind_copy(-x)[1:]


@bug(lambda f: f(waves(2, 2) > 0, waves(2) > 0))
def booleans_with_alpha(x, y):
    return torch.add(x, y, alpha=2) * 3


@bug(lambda f: f(waves(1, 8, 2, 9), waves(1, 8, 2, 9)))
def attention_permutation(q, k):
    q, k = q.permute(0, 2, 3, 1), k.permute(0, 2, 3, 1)
    return (q @ k.transpose(-2, -1)).softmax(3) @ k


@bug(lambda f: f(waves(7, 4), torch.arange(28).flip(0).view(7, 4)))
def take_after_diagonal_write(x, index):
    x.diagonal(-1).neg_()
    x.cosh_()
    return x + x.take(index)


@bug(lambda f: gradient(f, waves(1, 2, 9, 9)))
def avg_pool_padding_of_one(x):
    return torch.nn.functional.avg_pool2d(x, (3, 3), (1, 1), (1,), True, False, 2)


@bug(lambda f: f(waves(3, 4), -1), dynamic=True)
def cumsum_of_symbolic_full(x, s):
    return torch.full(x.shape, s, dtype=x.dtype).cumsum(0)


@bug(lambda f: f(waves(5)[1:].view(2, 2), waves(2)), dynamic=True)
def softmax_before_write(x, y):
    powers = x.exp()
    result = powers + powers.sum(-1, keepdim=True)
    x += y + x
    return result


@bug(lambda f: len({y.untyped_storage().data_ptr() for y in f(waves(2, 2).t())}))
def views_of_an_intermediate(x):
    y = -x
    return y.permute(0, 1), y.unfold(1, 2, 2)


@aot(lambda f: torch.autograd.grad(f(x := waves(3, 3, 3, 3).requires_grad_()), x, waves(3, 1, 3, 2, 2)))
def gradient_through_unfold(x):
    part, *_ = x.unfold(3, 2, 1).chunk(5, 1)
    return part


@aot(lambda f: f(waves(3).requires_grad_(), (base := waves(4))[:3], base[1:]))
def unread_input_with_aliases(w, x, y):
    x += w
    return y


@aot(lambda f: f(waves(3).requires_grad_(), waves(3) + 1))
def in_place_without_derivative(w, x):
    x.heaviside_(w)
    return w


@bug(lambda f: f(waves(3, 2), T([0])))
def flip_after_indexed_write(x, index):
    x[index] = 1.0
    x += x.flipud()
    return x


@bug(lambda f: overlapping(f, torch.Size([4]), torch.Size([3, 3])))
def flip_of_aliased_input(x, y):
    x.neg_()
    y += y.fliplr()
    return y


@bug(lambda f: f(waves(5)), dynamic=True)
def flip_of_repeats(x):
    return x.exp().repeat(3).repeat_interleave(3).flip(-1)


@bug(lambda f: f(waves(2, 2, 5, 4), waves(2, 2, 5, 4) + 1, waves(2, 2, 5, 4)))
def attention_axis(q, k, v):
    return (q @ k.transpose(-1, -2) / 2).softmax(2) @ v


@bug(lambda f: f(waves(3)), dynamic=True)
def padding_of_roll(x):
    return torch.constant_pad_nd(x[1:].roll(-1, -1), (2, 0), 1)


@bug(lambda f: f(waves(17, 17)), dynamic=True)
def padding_of_two_rolls(x):
    return torch.constant_pad_nd(x.roll(-1, -1).roll(1), (2, 1), 1)


@bug(lambda f: f(torch.arange(162).view(9, 9, 2)))
def zeros_before_write(x):
    y = x.mT + torch.full((9, 2, 9), 0)
    x.neg_()
    return y


@bug(lambda f: f(waves(4), waves(4) + 1, waves(4) + 2))
def copy_before_write(x, y, z):
    x[:] = y
    y.neg_()
    z[:] = x
    return z


@bug(lambda f: f(waves(3, 2), T([[True, True]]), waves(3, 1)))
def mean_before_masked_write(x, mask, y):
    total = x + y
    mean = total.mean(-2, keepdim=True)
    result = total + mean
    mean[mask] = 1.5
    return result, mean


@bug(lambda f: f(waves(4, 3)))
def copy_of_roll(x):
    return x.copy_(x.roll(2))


@bug(lambda f: [gradient(f, waves(n, c, s, s), waves(k, c, 3, 3)) for n, c, s, k in ((2, 2, 9, 4), (5, 5, 19, 9))])
def replicate_padding_gradient(x, weight):
    return torch.conv2d(torch.nn.functional.pad(x, (1, 1, 1, 1), mode="replicate"), weight, stride=2, padding=1)


@bug(lambda f: f(waves(2, 33, 9)), dynamic=True)
def symbolic_adaptive_pool(x):
    return torch.nn.functional.adaptive_avg_pool2d(x, (5, None))


@bug(lambda f: f(waves(2)))
def cumsum_of_scalar_full(x):
    return x + torch.full((), 1.0).cumsum(-1)


@bug(lambda f: f(waves(3) > 0, T([2, 0, 1]), waves(3) < 0))
def index_add_of_booleans(x, index, y):
    return x.index_add(-1, index, y, alpha=0)


@aot(lambda f: [f(x := waves(2) * 1e9), x])
def write_through_expand(x):
    x.expand(1, 2).fill_(1)
    return x + 1


@aot(lambda f: overlapping(f, torch.Size([2, 2, 2]), torch.Size([2, 2, 2, 1])), dynamic=True)
def symbolic_aliases(x, y):
    result = -y
    x.neg_()
    return result


@bug(lambda f: gradient(f, waves(3) + 2, 1.5), dynamic=True)
def threshold_of_number(x, s):
    return torch.nn.functional.threshold(x.xlogy(s), s, 1.3)


@aot(lambda f: gradient(f, waves(3), waves(3) + 1))
def unused_gradient_of_input(w, x):
    x += w
    y = -x
    x *= y
    return y.neg_()


@bug(lambda f: f(waves(2, 2, 3), waves(2, 2, 2, 2)), dynamic=True)
def broadcast_of_unfold(x, y):
    return y - x.unfold(2, 2, 2)


@bug(lambda f: f(waves(4, 4), T([2, 0, 1, 3]), waves(4, 4) + 1, waves(4, 4) + 2, waves(4, 4) + 3))
def results_after_index_copy(x, index, y, z, source):
    negative = -z
    x.index_copy_(-1, index, source)
    return negative, y + x, y + z, z.tril(-17)


@bug(lambda f: f(waves(4), T([0, 2]), waves(2, 4)))
def index_put_on_expanded(x, index, y):
    return (-x).expand(3, 4).index_put((index,), y, accumulate=True)


@bug(lambda f: f(torch.zeros(39, 39, dtype=torch.bool), torch.zeros(20, 39, dtype=torch.int64)))
def slice_scatter_into_booleans(x, y):
    return x.slice_scatter(y, 0, 0, None, 2)


@bug(lambda f: f(T([1, 2, 3]), 2), dynamic=True)
def symbolic_exponent(x, s):
    return x ** (s + 1)


@bug(lambda f: f(waves(5).double(), waves(5).double() + 1, 0.6), dynamic=True)
def symbolic_lerp_weight(x, y, s):
    return x.lerp(y, s + 1)


@bug(lambda f: f(T([1, 2]), T([10, 20]), T([3, 4])), backend="eager")
def addcmul_of_integers(x, y, z):
    return x.addcmul_(y, z, value=3.14)


@bug(lambda f: f(T([1, 2, 3])))
def cumsum_of_integer_full(x):
    return x, torch.full((2, 3), 0.5, dtype=torch.int64).cumsum(-1)


def outcome(use, function):
    try:
        return use(function)
    except Exception as error:  # noqa: BLE001
        return f"{type(error).__name__}: {' '.join(str(error).split())[:90]}"


def confirm(name):
    options, function, use = BUGS[name]
    torch.compiler.reset()
    torch.compiler.config.cache_key_tag = uuid.uuid4().hex
    right, got = use(function), outcome(use, torch.compile(function, fullgraph=True, **options))
    if isinstance(got, str):
        return f"confirmed, it raises {got}"
    try:
        torch.testing.assert_close(got, right, rtol=1e-2, atol=1e-2)
    except AssertionError as error:
        return f"confirmed, {' '.join(str(error).split())[:90]}"
    return "not confirmed"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or BUGS:
        print(f"{name}: {confirm(name)}", flush=True)
