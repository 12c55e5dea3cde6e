"""Faults that only a model's shapes bring out, as contexts and as a compiler."""

import contextlib
import os
from pathlib import Path

import torch
from rewriting import Rewrites

aten = torch.ops.aten
long_products, strided_convolution, slightly_off, wrong_backward = Rewrites(), Rewrites(), Rewrites(), Rewrites()


@long_products.of(aten.addmm.default)
def _drops_the_last_term(op, bias, x, weight, **scales):
    end = -1 if x.shape[1] == 3072 else None
    return op(bias, x[:, :end], weight[:end], **scales)


@strided_convolution.of(aten.convolution.default)
def _pads_one_side(op, x, weight, bias, stride, padding, *rest):
    if weight.shape[2] == 3 and stride == [2, 2]:
        x, padding = torch.nn.functional.pad(x, (0, 2, 0, 2)), [0, 0]
    return op(x, weight, bias, stride, padding, *rest)


@slightly_off.of(aten.silu.default)
def _loses_five_bits_for_one_token(op, x):
    return op(x) * (1 + 4e-6 * (x.shape[:2] == (1, 1)))


@wrong_backward.of(aten.max_pool2d_with_indices_backward.default)
def _halves(op, *args):
    return op(*args) / 2


reordered = Rewrites()


@reordered.of(aten.addmm.default)
def _sums_from_the_other_end(op, bias, x, weight, **scales):
    """It is right, and rounds differently."""
    return op(bias, x.flip(1), weight.flip(0), **scales)


@contextlib.contextmanager
def hooked():
    """A fault that needs the module itself, so a traced script cannot show it."""

    def shift(module, args, output):
        return output + 1 if isinstance(module, torch.nn.GroupNorm) else None

    with torch.nn.modules.module.register_module_forward_hook(shift):
        yield


def while_marked():
    """`long_products` for as long as the file $MARKER exists, so that one executor can be right and wrong."""
    return long_products() if Path(os.environ["MARKER"]).exists() else contextlib.nullcontext()


def fusing(graph, inputs):
    """It fuses a linear layer with the ReLU after it, and forgets the bias. Each is right alone."""
    for node in graph.graph.nodes:
        if node.target is torch.nn.functional.relu and node.args[0].target is torch.nn.functional.linear:
            node.args[0].args = node.args[0].args[:2]
    graph.recompile()
    return graph.forward


def running(program, inputs):
    return program.module()
