"""A blend's files: its combiners, and the counts that are sums over all users. They hold nothing of one user."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from sidflow.lib.arrays import Array
from sidflow.lib.counts.clicks import Clicks
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.neighbours import Neighbours
from sidflow.lib.counts.texts import Texts
from sidflow.lib.counts.trends import Trends
from sidflow.lib.mapped import mapped_tensors
from sidflow.lib.models.blend.combiner import Combiner, Policy
from sidflow.lib.models.blend.ranker import Combiners
from sidflow.lib.models.common.log import Log
from sidflow.lib.question import Question

POLICIES = "blend.json"
COMBINERS = "combiners.safetensors"
COUNTS = "counts.safetensors"


class _Policies(BaseModel):
    now: float
    questions: dict[Question, Policy]


def has_blend(folder: Path) -> bool:
    return (folder / POLICIES).exists()


def save_blend(folder: Path, combiners: Combiners, counts: Counts) -> None:
    policies = _Policies(now=counts.now, questions={question: each.policy for question, each in combiners.items()})
    (folder / POLICIES).write_text(policies.model_dump_json())
    keys = counts.texts.keys
    clicks = counts.clicks
    trends = counts.trends
    active = np.flatnonzero(trends.rows >= 0)
    active = active[np.argsort(keys[active])]  # sorted keys are quick to look up
    places = np.zeros(len(keys), np.int32)
    places[active] = np.arange(len(active))
    arrays = {"items": keys[active], "trends": trends.table[trends.rows[active]], "clicks": clicks.values}
    arrays |= {"click_queries": clicks.keys, "click_items": places[clicks.rows[clicks.items]]}
    save_file(arrays, folder / COUNTS)
    weights: dict[str, Array] = {}
    for question, combiner in combiners.items():
        for stage, own in enumerate(combiner.weights):
            weights |= {f"{question}/{stage}/{name}": each for name, each in own.items()}
    save_file(weights, folder / COMBINERS)


def _policies(folder: Path) -> _Policies:
    return _Policies.model_validate_json((folder / POLICIES).read_text())


def load_combiners(folder: Path) -> Combiners:
    policies = _policies(folder).questions
    combiners = {question: Combiner(policy, [{} for _ in policy.stages]) for question, policy in policies.items()}
    for path, array in load_file(folder / COMBINERS).items():
        question, stage, name = path.split("/")
        combiners[Question(question)].weights[int(stage)][name] = array
    return combiners


def load_counts(folder: Path, log: Log, texts: Texts) -> Counts:
    """For the catalog of `texts`, whichever they were counted on. `log` has the histories stored with them."""
    arrays = mapped_tensors(folder / COUNTS)
    now = _policies(folder).now
    items = texts.rows_of(arrays["items"])
    rows = np.full(len(texts.items), -1, np.int32)
    rows[items[items >= 0]] = np.flatnonzero(items >= 0)
    clicks = Clicks(arrays["click_queries"], arrays["click_items"], arrays["clicks"], items)
    return Counts(Neighbours(log, len(rows), now), texts, Trends(arrays["trends"], rows), clicks, now)
