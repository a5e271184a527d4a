"""The server's routes."""

import asyncio
import queue
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.serving.choice import choose_model
from sidflow.serving.http import schemas
from sidflow.serving.http.batches import Batcher
from sidflow.serving.http.following import Follower, Loaded
from sidflow.serving.http.guard import Guard
from sidflow.serving.http.schemas import Asking, Search, Similar

_PAGE_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"


def _error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        faults = (f"`{'.'.join(map(str, each['loc'][1:])):.80}`: {each['msg']}." for each in error.errors()[:5])
        return JSONResponse({"error": " ".join(faults)}, 400)
    return JSONResponse({"error": str(error)}, 400)


class Routes:
    def __init__(self, follower: Follower, workers: int) -> None:
        self.follower = follower
        self.batcher = Batcher(workers)

    def _loaded(self) -> Loaded:
        if self.follower.loaded is None:
            raise HTTPException(503, "No release is loaded: none is published, or the server's log says why.")
        return self.follower.loaded

    async def rank(self, asked: Asking) -> Response:
        loaded = self._loaded()  # one release answers the whole request
        row = asked.model_dump(exclude={"model", *schemas.PARAMETERS}, exclude_none=True)
        if type(asked) is Asking:
            row.setdefault(Columns.USER, None)
        name = choose_model(loaded.release, row, asked.model)
        model = loaded.models.get(name) or await asyncio.to_thread(self.follower.model, loaded, name)
        try:
            waiting = self.batcher.submit(model, row, asked.model_dump(include=schemas.PARAMETERS))
        except queue.Full:
            raise HTTPException(503, "Too many requests are waiting.") from None
        found = await asyncio.wrap_future(waiting)
        items = loaded.listing.of(found["item_ids"])
        for place, item in enumerate(items):
            item["score"] = found["scores"][place]
            if asked.attributes:
                item["attributes"] = found["attributes"][place]
        registered = loaded.release.models[name].registered_name(name)
        return JSONResponse({"release": loaded.release.number, "model": registered, "items": items})

    def item(self, asked: Annotated[schemas.OneItem, Query()]) -> schemas.Published:
        """An item's semantic ID."""
        loaded = self._loaded()
        release = loaded.release
        found = loaded.listing.of([asked.item_id])
        if not found:
            raise HTTPException(404, f"Release {release.number} has no item {asked.item_id!r:.80}.")
        return schemas.Published(**found[0], release=release.number, generation=release.generation.number)

    def prefix(self, asked: Annotated[schemas.Prefix, Query()]) -> schemas.Branch:
        """The items whose IDs begin with some tokens, and the tokens that come next."""
        loaded = self._loaded()
        return schemas.Branch(
            release=loaded.release.number, **loaded.listing.below(asked.prefix, asked.offset, asked.k)
        )

    async def health(self, response: Response) -> schemas.Health:
        """`waiting`, with the status 503, until there is a release. `behind`: the published one could not be loaded."""
        if (loaded := self.follower.loaded) is None:
            response.status_code = 503
            return schemas.Health(status="waiting", release=None)
        return schemas.Health(status="behind" if self.follower.is_behind else "ok", release=loaded.release.number)


def _add_ranking(app: FastAPI, routes: Routes, name: str, kind: Any, summary: str) -> None:
    """With the fields in the address, or as a JSON body."""

    async def by_address(asked: Annotated[kind, Query()]) -> Response:
        return await routes.rank(asked)

    async def by_body(asked: kind) -> Response:
        return await routes.rank(asked)

    for method, endpoint in ("GET", by_address), ("POST", by_body):
        options: dict[str, Any] = {"methods": [method], "name": name, "summary": summary}
        app.add_api_route(f"/{name}", endpoint, response_model=schemas.Ranking, **options)


def create_app(follower: Follower, token: str | None, workers: int) -> FastAPI:
    app = FastAPI(title="sidflow", docs_url=None, redoc_url=None)  # those pages load their scripts from other sites
    routes = Routes(follower, workers)
    metrics = CollectorRegistry()
    _add_ranking(app, routes, "search", Search, "Find items for a query.")
    _add_ranking(app, routes, "recommend", Asking, "Recommend items to a user, a session or a guest.")
    _add_ranking(app, routes, "similar", Similar, "Find items like this one.")
    for route in routes.item, routes.prefix, routes.health:
        app.get(f"/{route.__name__}")(route)
    served = Gauge("sidflow_release", "The release that answers, or 0.", registry=metrics)
    served.set_function(lambda: follower.loaded.release.number if follower.loaded else 0)
    behind = Gauge("sidflow_behind", "1 while the published release cannot be loaded.", registry=metrics)
    behind.set_function(lambda: follower.is_behind)
    page = Path(__file__).with_name("page.html").read_text("utf-8")

    @app.get("/metrics", name="metrics", response_class=Response)
    def show_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    for kind in HTTPException, RequestValidationError, InputError:
        app.add_exception_handler(kind, _error)
    app.add_middleware(Guard, token=token, metrics=metrics)
    return app
