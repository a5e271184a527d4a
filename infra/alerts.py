"""Tell the user's webhook of whatever needs a person."""

import json
import logging
import os
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from typing import Literal

logger = logging.getLogger(__name__)


def alert(
    event: Literal["held", "failed", "crashed", "stale"],
    text: str,
    release: int | None = None,
    reasons: Sequence[str] = (),
) -> None:
    """The URL is often a secret, so it comes from the environment and never reaches a setting or a log."""
    if not (url := os.environ.get("SIDFLOW_WEBHOOK_URL")):
        return
    escaped = text.replace("&", "&amp;").replace("<", "&lt;")
    body = {"event": event, "text": escaped, "release": release, "reasons": list(reasons) or [text]}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=10).close()
    except (OSError, ValueError, HTTPException) as error:
        logger.warning("The webhook could not be told (%s)", getattr(error, "code", type(error).__name__))
