"""Bring the records of earlier formats up to today's as they are read. Format 2 only added fields to format 1."""

import json
from collections.abc import Callable
from typing import Any

from sidflow.lib.errors import InputError
from sidflow.lib.release.findings import Code, hold, note
from sidflow.overrides import without
from sidflow.storage.quoted_rows import without_quoted_rows
from sidflow.storage.records import FORMAT

Values = dict[str, Any]


def _kind(release: Values) -> str:
    if release.get("mapping") or release["parent"] is None:
        return "generation"
    return "model" if release.get("retrained") and not release.get("changes") else "ids"


def upgraded_release(release: Values) -> Values:
    if "format" in release:
        return release
    release = dict(without_quoted_rows(release))
    code = Code.INPUT if release.get("promotable", True) else Code.INVALID_IDS
    findings = [note(text) for text in release.get("notes", [])]
    findings += [hold(code, text) for text in release.get("held", [])]
    return release | {"kind": _kind(release), "run": f"release {release['number']}", "findings": findings}


def upgraded_manifest(
    manifest: Values, last_run: Callable[[], Values], log_index: Callable[[], bytes | None]
) -> Values:
    """Before format 3, the remembered settings and the index of logs were in files of their own."""
    stored = manifest.get("format", FORMAT)
    if stored > FORMAT:
        raise InputError(f"This workspace has format {stored}; this sidflow reads {FORMAT}. Upgrade sidflow.")
    if stored == FORMAT:
        return manifest
    return manifest | {
        "release": manifest.get("release") and upgraded_release(manifest["release"]),
        "settings": without(last_run(), "storage.tables"),
        "logs": without_quoted_rows(json.loads(log_index() or "{}")),
    }
