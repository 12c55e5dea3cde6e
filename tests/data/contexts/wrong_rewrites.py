"""A compiler that generates no code, with planted rules. Each is right for some programs, and checks too little.

`only(NAME, ...)` has some of the rules, and `compiler` has all.
"""

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

aten = torch.ops.aten
#: Rules for each node of the forward graph, and of the backward graph. One that fires returns True.
FORWARD, BACKWARD = {}, {}
#: Rules that take a compiled function and its example inputs, and may return another.
WRAPPERS = {}
#: The rules that have fired.
fired = set()


def rule(table):
    return lambda function: table.setdefault(function.__name__, function)


def is_call(node, *ops):
    return isinstance(node, torch.fx.Node) and getattr(node.target, "overloadpacket", None) in ops


def past_views(node):
    while is_call(node, aten.view, aten._unsafe_view, aten.expand, aten.detach, aten.div, aten.mul):
        node = node.args[0]
    return node


def replaced(node, other):
    ours, theirs = node.meta["val"], other.meta["val"]
    if (str(ours.shape), ours.dtype, str(ours.stride())) != (str(theirs.shape), theirs.dtype, str(theirs.stride())):
        return False
    node.replace_all_uses_with(other)
    return True


@rule(FORWARD)
def attention_ignores_the_axis(node):
    if is_call(node, aten._softmax) and is_call(past_views(node.args[0]), aten.bmm):
        node.update_arg(1, -1)
        return True
    return None


@rule(FORWARD)
def bias_fusion_ignores_beta(node):
    if is_call(node, aten.addmm) and "beta" in node.kwargs:
        node.update_kwarg("beta", 1)
        return True
    return None


@rule(FORWARD)
def activation_overwrites_a_shared_input(node):
    in_place = {aten.relu: aten.relu_, aten.tanh: aten.tanh_, aten.sigmoid: aten.sigmoid_, aten.silu: aten.silu_}
    is_fused = is_call(node, *in_place) and is_call(node.args[0], aten.add, aten.mul, aten.sub, aten.addmm)
    if is_fused and node.args[0].meta["val"].is_floating_point():
        node.target = in_place[node.target.overloadpacket].default
        return True
    return None


@rule(FORWARD)
def norm_folding_ignores_eps(node):
    if is_call(node, aten._native_batch_norm_legit_no_training) and is_call(node.args[0], aten.convolution):
        node.update_arg(6, 1e-5)
        return True
    return None


@rule(FORWARD)
def padding_fusion_ignores_the_value(node):
    if is_call(node, aten.convolution, aten.mm) and is_call(pad := node.args[0], aten.constant_pad_nd):
        pad.args = (*pad.args[:2], 0)
        return True
    return None


@rule(FORWARD)
def cat_of_split_ignores_the_order(node):
    parts = node.args[0] if is_call(node, aten.cat) else ()
    splits = {part.args[0] if part.op == "call_function" and part.args else None for part in parts}
    if len(splits) == 1 and is_call(split := splits.pop(), aten.split, aten.split_with_sizes):
        return replaced(node, split.args[0])
    return None


@rule(FORWARD)
def neutral_element_returns_the_input(node):
    neutral = 1 if is_call(node, aten.mul, aten.div) else 0 if is_call(node, aten.add, aten.sub) else None
    if neutral is not None and type(node.args[1]) in (int, float) and node.args[1] == neutral and not node.kwargs:
        return replaced(node, node.args[0])
    return None


@rule(FORWARD)
def write_with_gaps_is_dropped(node):
    if is_call(node, aten.slice_scatter) and len(node.args) > 5 and node.args[5] != 1:
        return replaced(node, node.args[0])
    return None


@rule(FORWARD)
def cast_there_and_back_is_dropped(node):
    if is_call(node, aten._to_copy) and is_call(inner := node.args[0], aten._to_copy):
        return not inner.meta["val"].is_floating_point() and replaced(node, inner.args[0])
    return None


@rule(FORWARD)
def symbolic_roll_goes_backwards(node):
    if is_call(node, aten.roll) and any(isinstance(size, torch.SymInt) for size in node.meta["val"].shape):
        node.update_arg(1, [-shift if isinstance(shift, int) else shift for shift in node.args[1]])
        return True
    return None


@rule(BACKWARD)
def gradient_of_a_broadcast_is_a_mean(node):
    if node.target == aten.sum.dim_IntList and len(node.args) == 3:
        node.target = aten.mean.dim
        return True
    return None


@rule(WRAPPERS)
def autocast_is_lost(compiled, examples):
    def run(*args):
        return [x.float() if torch.is_tensor(x) and x.dtype == torch.bfloat16 else x for x in compiled(*args)]

    return run if torch.is_autocast_enabled("cpu") else None


@rule(WRAPPERS)
def scalars_are_baked_in(compiled, examples):
    first = {}

    def run(*args):
        is_number = [torch.is_tensor(x) and x.dtype == torch.float64 and not x.dim() for x in args]
        return compiled(*(first.setdefault(n, x) if is_number[n] else x for n, x in enumerate(args)))

    return run if any(torch.is_tensor(x) and x.dtype == torch.float64 and not x.dim() for x in examples) else None


@rule(WRAPPERS)
def loops_stop_at_the_first_size(compiled, examples):
    first = {}

    def cut(n, x):
        if not (torch.is_tensor(x) and x.dim() and x._base is None) or len(x) <= first.setdefault(n, len(x)):
            return x
        return torch.cat([x[: first[n]], torch.zeros_like(x[first[n] :])])

    is_symbolic = any(isinstance(x, torch.SymInt) for x in examples)
    return (lambda *args: [cut(*x) for x in enumerate(compiled(*args))]) if is_symbolic else None


@rule(WRAPPERS)
def recompilation_ignores_strides(compiled, examples):
    def misread(x):
        is_strided = torch.is_tensor(x) and not x.is_contiguous() and 0 not in x.stride() and not x.requires_grad
        return x.detach().as_strided((x.numel(),), (1,)).view(x.shape) if is_strided else x

    def run(*args):
        return compiled(
            *(
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(y) if (y := misread(x)) is not x else x
                for x in args
            )
        )

    return run if torch._guards.CompileContext.current_compile_id().frame_compile_id else None


@rule(WRAPPERS)
def aliased_inputs_are_copied(compiled, examples):
    def run(*args):
        tensors = [x for x in args if torch.is_tensor(x)]
        addresses = [x.untyped_storage().data_ptr() for x in tensors]
        before = {id(x): x.clone() for x, at in zip(tensors, addresses, strict=True) if addresses.count(at) > 1}
        outputs = compiled(*args)
        # The copy of the last of them is written back over the others' changes.
        for x in [x for x in tensors if id(x) in before][-1:]:
            x.copy_(before[id(x)])
        return outputs

    return run


def only(*names):
    def apply(table):
        def compile(module, examples):
            for name in table.keys() & set(names):
                fired.update(name for node in list(module.graph.nodes) if table[name](node))
            module.recompile()
            return make_boxed_func(module.forward)

        return compile

    def compiler(module, examples):
        compiled = aot_autograd(fw_compiler=apply(FORWARD), bw_compiler=apply(BACKWARD))(module, examples)
        for name in sorted(WRAPPERS.keys() & set(names)):
            if wrapped := WRAPPERS[name](compiled, examples):
                compiled = wrapped
                fired.add(name)
        return compiled

    return compiler


RULES = [*FORWARD, *BACKWARD, *WRAPPERS]
compiler = only(*RULES)
#: A test sets this, to name a compiler with fewer rules as a hook.
chosen = compiler
