"""CIESS's search: agents propose a size for every row, and are rewarded by its quality less its cost."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.ranking import ndcg_of_hits
from sidflow.lib.models.ciess.model import Ciess, fitted
from sidflow.lib.models.ciess.td3 import Agent
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.factors.model import frequencies
from sidflow.lib.progress import progress

NOISE, NEIGHBOURHOOD = 6, 5  # in sizes
UPDATES, IMITATING_UPDATES = 40, 150  # of each agent: after each training, and after the grid
TRIAL_EFFORT = 0.2
MOST_USERS = 2000
MOST_TRANSITIONS = 4096


class Validator:
    """Scores a model on a sample of users' held-out events."""

    def __init__(self, log: Log, most: int = MOST_USERS) -> None:
        self.training = log.training()
        wanted = log.where(log.held_out)
        able = np.flatnonzero((wanted.histories.lengths > 0) & (self.training.histories.lengths > 0))
        self.users = np.sort(np.random.default_rng(0).permutation(able)[:most])
        self.counts = wanted.histories.lengths[self.users]
        self.pairs = wanted.users << 32 | wanted.items

    def figures(self, model: Ranker) -> dict[str, Array]:
        """Recall and NDCG at 5, 10 and 20, for each user."""
        items = model.rank(self.training.requests_of(self.users), 20).items
        hits = np.isin(self.users[:, None] << 32 | items, self.pairs)
        figures = {}
        for k in 5, 10, 20:
            figures[f"Recall@{k}"] = hits[:, :k].sum(1) / self.counts
            figures[f"NDCG@{k}"] = ndcg_of_hits(hits, self.counts, k)
        return figures

    def by_user(self, model: Ranker) -> Array:
        return np.asarray(np.mean(list(self.figures(model).values()), 0))

    def by_row(self, model: Ranker) -> Array:
        """For every user and then every item, which has the mean of its users. NaN outside the sample."""
        log = self.training
        users = np.full(len(self.training.keys), np.nan)
        users[self.users] = self.by_user(model)
        sampled = ~np.isnan(users[log.users])
        sums, counts = (
            np.bincount(log.items[sampled], values, len(model.catalog)) for values in (users[log.users[sampled]], None)
        )
        return np.append(users, sums / np.where(counts, counts, np.nan))


class Trial(NamedTuple):
    sizes: Array
    reward: float  # the mean over rows. Those of the grid all cost the same, so theirs is their quality.
    explored: bool  # in the first episode, before the actors took over


def walked(sizes: Array, steps: int, width: int, rng: np.random.Generator) -> Array:
    """(steps + 1, rows): each size, then those that a random walk from it visits. Nearer steps are likelier."""
    moves = np.delete(np.arange(-NEIGHBOURHOOD, NEIGHBOURHOOD + 1), NEIGHBOURHOOD)
    visited = [sizes]
    chances = 1 / np.abs(moves)
    for _ in range(steps):
        visited.append(np.clip(visited[-1] + rng.choice(moves, len(sizes), p=chances / chances.sum()), 1, width))
    return np.stack(visited)


def tried(full: Ciess, sizes: Array, rng: np.random.Generator) -> Ciess:
    """A model with these sizes, trained just enough to compare."""
    model = Ciess(full.catalog, full.log, full.config, sizes).to(full.popularity.device)
    model.fit(rng, None, TRIAL_EFFORT)
    return model


def search_sizes(full: Ciess, validator: Validator, rng: np.random.Generator) -> Iterator[Trial]:
    """With `grid`, the first episode tries fixed shapes, and every later one starts from the best of those."""
    config = full.config
    width = full.config.width
    counts = frequencies(full.catalog, full.log)
    sides = np.split(np.arange(len(counts)), [len(full.log.keys)])
    reference = validator.by_row(full)
    agents = [Agent(2 / (width - 1)) for _ in sides]
    sampled = ~np.isnan(reference)
    popularity = np.concatenate([(counts[side] - counts[side].min()) / max(1, np.ptp(counts[side])) for side in sides])

    def action(sizes: Array) -> Tensor:
        return torch.tensor(2 * (sizes - 1) / (width - 1) - 1).float()

    def state(sizes: Array, quality: Array) -> Tensor:
        return torch.column_stack(
            [torch.tensor(2 * popularity - 1), action(sizes), torch.tensor(2 * quality - 1)]
        ).float()

    def propose(agent: Agent, states: Tensor) -> Array:
        wanted = 1 + (agent.act(states).numpy() + 1) * (width - 1) / 2 + rng.normal(0, NOISE, len(states))
        visited = walked(np.clip(wanted.round(), 1, width).astype(int), config.walk, width, rng)
        values = torch.stack([agent.value(states, action(sizes)) for sizes in visited])
        return np.asarray(visited[values.argmax(0), np.arange(len(states))])

    def explore(step: int) -> Array:
        """A row's quality owes less to its own size than to the sizes around it, which an actor alone never finds out.

        So the first episode trades users against items, whose sizes are even or rise with popularity.
        """
        share = (step // 2 + 0.5) / ((config.iterations + 1) // 2)
        shape = (counts + 1.0) ** (0.5, 0)[step % 2]
        shape[sides[0]] = 1
        parts = [
            level * shape[side] / shape[side].mean() for level, side in zip((share, 1 - share), sides, strict=True)
        ]
        return fitted(np.concatenate(parts) + 1e-3, config, config.sparsity[0])

    deadline = time.monotonic() + 60 * config.minutes
    start = state(np.full(len(counts), width), np.ones(len(counts)))
    best = -np.inf
    for step in progress(range(config.episodes * config.iterations), "CIESS search"):
        if step >= config.iterations and time.monotonic() > deadline:  # the first episode is always finished
            return
        if step % config.iterations == 0:
            states = start
        if step == config.iterations and config.grid:
            for agent, side in zip(agents, sides, strict=True):
                agent.imitate(start[side], start[side, 1], IMITATING_UPDATES)
        if exploring := step < config.iterations and config.grid:
            sizes = explore(step)
        else:
            sizes = np.concatenate([propose(agent, states[side]) for agent, side in zip(agents, sides, strict=True)])
        quality = np.minimum(1, validator.by_row(tried(full, sizes, rng)) / np.maximum(reference, 1e-5))
        quality[~sampled] = quality[sampled].mean()
        rewards = quality - config.penalty * (sizes / width) ** 2
        following = state(sizes, quality)
        for agent, side in zip(agents, sides, strict=True):
            rows = rng.permutation(side[sampled[side]])[:MOST_TRANSITIONS]
            agent.learn(
                states[rows], action(sizes[rows]), torch.tensor(rewards[rows]).float(), following[rows], UPDATES
            )
        states = following
        if exploring and quality.mean() > best:  # they all cost the same
            start = following
            best = quality.mean()
        yield Trial(sizes, float((quality if exploring else rewards).mean()), exploring)
