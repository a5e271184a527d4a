"""The rules that a home's `config.yaml` states, kept with the tables for workers that have no such file."""

import json
from pathlib import Path
from typing import Any

from sidflow.lib.models import SPECS
from sidflow.storage import store

FILE = "shared-rules.json"
IS_AUTHOR = "shares-policy"
_SECTIONS = ("refit", "daily", "drift", "gates", "validation", "alerts")


def _policy_in(settings: dict[str, Any]) -> dict[str, Any]:
    policy = {name: settings[name] for name in _SECTIONS if name in settings}
    for name in SPECS:
        if isinstance(settings.get(name), dict) and "search" in settings[name]:
            policy[name] = {"search": settings[name]["search"]}
    return policy


def shared_policy(root: str, home: Path) -> dict[str, Any]:
    """A home that has shared its own goes by its file alone, so that a line deleted there is gone."""
    if (home / IS_AUTHOR).exists():
        return {}
    return json.loads(store.read_bytes(f"{root}/{FILE}") or "{}")  # type: ignore[no-any-return]


def share_policy(root: str, home: Path, settings: dict[str, Any]) -> None:
    """`settings` are those of the home's file."""
    policy = _policy_in(settings)
    if policy or (home / IS_AUTHOR).exists():
        (home / IS_AUTHOR).touch()
        store.write_bytes(f"{root}/{FILE}", json.dumps(policy).encode())
