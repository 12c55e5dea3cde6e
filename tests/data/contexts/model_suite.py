"""Small models that do what makes a module hard to call again."""

import dataclasses

import torch
from torch import nn
from torch.nn import functional

import farm


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 6, 2, batch_first=True, dropout=0.3)

    def forward(self, x, lengths):
        return self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))


@farm.model
def lstm():
    return Tagger(), (torch.randn(2, 3, 4), [3, 2])


@farm.model
def training():
    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(0.2)]
    return nn.Sequential(*stem, nn.GroupNorm(2, 8), nn.Flatten(), nn.LazyLinear(5)), (torch.randn(2, 3, 8, 8),)


class Cache:
    def __init__(self):
        self.rows = [torch.randn(70, 8)]


@dataclasses.dataclass
class Output:
    loss: torch.Tensor
    cache: Cache


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 8)
        self.calls, self.table = 0, None
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x, *, cache):
        self.calls += 1
        if self.table is None:
            self.table = torch.arange(8).float().exp() / 1000
        cache.rows.append(self.norm(x) * self.calls + self.table)
        self.mean = self.mean + x.detach().mean(0)
        return functional.dropout(sum(cache.rows) + self.mean, 0.1, self.training)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(50, 8)
        self.memory = Memory()

    def forward(self, batch, cache):
        x = self.memory(self.memory(self.bag(batch["ids"], batch["offsets"]), cache=cache), cache=cache)
        return Output(functional.cross_entropy(x, batch["targets"]) + x[x > 0].mean(), cache)


@farm.model(name="stateful")
def recommender():
    targets = torch.randint(8, (70,)).index_fill(0, torch.arange(0, 70, 7), -100)
    batch = {"ids": torch.randint(50, (140,)), "offsets": torch.arange(70) * 2, "targets": targets}
    return Recommender(), {"batch": batch, "cache": Cache()}


@farm.model(gradient=False)
def mlp():
    inner = nn.Sequential(nn.Linear(6, 7), nn.ReLU())
    return nn.Sequential(nn.Tanh(), inner), (torch.randn(3, 6),)
