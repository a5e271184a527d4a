"""The few thousand weights that turn evidence into scores. Using them needs no torch.

A fitted combiner has two stages. The first reads the counts alone, so it can learn from all of the log. The second adds
the network, and learns from the validation events, which the network had not seen.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.models.baselines.plain import Baseline, best_settings, settings
from sidflow.lib.question import Question

LOWEST = -30  # of a network's log-probabilities
COUNTS = "counts"  # the column of the first stage's scores
# For a question that the log has too few cases of. A search's are also where training starts.
TO_RECOMMEND = {"network": 0.7, "generator": 0.3}
TO_SEARCH = {"encoder": 8.0, "tf-idf": 8.0, "query covered": 4.0, "log clicks": 2.0, "log events": 0.1}
Weights = dict[str, Array]  # of `layers`; and scales, low, high, mean and spread


class Stage(BaseModel):
    linear: dict[str, float]  # weights of columns as they are
    inputs: list[str] = []  # the columns that its layers read


class Policy(BaseModel):
    """What validation chose for one question."""

    baselines: list[Baseline]  # one of each name, the strongest first
    offers_seen: bool
    stages: list[Stage]
    lean: float = 0  # the strongest baseline's share of a score
    knows_guests: bool = False  # whether it was fitted to requests with no history too


def gathered(columns: Mapping[str, Array], names: list[str]) -> Array:
    """(pairs, names). Nought stands for a column that the network does not give."""
    matrix = np.zeros((len(names), len(columns["events"])), np.float32)
    for row, name in enumerate(names):
        if name in columns:
            matrix[row] = columns[name]
    return matrix.T.clip(min=LOWEST)


def inputs_of(raw: Array, scales: Array) -> Array:
    """(pairs, columns). A count, which has a scale above nought, goes by its logarithm."""
    counts = scales > 0
    inputs = raw.copy(order="K")
    inputs[:, counts] = np.log(1 + raw[:, counts].clip(min=0) / scales[counts])  # log1p is vectorised only for AVX-512
    return inputs


def standardised(raw: Array, weights: Weights) -> Array:
    """Values beyond those that training saw, as when the log has grown, count as the nearest that it saw."""
    inputs = inputs_of(raw, weights["scales"])
    inputs.clip(weights["low"], weights["high"], out=inputs)
    inputs -= weights["mean"]
    inputs /= weights["spread"]
    return inputs


def _relu(values: Array) -> Array:
    return values.clip(min=0, out=values)


def layers(weights: Mapping[str, Any], inputs: Any, relu: Callable[[Any], Any] = _relu) -> Any:
    """(pairs,) from (pairs, columns) standardised inputs, for NumPy arrays and torch tensors alike."""
    hidden = inputs
    for layer in "first", "second":
        hidden = hidden @ weights[layer]
        hidden += weights[f"{layer}_bias"]
        hidden = relu(hidden)
    return hidden @ weights["output"] + inputs @ weights["direct"]


def stage_scores(stage: Stage, weights: Weights, columns: Mapping[str, Array]) -> Array:
    scores = gathered(columns, list(stage.linear)) @ np.array(list(stage.linear.values()), np.float32)
    if stage.inputs:
        scores += layers(weights, standardised(gathered(columns, stage.inputs), weights))
    return np.asarray(scores)


def leaning(scores: Array, baseline: Baseline, lean: float, columns: Mapping[str, Array]) -> Array:
    if not lean:
        return scores
    return (1 - lean) * scores + lean * baseline.log_scores(columns)


@dataclass
class Combiner:
    policy: Policy
    weights: list[Weights] = field(default_factory=lambda: [{}])  # of each stage

    @classmethod
    def unfitted(cls, question: Question, offers_seen: bool) -> Self:
        baselines = best_settings(question, np.zeros(len(list(settings(question)))))
        stage = Stage(linear=TO_SEARCH if question == Question.SEARCH else TO_RECOMMEND)
        return cls(Policy(baselines=baselines, offers_seen=offers_seen, stages=[stage]))

    def own_scores(self, columns: Mapping[str, Array]) -> Array:
        """(pairs,), with no leaning."""
        columns = dict(columns)
        for stage, weights in zip(self.policy.stages, self.weights, strict=True):
            columns[COUNTS] = stage_scores(stage, weights, columns)
        return columns[COUNTS]

    def scores(self, columns: Mapping[str, Array]) -> Array:
        return leaning(self.own_scores(columns), self.policy.baselines[0], self.policy.lean, columns)
