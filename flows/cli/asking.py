"""`search` and `recommend`, which ask the published models."""

import logging
from argparse import Namespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.workspace import repaired
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.text import normalize
from sidflow.run import Run
from sidflow.serving.trained import UserModel
from sidflow.storage import releases, store
from sidflow.tasks.models.served import served_model

logger = logging.getLogger(__name__)


def _ask(options: Namespace, able: list[str], request: dict[str, str]) -> Answer:
    """The first of the `able` models that the release has."""
    logging.getLogger("sidflow").setLevel(logging.WARNING)
    run = Run(repaired(options))
    release = releases.published(run.workspace)
    name = next((name for name in able if name in release.models), None)
    if name is None:
        raise InputError(
            f"Release {release.number} has no {' or '.join(able)} model. Train one with `sidflow run {able[0]}`."
        )
    with served_model(run, release, name) as model:
        found = model.predict([request], {"k": options.k}).iloc[0]
    if isinstance(model, UserModel) and options.user and model.users.rows([options.user])[0] < 0:
        logger.warning("The model does not know the user %r, and answers as for anyone.", options.user)
    wanted = pc.field(Columns.ITEM).isin(pa.array(found["item_ids"], pa.string()))
    titles: dict[str, str] = {}
    for piece in store.pieces(run.at(release.vectors, "rows")):
        titles |= dict(zip(*piece.read([Columns.ITEM, "title"]).filter(wanted).to_pydict().values(), strict=True))
    items: list[dict[str, Any]] = [
        {Columns.ITEM: item, "title": titles[item], "score": score}
        for item, score in zip(found["item_ids"], found["scores"], strict=True)
    ]
    lines = [
        f"{rank:3}  {item['score']:7.2f}  {item['item_id']}  {item['title']}" for rank, item in enumerate(items, 1)
    ]
    return Answer(
        {"model": f"sidflow-{name}", "release": release.number, "items": items}, lines or ["Nothing was found."]
    )


def search(options: Namespace) -> Answer:
    if not normalize(pa.array([options.query]))[0].as_py():
        raise InputError("The query has no letter or digit.")
    able = [name for name, spec in SPECS.items() if Columns.QUERY in spec.inputs]
    if options.user:
        return _ask(options, able, {Columns.QUERY: options.query, Columns.USER: options.user})
    return _ask(options, [*able, "encoder"], {Columns.QUERY: options.query})


def recommend(options: Namespace) -> Answer:
    first, *others = SPECS
    return _ask(
        options,
        [options.model] if options.model else [first, *reversed(others)],
        {Columns.USER: options.user},
    )
