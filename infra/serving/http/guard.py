"""What a request must pass before it is read, and what is counted of it."""

import hmac
import time
from ipaddress import ip_address
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 256 << 10  # of a body
OPEN_PATHS = "/", "/health"  # they show nothing of the shop
_SECONDS = 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(headers: Headers) -> bool:
    try:
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, metrics: CollectorRegistry) -> None:
        self.app = app
        self.token = token
        about = "Seconds to answer a request."
        labels = ["path", "status"]
        self.seconds = Histogram("sidflow_request_seconds", about, labels, registry=metrics, buckets=_SECONDS)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        # Otherwise any web page could reach this server, by a name of its own that resolves to the loopback address.
        if not self.token and not _names_loopback(headers):
            return 403, "With no token, only requests for localhost are answered. Set SIDFLOW_SERVE_TOKEN."
        if self.token and path not in OPEN_PATHS:
            given = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
                return 401, "Send the token as `Authorization: Bearer TOKEN`."
        if "transfer-encoding" in headers:
            return 411, "Send the body with a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_BYTES:
            return 413, f"A body may have at most {MAX_BYTES:,} bytes."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = 500
        app = self.app

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        if refusal := self._refusal(scope["path"], Headers(scope=scope)):
            app = JSONResponse({"error": refusal[1]}, refusal[0], {"Connection": "close"})
        try:
            await app(scope, receive, noting)
        finally:
            path = scope["route"].path if "route" in scope else "other"  # callers must not make up labels
            self.seconds.labels(path, status).observe(time.perf_counter() - began)
