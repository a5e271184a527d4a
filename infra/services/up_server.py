"""The Prefect server of `sidflow up`: `python -m sidflow.services.up_server HOST PORT`.

Prefect starts a run in a transaction that reads first. SQLite refuses its write at once if another has come between,
such as the worker's poll, and the server answers 503. Prefect's client then tries again, but its UI does not: Submit
would fail now and then. So this server tries again by itself.
"""

import asyncio
import sys

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PAUSES = 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8  # seconds, before each further try


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


async def _answers(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Call the app. If it is busy, its answer is dropped."""
    is_busy = False

    async def send_unless_busy(message: Message) -> None:
        nonlocal is_busy
        is_busy |= message.get("status") == 503
        if not is_busy:
            await send(message)

    try:
        await app(scope, receive, send_unless_busy)
    except Exception:
        if not is_busy:  # Starlette raises an error again once it has answered it
            raise
    return not is_busy


def retrying(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        body = await Request(scope, receive).body()
        for pause in PAUSES:
            if await _answers(app, dict(scope), _replaying(body, receive), send):
                return
            await asyncio.sleep(pause)
        await app(scope, _replaying(body, receive), send)

    return serve


if __name__ == "__main__":
    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.run(retrying(create_app(final=True)), host=sys.argv[1], port=int(sys.argv[2]), log_level="warning")
