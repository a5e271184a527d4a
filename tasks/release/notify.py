"""Tell the user's webhook that a release is held."""

import json
import logging
import os
import urllib.request
from http.client import HTTPException

from sidflow.storage.records import Release

logger = logging.getLogger(__name__)


def notify(release: Release, text: str) -> None:
    """The URL is often a secret, so it comes from the environment and never reaches a setting or a log."""
    if not (url := os.environ.get("SIDFLOW_WEBHOOK_URL")):
        return
    body = {"text": text.replace("&", "&amp;").replace("<", "&lt;"), "release": release.number, "reasons": release.held}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=10).close()
    except (OSError, ValueError, HTTPException) as error:
        logger.warning("The webhook could not be told (%s)", getattr(error, "code", type(error).__name__))
