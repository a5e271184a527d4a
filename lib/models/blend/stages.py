"""Train one stage of a combiner, with a softmax over each shortlist."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import Evidence
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.models.blend.combiner import Stage, Weights, gathered, inputs_of, layers, standardised
from sidflow.lib.models.blend.rehearsal import DEPTH
from sidflow.lib.ragged import Ragged
from sidflow.lib.training.loop import train
from sidflow.lib.training.schedule import Schedule

WIDTHS = 64, 32
BATCH = 32  # cases
EPOCHS = 6
FEWEST_STEPS = 100
RATE = 0.006
DECAY_CASES = 1500  # weight decay is this over the number of cases
CLOSE_RIVALS, ONE_IN = 30, 6  # training reads that many of a shortlist, and a sample of the rest
STANDS_FOR = "stands for"  # the column of how many items of its shortlist each one stands for, as a logarithm
Parts = list[tuple[Cases, Evidence]]


class _Batch(NamedTuple):
    pairs: Tensor
    rows: Tensor  # each pair's case, within the batch


class _Learner(nn.Module):
    def __init__(
        self, inputs: Array, linear_inputs: Array, linear: list[float], labels: Array, offsets: Array, seed: int
    ) -> None:
        """(pairs, columns) inputs of the layers and of the linear part; its weights; (pairs,) gains and STANDS_FOR."""
        super().__init__()
        self.inputs = torch.from_numpy(inputs)
        self.linear_inputs = torch.from_numpy(linear_inputs)
        self.labels = torch.from_numpy(labels)
        self.offsets = torch.from_numpy(offsets)
        columns = inputs.shape[1]
        first, second = WIDTHS
        self.linear = nn.Parameter(torch.tensor(linear))
        generator = torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterDict(
            {
                "first": torch.randn(columns, first, generator=generator) / max(1, columns) ** 0.5,
                "first_bias": torch.zeros(first),
                "second": torch.randn(first, second, generator=generator) / first**0.5,
                "second_bias": torch.zeros(second),
                "output": torch.zeros(second),
                "direct": torch.zeros(columns),
            }
        )

    def forward(self, batch: _Batch) -> Tensor:
        pairs, rows = batch
        with torch.autocast("cpu", enabled=False):  # bf16 would compile a kernel for every number of pairs
            scores = layers(dict(self.weights), self.inputs.index_select(0, pairs), torch.relu_)
        scores = scores + (self.linear_inputs.index_select(0, pairs) * self.linear).sum(1) + self.offsets[pairs]
        nothing = scores.new_zeros(int(rows[-1]) + 1)
        scores = scores - nothing.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)[rows]
        totals = nothing.index_add(0, rows, scores.exp()).log()
        labels = self.labels[pairs]
        return -(labels * (scores - totals.index_select(0, rows))).sum() / labels.sum()  # type: ignore[no-any-return]


def _batch(shortlists: Ragged, cases: Array) -> _Batch:
    rows, pairs = shortlists.take(cases).places()
    return _Batch(torch.from_numpy(pairs), torch.from_numpy(rows))


def _labels(cases: Cases, evidence: Evidence) -> Array:
    """(pairs,): what each would add to its case's NDCG, were it first."""
    rows, items = evidence.shortlists.pairs()
    ideal = ndcg(np.arange(1, DEPTH + 1), DEPTH).cumsum()[np.minimum(cases.wanted.lengths, DEPTH) - 1]
    return np.asarray(cases.wanted.holds(rows, items) / ideal[rows], np.float32)


def thinned(cases: Cases, evidence: Evidence, guide: Array, rng: np.random.Generator) -> tuple[Cases, Evidence]:
    """With the wanted items, the best by the (pairs,) `guide`, and a sample of the rest. Most teach next to nothing."""
    rows, items = evidence.shortlists.pairs()
    ranks = np.empty(len(rows), np.int64)
    ranks[np.lexsort((-guide, rows))] = np.arange(len(rows)) - evidence.shortlists.starts[rows]
    is_sure = (ranks < CLOSE_RIVALS) | cases.wanted.holds(rows, items)
    kept = is_sure | (rng.integers(ONE_IN, size=len(rows)) == 0)
    columns = evidence.columns | {STANDS_FOR: np.where(is_sure, 0, np.log(ONE_IN)).astype(np.float32)}
    shortlists = Ragged.of_lengths(items[kept], np.bincount(rows[kept], minlength=len(cases)))
    return cases, Evidence(shortlists, {name: values[kept] for name, values in columns.items()}, evidence.from_network)


def _scales(parts: Parts, names: list[str]) -> tuple[list[str], Weights]:
    """The columns that vary, and what standardises them."""
    sample = np.concatenate([gathered(evidence.columns, names)[::3] for _, evidence in parts])
    scales = np.zeros(len(names), np.float32)
    for number, (name, values) in enumerate(zip(names, sample.T, strict=True)):
        if name not in parts[0][1].from_network and values.min() >= 0 and values.any():
            scales[number] = np.quantile(values[values > 0], 0.25)
    sample = inputs_of(sample, scales)
    low = sample.min(0)
    high = sample.max(0)
    spread = np.maximum(sample.std(0, dtype=np.float64), (high - low) / 20)  # a rare value is no outlier
    weights = {"scales": scales, "low": low, "high": high, "mean": sample.mean(0, dtype=np.float64), "spread": spread}
    varies = high - low > 1e-4
    kept = [name for name, is_kept in zip(names, varies, strict=True) if is_kept]
    return kept, {name: values[varies].astype(np.float32) for name, values in weights.items()}


def fit_stage(
    parts: Parts, names: list[str], linear: dict[str, float], checking: Array, rng: np.random.Generator
) -> tuple[Stage, Weights]:
    """On `thinned` parts. Its layers read `names`, its linear part starts as given, and (cases,) `checking` stop it."""
    names, weights = _scales(parts, names)
    learner = _Learner(
        np.concatenate([np.ascontiguousarray(standardised(gathered(own.columns, names), weights)) for _, own in parts]),
        np.concatenate([gathered(own.columns, list(linear)) for _, own in parts]),
        list(linear.values()),
        np.concatenate([_labels(*part) for part in parts]),
        np.concatenate([own.columns[STANDS_FOR] for _, own in parts]),
        int(rng.integers(1 << 31)),
    )
    shortlists = Ragged.of_lengths(np.empty(0), np.concatenate([own.shortlists.lengths for _, own in parts]))
    learning = np.flatnonzero(~checking)
    check = _batch(shortlists, np.flatnonzero(checking))
    steps = -(-len(learning) // BATCH)

    def batches() -> Iterator[_Batch]:
        while True:
            for cases in np.array_split(rng.permutation(learning), steps):
                yield _batch(shortlists, cases)

    groups = [
        {"params": list(learner.weights.values()), "lr": RATE, "weight_decay": DECAY_CASES / len(learning)},
        {"params": [learner.linear], "lr": 3 * RATE, "weight_decay": 0},
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, fused=True)]
    schedule = Schedule(EPOCHS, max(steps, FEWEST_STEPS // EPOCHS), patience=3)
    validate = (lambda: -float(learner(check))) if checking.any() else None
    train(learner, optimizers, batches(), schedule, "blend", validate, quiet=True)
    weights |= {name: each.detach().numpy() for name, each in learner.weights.items()}
    return Stage(linear=dict(zip(linear, learner.linear.tolist(), strict=True)), inputs=names), weights
