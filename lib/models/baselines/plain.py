"""What a shop could do by counting: five baselines, each in several settings for validation to choose among."""

from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.counts import habits
from sidflow.lib.counts.clicks import CLICKS
from sidflow.lib.counts.neighbours import FOLLOWS
from sidflow.lib.counts.trends import TRENDING
from sidflow.lib.counts.words import BM25
from sidflow.lib.question import Question

TIER = 40  # apart, in log scores
_ALL_TIME = {TRENDING[-1]: 1.0}
_WEEKS = {"trending 7": 1.0}


class Baseline(BaseModel, frozen=True):
    name: str
    tiers: list[dict[str, float]]  # weighted sums of counts; items with nought in one are ranked by the next

    @property
    def columns(self) -> list[str]:
        return [name for tier in self.tiers for name in tier]

    def log_scores(self, columns: Mapping[str, Array]) -> Array:
        """(pairs,), from the columns of some evidence."""
        scores = np.full(len(columns["events"]), -TIER * len(self.tiers), np.float32)
        for depth, tier in reversed(list(enumerate(self.tiers))):
            total = np.sum([weight * columns[name] for name, weight in tier.items()], 0)
            above = total > 0
            scores[above] = np.log(total[above]).clip(15 - TIER, 14) - TIER * depth
        return scores


def settings(question: Question) -> Iterator[Baseline]:
    """Every setting of the baselines that can answer this question. The first of each name is its default."""
    trends = [_WEEKS, *({name: 1.0} for name in TRENDING if name not in _WEEKS)]
    if question == Question.SEARCH:
        for name in reversed(CLICKS):
            yield Baseline(name="click counts", tiers=[{name: 1}, {BM25[0]: 1}, _ALL_TIME])
        for name in BM25:
            yield Baseline(name="bm25", tiers=[{name: 1}])
        return
    for trend in trends:
        yield Baseline(name="trending", tiers=[trend])
    for own in sorted(habits.OWN, key=lambda name: name != "own 60"):
        for trend in _WEEKS, {"trending 21": 1.0}:
            for weight in 1, 0.3, 3:
                yield Baseline(name="buy again", tiers=[{own: 1} | dict.fromkeys(trend, weight)])
    for name in sorted(FOLLOWS, key=lambda name: name != "follows latest"):
        yield Baseline(name="next item", tiers=[{name: 1}, _WEEKS])
        for weight in 0.01, 0.1:
            yield Baseline(name="next item", tiers=[{name: 1} | dict.fromkeys(_WEEKS, weight)])


def best_settings(question: Question, scores: Array) -> list[Baseline]:
    """One of each name, the strongest first, by the (settings,) mean `scores`. A tie goes to the default."""
    choices = list(settings(question))
    best = dict[str, Baseline]()
    for row in np.argsort(-scores, kind="stable"):
        best.setdefault(choices[row].name, choices[row])
    return list(best.values())
