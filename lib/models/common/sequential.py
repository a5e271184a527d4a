"""Models that turn a history into a state, and score items by their product with it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.index.learned import LearnedVectors
from sidflow.lib.lazy_rows import LazyRows
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.config import SequenceConfig
from sidflow.lib.models.common.layers import Dropout, SomeRows, adam, gather, products
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.products import ProductRanker
from sidflow.lib.models.common.ranker import Validate, seen_pairs, warm_effort
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.models.common.stream import passes
from sidflow.lib.models.common.windows import Windows, pass_windows, window_batches
from sidflow.lib.ragged import Ragged
from sidflow.lib.training.loop import History, mixed_precision, train
from sidflow.lib.training.schedule import Schedule
from sidflow.lib.training.workers import worker_count

NEGATIVES = 1024
PACING_STEPS = 50
MANY_ITEMS = 50_000  # whose vectors are not all worked out while it trains
VALIDATING_USERS = 5000
VALIDATION_BATCHES = 40
# Of a warm start
NEW_PASSES = 3
NEW_RATE = 0.15  # of the usual learning rate
FEWEST_STEPS = 10
MUCH_OF_THE_LOG = 0.1  # where more is new, it passes over all


def default_dropout(log: Log) -> float:
    """From 0.5 where items have a dozen events each, to 0.1 where they have hundreds."""
    events_an_item = len(log) / max(1, int(np.count_nonzero(np.bincount(log.items))))
    return float(np.interp(np.log(events_an_item + 1), np.log([15, 250]), [0.5, 0.1]))


class Sequential(ProductRanker):
    def __init__(self, catalog: Catalog, log: Log, config: SequenceConfig) -> None:
        super().__init__(catalog, log)
        self.config = config
        self.rate = default_dropout(log) if config.dropout is None else config.dropout
        self.ids = SomeRows(catalog.keys, config.width)
        self.dropout = Dropout(self.rate)
        self.start = nn.Parameter(torch.randn(config.width))
        self.norm = nn.LayerNorm(config.width)
        self.repeat = nn.Parameter(torch.zeros(()))  # a tenth of what an item gains by being in the history

    @abstractmethod
    def states(self, inputs: Tensor) -> Tensor:
        """(n, length, width) from the same; a state may depend on no later input."""

    def states_at(self, inputs: Tensor, last: Tensor) -> Tensor:
        """(n, width): one position of each row."""
        return self.states(inputs)[torch.arange(len(inputs)), last]

    def item_vectors(self, items: Tensor) -> Tensor:
        return self.ids(items)  # type: ignore[no-any-return]

    def vectors_of(self, items: Array) -> Array:
        return self.item_vectors(self.tensor(items)).float().numpy(force=True)

    def all_item_vectors(self) -> Tensor:
        everything = torch.arange(len(self.catalog), device=self.start.device)
        vectors = self.start.new_empty(len(everything), self.config.width)
        for items in everything.split(1 << 15):
            vectors[items] = self.item_vectors(items).float()
        return vectors

    def embedded(self, vectors: Tensor, inputs: Tensor) -> Tensor:
        """`inputs` are rows of `vectors`, or -1 for the start of a history."""
        rows = torch.where((inputs < 0)[..., None], self.start, gather(vectors, inputs.clamp(min=0)))
        return self.dropout(self.norm(rows))  # type: ignore[no-any-return]

    def softmax_loss(self, logits: Tensor, batch: Windows) -> Tensor:
        """Of (n, length, items) logits, which it changes."""
        inputs = self.tensor(batch.inputs)
        outputs = logits.shape[1]
        seen = (inputs >= 0)[:, None].expand(-1, outputs, -1).tril(inputs.shape[1] - outputs)
        logits = logits.scatter_add_(
            2, inputs.clamp(min=0)[:, None].expand_as(seen), (10 * self.repeat * seen).to(logits)
        )
        log_chances = logits.flatten(0, 1).log_softmax(1)
        return (
            -log_chances.gather(1, self.tensor(batch.targets).view(-1, 1))[:, 0].float()
            @ self.tensor(batch.weights).flatten()
        )

    def forward(self, batch: Windows) -> Tensor:
        vectors = self.item_vectors(self.tensor(batch.items))
        inputs = self.embedded(vectors, self.tensor(batch.inputs))
        if batch.events.shape == batch.inputs.shape and batch.inputs.shape[1] > 1:
            return self.loss(self.states(inputs), vectors, batch)
        last = np.where(batch.inputs >= 0, np.arange(batch.inputs.shape[1]), 0).max(1)
        return self.loss(self.states_at(inputs, self.tensor(last))[:, None], vectors, batch)

    def loss(self, states: Tensor, vectors: Tensor, batch: Windows) -> Tensor:
        return self.softmax_loss(functional.linear(states, vectors, -self.tensor(batch.log_chances)), batch)

    def batches(self, log: Log, rng: np.random.Generator, new: Array | None = None) -> Iterator[Windows]:
        """Of the whole log, or mainly of the (events,) `new`."""
        return window_batches(log, self.config.history, self.config.batch, NEGATIVES, rng, new, self.rivals(log))

    def rivals(self, log: Log) -> Array:
        """The items that training sets against a target. One with no events may just be new, so it is left out."""
        return np.flatnonzero(np.bincount(log.items))

    def _schedule(self, steps: float, effort: float, rounds: int = 5) -> Schedule:
        return Schedule.of(steps, rounds, effort * 60 * self.config.minutes)

    def schedule(self, effort: float) -> Schedule:
        config = self.config
        steps = config.epochs * (len(self.log) + sum(stretch.events for stretch in self.older)) / config.batch
        steps = max(steps, min(3 * steps, 1000), 100)
        return self._schedule(effort * min(steps, config.max_steps or steps), effort)

    def _streamed(self, schedule: Schedule, rng: np.random.Generator) -> Iterator[Windows]:
        """Of the older events too, as far as there is time. It first learns its pace on the latest."""
        a_step = self.config.batch * worker_count()
        latest = self.batches(self.log, rng)
        yield from islice(latest, PACING_STEPS)
        for log in passes(self.log, self.older, lambda: schedule.left * a_step):
            self.ids.learned[self.tensor(log.items)] = True
            yield from islice(latest if log is self.log else self.batches(log, rng), 1 + len(log) // a_step)

    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        rate = self.config.learning_rate * (min(1, 2 * effort) if self.ids.learned.any() else 1)
        schedule = self.schedule(effort)
        batches = self._streamed(schedule, rng) if self.older else self.batches(self.log, rng)
        return self._train(batches, schedule, rate, rng, validate)

    def refresh(self, new: Array, rng: np.random.Generator) -> None:
        """Pass over the new events only. Passing over the whole log every day would overfit it within a week."""
        if new.mean() > MUCH_OF_THE_LOG:
            super().refresh(new, rng)
            return
        events = pass_windows(self.log, self.config.history, rng, new).lengths.sum()
        steps = max(FEWEST_STEPS, NEW_PASSES * events / self.config.batch)
        schedule = self._schedule(min(steps, self.config.max_steps or steps), warm_effort(new), 1)
        self._train(self.batches(self.log, rng, new), schedule, NEW_RATE * self.config.learning_rate, rng)

    def validator(self, log: Log) -> Validate:
        """In a large catalog, minus its loss on held-out events. Scanning every item would cost too much."""
        if len(self.catalog) < MANY_ITEMS:
            return super().validator(log)
        rng = np.random.default_rng(0)
        users = np.unique(log.users[log.held_out])
        chosen = np.isin(log.users, rng.permutation(users)[:VALIDATING_USERS])
        some = log.where(chosen & (log.histories.stops[log.users] - np.arange(len(log)) <= self.config.history))
        wanted = some.held_out & (self.counts[some.items] > 0)  # an item that it never met would swamp the loss
        if wanted.sum() < VALIDATING_USERS / 10:
            return None
        some = replace(some, weights=some.weights * np.where(wanted, 1, 1e-9))
        batches = list(islice(self.batches(some, rng, wanted), VALIDATION_BATCHES))

        def validate() -> float:
            with mixed_precision(self.start.device):
                return -float(np.mean([self(batch).item() for batch in batches]))

        return validate

    def has_content(self) -> bool:
        """Whether an item with no row of its own still has a vector."""
        return False

    def mark_learned(self) -> None:
        """Before training. An item that has a row counts double, so that few lose theirs from day to day."""
        has_row = (self.ids.places >= 0).cpu().numpy()
        claims = (self.counts + has_row) * (1 + has_row)
        most = self.config.own_rows if self.has_content() else len(claims)
        chosen = np.argsort(-claims, kind="stable")[: min(most, np.count_nonzero(claims))]
        self.ids.give_rows(self.tensor(np.sort(chosen)))
        self.ids.learned |= self.tensor(self.counts > 0)

    def _train(
        self,
        batches: Iterator[Windows],
        schedule: Schedule,
        rate: float,
        rng: np.random.Generator,
        validate: Validate = None,
    ) -> History:
        self.mark_learned()
        history = train(self, adam(self, rate, self.config.weight_decay), batches, schedule, self.label, validate)
        self.calibrate(rng)
        return history

    def calibrate(self, rng: np.random.Generator) -> None:
        """Set whatever is fitted after the gradient steps."""

    def recent_inputs(self, requests: Requests) -> tuple[Array, Array]:
        """(requests, any) items as `embedded` takes them, and how many of each row count."""
        recent = requests.histories.last(self.config.history)
        reach = self.config.history
        opened = (recent.lengths < reach).astype(int)  # these begin with the start of the history
        inputs = np.full((len(requests), (recent.lengths + opened).max()), -1)
        rows, places = recent.places()
        inputs[rows, places - recent.starts[rows] + opened[rows]] = recent.values[places]
        return inputs, recent.lengths + opened

    def _input_vectors(self) -> Array | LazyRows:
        if len(self.catalog) < MANY_ITEMS:
            return self.kept(self.all_item_vectors).numpy(force=True)  # type: ignore[no-any-return]
        return LazyRows(len(self.catalog), self.config.width, torch.no_grad()(self.vectors_of))

    @property
    def input_vectors(self) -> Array | LazyRows | LearnedVectors:
        """Of all the items, for reading histories."""
        return self.index.vectors if self.index else self.kept(self._input_vectors)

    def last_states(self, requests: Requests) -> Tensor:
        inputs, lengths = self.recent_inputs(requests)
        vectors = self.tensor(self.input_vectors[inputs.clip(min=0).ravel()])
        places = np.where(inputs < 0, -1, np.arange(inputs.size).reshape(inputs.shape))
        return self.states_at(self.embedded(vectors, self.tensor(places)), self.tensor(lengths - 1))

    def request_vectors(self, requests: Requests) -> Array:
        return self.last_states(requests).float().numpy(force=True)

    def strangers(self, requests: Requests) -> Array:
        return np.asarray(requests.histories.lengths == 0)

    def repeats(self, requests: Requests) -> tuple[Ragged, float]:
        return requests.histories.last(self.config.history), 10 * self.repeat.item()

    def with_repeats(self, scores: Tensor, requests: Requests) -> Tensor:
        return scores.index_put_(
            seen_pairs(requests.histories.last(self.config.history), scores.device), 10 * self.repeat, True
        )

    def scores(self, requests: Requests) -> Tensor:
        scores = self.with_repeats(products(self.last_states(requests), self.kept(self.all_item_vectors)), requests)
        scores[self.tensor(self.strangers(requests))] = self.popularity
        return scores
