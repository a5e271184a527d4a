"""AutoMLP: a long-term and a short-term stack of MLPs, and the search for the short-term length."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.devices import training_device
from sidflow.lib.models.automlp.config import AutoMlpConfig
from sidflow.lib.models.automlp.mixers import CausalStack, PublishedStack
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.layers import adam, gather
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.sequential import NEGATIVES, Sequential
from sidflow.lib.models.common.windows import Windows, pass_windows, prefix_batches
from sidflow.lib.training.loop import mixed_precision, train

PREFIXES = 256  # in a batch that has one target each

DOUBLING_COST = 0.004  # in nats
SEARCH_EFFORT = 0.15
STEPS_AN_UPDATE = 4


class AutoMlp(Sequential):
    """With several `lengths`, their stacks are mixed by `softmax(alpha)`. With none, only the long-term one is left."""

    label = "AutoMLP"
    config: AutoMlpConfig

    def __init__(self, catalog: Catalog, log: Log, config: AutoMlpConfig, lengths: Sequence[int]) -> None:
        super().__init__(catalog, log, config)
        width = config.width
        stack = CausalStack if config.causal else PublishedStack
        self.long, *shorts = (
            stack(width, min(reach, config.history), config.layers, config.mixer_width, self.rate)
            for reach in (config.history, *lengths)
        )
        self.shorts = nn.ModuleList(shorts)
        self.alpha = nn.Parameter(torch.zeros(len(lengths)))
        self.lengths = lengths
        both = width * (1 + bool(shorts))
        self.output = nn.Sequential(nn.LayerNorm(both), nn.Linear(both, width))
        reads_attributes = config.attributes and catalog.columns
        self.fuse = nn.Linear(catalog.attributes.width, width, bias=False) if reads_attributes else None

    def has_content(self) -> bool:
        return self.fuse is not None

    def item_vectors(self, items: Tensor) -> Tensor:
        own: Tensor = self.ids(items)
        if self.fuse is None:
            return own
        return torch.add(own, self.fuse(self.tensor(self.catalog.attributes[items.cpu().numpy()])))

    def states(self, inputs: Tensor, last: Tensor | None = None) -> Tensor:
        interests = [self.long(inputs, last)]
        if self.shorts:
            interests.append(
                sum(
                    share * stack(inputs, last) for share, stack in zip(self.alpha.softmax(0), self.shorts, strict=True)
                )
            )
        return self.output(torch.cat(interests, -1))  # type: ignore[no-any-return]

    def states_at(self, inputs: Tensor, last: Tensor) -> Tensor:
        return self.states(inputs, last)

    def batches(self, log: Log, rng: np.random.Generator, new: Array | None = None) -> Iterator[Windows]:
        if self.config.causal:
            return super().batches(log, rng, new)
        events = pass_windows(log, self.config.history, rng, new).pairs()[1]
        return prefix_batches(log, events, self.config.history, PREFIXES, NEGATIVES, rng)

    def loss(self, states: Tensor, vectors: Tensor, batch: Windows) -> Tensor:
        if self.config.loss == "softmax":
            return super().loss(states, vectors, batch)
        targets = self.tensor(batch.targets)
        right, wrong = (
            (states * gather(vectors, rows)).sum(-1) for rows in (targets, torch.randint_like(targets, len(vectors)))
        )
        return ((functional.softplus(-right) + functional.softplus(wrong)) * self.tensor(batch.weights)).sum()


def search_length(catalog: Catalog, log: Log, config: AutoMlpConfig, rng: np.random.Generator) -> Array:
    """First-order DARTS: the weights learn from training events and `alpha` from held-out ones. Returns its softmax."""
    model = AutoMlp(catalog, log.training(), config, config.lengths).to(training_device())
    model.mark_learned()
    held_out = prefix_batches(log, np.flatnonzero(log.held_out), config.history, PREFIXES, NEGATIVES, rng)
    # A longer window can do all that a shorter one can, so it must earn its length.
    costs = DOUBLING_COST * model.tensor(np.log2(config.lengths)).float()
    chooser = torch.optim.Adam([model.alpha], 0.003 * STEPS_AN_UPDATE)

    def alternating() -> Iterator[Windows]:
        for step, batch in enumerate(model.batches(model.log, rng)):
            if step % STEPS_AN_UPDATE == 0:
                with mixed_precision(model.alpha.device):
                    loss = model.eval()(next(held_out))
                model.alpha.grad = torch.autograd.grad(loss + model.alpha.softmax(0) @ costs, model.alpha)[0]
                chooser.step()
                model.train()
            yield batch

    optimizers = adam(model, config.learning_rate, config.weight_decay, without=(model.alpha,))
    train(model, optimizers, alternating(), model.schedule(SEARCH_EFFORT), "AutoMLP search")
    return model.alpha.detach().softmax(0).cpu().numpy()
