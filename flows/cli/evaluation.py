"""`evaluate`, which scores the models and the plain baselines on a log."""

from argparse import Namespace
from pathlib import PurePosixPath
from typing import Any

from sidflow.config import absolute
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import open_workspace, stated_columns
from sidflow.lib.errors import InputError
from sidflow.lib.question import Question
from sidflow.readers.rankings import read_rankings
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.tasks.ingest.loose_events import read_loose_events
from sidflow.tasks.models.evaluate import Trial

MAX_K = 1000


def _table(rows: list[dict[str, Any]], k: int, names_release: bool) -> list[str]:
    lines = [
        f"{rows[0]['question'].capitalize()}: {rows[0]['cases']:,} cases. The strongest baseline is {rows[0]['name']}.",
        f"  {'':24}{f'NDCG@{k}':>14}{f'Recall@{k}':>14}{f'MRR@{k}':>14}{'NDCG gained':>16}",
    ]
    for row in rows:
        name = f"{row['name']} ({row['release']})" if names_release and row["kind"] == "model" else row["name"]
        cells = [f"{row[each]:.3f} +-{row[f'{each}_high'] - row[each]:.3f}" for each in ("ndcg", "recall", "mrr")]
        gain = "" if row is rows[0] else f"{row['gain']:+.3f} +-{row['gain_high'] - row['gain']:.3f}"
        lines.append(f"  {name:24}{''.join(f'{cell:>14}' for cell in cells)}{gain:>16}".rstrip())
    return lines


def evaluate(options: Namespace) -> Answer:
    if not 1 <= options.k <= MAX_K:
        raise InputError(f"-k must be from 1 to {MAX_K:,}, not {options.k}.")
    workspace = open_workspace(options)
    k = options.k
    chosen = [releases.read_release(workspace, number) for number in sorted(set(options.release or ()))]
    chosen = chosen or [releases.published(workspace)]
    own = workspace.config.inputs
    changes = {"events": list(map(absolute, options.events)), "columns": own.columns | stated_columns(options)}
    inputs = own.model_copy(update=changes)
    events = read_loose_events(inputs, workspace.config.events)
    rankings = {PurePosixPath(file).name: read_rankings(absolute(file), inputs) for file in options.against}
    with Run(workspace, "evaluate") as run:
        trial = Trial.of(run, chosen[-1], events, options.new_items)
        answers = [answer for name, each in rankings.items() for answer in trial.by_rankings(name, each, k)]
        answers += trial.by_baselines(run, chosen[-1], k)
        for release in chosen:
            answers += trial.by_models(run, release, k)
    tables = {
        question: trial.scores(question, [answer for asked, answer in answers if asked == question], k)
        for question in trial.cases
    }
    lines = [line for rows in tables.values() for line in (*_table(rows, k, len(chosen) > 1), "")]
    # `scores` has a name once for each task and release, so the second question of recommending stands apart.
    next_items = tables.pop(Question.NEXT_ITEM, []) if Question.NEXT_VISIT in tables else []
    scores = [row for rows in tables.values() for row in rows]
    data = {"k": k, "releases": [each.number for each in chosen], "scores": scores, "next_item_scores": next_items}
    return Answer(data | {"notes": trial.notes}, [*lines, "Intervals are 95%, by user.", *trial.notes])
