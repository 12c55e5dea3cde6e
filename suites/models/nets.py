"""The built-in models. They have the widths of real ones, with few layers, short inputs and random weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import farm

#: The keys and values of the tokens so far, for one layer.
Cache = tuple[Tensor, Tensor]


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.norm1(self.conv1(x)))
        return self.relu(self.norm2(self.conv2(y)) + self.shortcut(x))


class ConvNet(nn.Module):
    """The start of ResNet-18, and its classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU())
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.Sequential(ResidualBlock(64, 64, 1), ResidualBlock(64, 128, 2))
        self.classifier = nn.Linear(128, 1000)

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(self.blocks(self.pool(self.stem(images))).mean((2, 3)))
        return logits, functional.cross_entropy(logits, labels)


class Encoder(nn.Module):
    """One layer of BERT-base, with padding."""

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.tokens = nn.Embedding(512, width, padding_idx=0)
        self.positions = nn.Embedding(32, width)
        self.norm = nn.LayerNorm(width)
        self.layer = nn.TransformerEncoderLayer(width, 12, 4 * width, activation="gelu", batch_first=True)
        self.classifier = nn.Linear(width, 2)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device)))
        x = self.layer(x, src_key_padding_mask=ids == 0)
        return x, self.classifier(x[:, 0].tanh())


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


class CachedAttention(nn.Module):
    """Causal attention with rotary positions, in which groups of query heads share their keys and values."""

    frequencies: Tensor

    def __init__(self, width: int, shared_heads: int, head_size: int) -> None:
        super().__init__()
        self.head_size = head_size
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * shared_heads * head_size, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.register_buffer("frequencies", torch.tensor([1e4 ** (-n / head_size) for n in range(0, head_size, 2)]))

    def forward(self, x: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        past = cache[0].shape[2]
        positions = torch.arange(past + x.shape[1], device=x.device)
        angles = positions[past:, None] * self.frequencies
        query = self._rotate(self._heads(self.query(x)), angles)
        key, value = self._heads(self.key_value(x)).chunk(2, 1)
        cache = torch.cat([cache[0], self._rotate(key, angles)], 2), torch.cat([cache[1], value], 2)
        keys, values = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in cache)
        scores = (query @ keys.mT / self.head_size**0.5).masked_fill(positions > positions[past:, None], -torch.inf)
        return self.output((scores.softmax(-1) @ values).transpose(1, 2).flatten(2)), cache

    def _heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], -1, self.head_size).transpose(1, 2)

    def _rotate(self, x: Tensor, angles: Tensor) -> Tensor:
        (first, second), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class GatedMlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.activation = nn.SiLU()
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.down(self.activation(self.gate(x)) * self.up(x))


class Decoder(nn.Module):
    """One layer of a small Llama, with tied embeddings. It reads a few tokens, and then one more from its cache."""

    def __init__(self, width: int = 576) -> None:
        super().__init__()
        self.tokens = nn.Embedding(1024, width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.attention_norm = RmsNorm(width)
        self.attention = CachedAttention(width, shared_heads=3, head_size=64)
        self.mlp_norm = RmsNorm(width)
        self.mlp = GatedMlp(width, 1536)
        self.norm = RmsNorm(width)
        self.head = nn.Linear(width, 1024, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, prompt: Tensor, token: Tensor, *, cache: Cache) -> dict[str, Any]:
        logits = []
        for ids in (prompt, token):
            x = self.tokens(ids)
            attended, cache = self.attention(self.attention_norm(x), cache=cache)
            x = x + attended
            logits.append(self.head(self.norm(x + self.mlp(self.mlp_norm(x)))))
        return {"logits": logits, "cache": cache}


def _as_if_trained(module: nn.Module) -> nn.Module:
    """A new model's scales are ones and many of its biases zeros, which would hide a kernel that ignores them."""
    with torch.no_grad():
        for vector in (x for x in module.parameters() if x.dim() == 1):
            vector.add_(torch.empty_like(vector).uniform_(-0.2, 0.2))
    return module


@farm.model
def convnet() -> tuple[Any, ...]:
    return _as_if_trained(ConvNet()).train(), (torch.randn(2, 3, 32, 32), torch.randint(1000, (2,)))


@farm.model
def encoder() -> tuple[Any, ...]:
    ids = torch.randint(1, 512, (2, 12))
    ids[1, 9:] = 0
    return _as_if_trained(Encoder()).eval(), (ids,)


@farm.model
def decoder() -> tuple[Any, ...]:
    prompt, token = torch.randint(1024, (1, 5)), torch.randint(1024, (1, 1))
    cache = torch.randn(1, 3, 27, 64), torch.randn(1, 3, 27, 64)
    return _as_if_trained(Decoder()).eval(), (prompt, token), {"cache": cache}


BUILT_IN = (convnet, encoder, decoder)
