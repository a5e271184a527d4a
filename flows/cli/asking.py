"""`search`, `recommend` and `similar`, which ask the published models."""

import logging
from argparse import Namespace
from typing import Any

import pyarrow as pa

from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.workspace import repaired
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.text import normalize
from sidflow.run import Run
from sidflow.serving.choice import choose_model
from sidflow.serving.listing import Listing
from sidflow.serving.trained import UserModel
from sidflow.storage import releases
from sidflow.tasks.models.served import served_model

logger = logging.getLogger(__name__)


def _ask(options: Namespace, request: dict[str, Any]) -> Answer:
    logging.getLogger("sidflow").setLevel(logging.WARNING)
    given = {Columns.USER: options.user} | {name: getattr(options, name) for name in ("history", "recent", "where")}
    request |= {name: value for name, value in given.items() if value is not None} | {"offset": options.offset}
    run = Run(repaired(options))
    release = releases.published(run.workspace)
    name = choose_model(release, request, options.model)
    listing = Listing(run.workspace, release)
    if Columns.ITEM in request and not listing.of([request[Columns.ITEM]]):
        raise InputError(f"Release {release.number} has no item {request[Columns.ITEM]!r:.80}.")
    model = served_model(run, release, name)
    found = model.predict([request], {"k": options.k}).iloc[0]
    if isinstance(model, UserModel) and options.user and model.users.rows([options.user])[0] < 0:
        logger.warning("The model does not know the user %r, and answers as for anyone.", options.user)
    items = [
        item | {"score": score} for item, score in zip(listing.of(found["item_ids"]), found["scores"], strict=True)
    ]
    lines = [
        f"{rank:3}  {item['score']:7.2f}  {item['item_id']}  {item['title']}"
        for rank, item in enumerate(items, options.offset + 1)
    ]
    data = {"model": release.models[name].registered_name(name), "release": release.number, "items": items}
    return Answer(data, lines or ["Nothing was found."])


def search(options: Namespace) -> Answer:
    if not normalize(pa.array([options.query]))[0].as_py():
        raise InputError("The query has no letter or digit.")
    return _ask(options, {Columns.QUERY: options.query})


def recommend(options: Namespace) -> Answer:
    return _ask(options, {Columns.USER: None})


def similar(options: Namespace) -> Answer:
    return _ask(options, {Columns.ITEM: options.item})
