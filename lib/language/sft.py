"""Conversations that teach a language model the IDs, and the retriever's task."""

import re
from collections.abc import Iterator

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.log import KINDS, Log

HISTORY = 20
Conversation = dict[str, list[dict[str, str]]]


def _plain(text: str) -> str:
    """So that no title or profile can spell one of the new tokens, or a chat template's own."""
    return re.sub(r"<(?=\S)", "< ", text)


def _conversation(question: str, answer: str) -> Conversation:
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def about_items(sids: list[str], titles: list[str | None]) -> Iterator[Conversation]:
    for sid, title in zip(sids, titles, strict=True):
        if title:
            yield _conversation(f"Give the ID of this item: {_plain(title)}", sid)
            yield _conversation(f"Give the title of this item: {sid}", _plain(title))


def next_items(log: Log, events: Array, sids: list[str]) -> Iterator[Conversation]:
    for part in np.array_split(events, 1 + len(events) // 10_000):
        requests = log.requests(part)
        histories = requests.histories.last(HISTORY)
        profiles = log.profiles.take(requests.users).to_pylist()
        for row, (event, query) in enumerate(zip(part, requests.queries.to_pylist(), strict=True)):
            known = {
                "Profile": _plain(", ".join(f"{name} {value}" for name, value in profiles[row] or ())),
                "History": " ".join(sids[item] for item in histories[row]),
                "Query": query,
            }
            if lines := [f"{name}: {text}" for name, text in known.items() if text]:
                yield _conversation(
                    "\n".join([*lines, f"Give the ID of the next {KINDS[log.kinds[event]]}."]), sids[log.items[event]]
                )
