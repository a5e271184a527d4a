import pytest
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient

from sidflow.services import up_server


@pytest.mark.parametrize(("refusals", "status", "calls"), [(0, 200, 1), (2, 200, 3), (9, 503, 3)])
def test_a_busy_server_is_asked_again_with_the_same_body_but_not_for_ever(monkeypatch, refusals, status, calls):
    monkeypatch.setattr(up_server, "PAUSES", (0, 0))
    app, heard = FastAPI(exception_handlers={Exception: lambda *_: JSONResponse({}, 503)}), []

    @app.post("/")
    def create(body: dict):
        heard.append(body)
        if len(heard) <= refusals:
            raise OSError("database is locked")

    client = TestClient(up_server.retrying(app), raise_server_exceptions=status == 200)
    assert client.post("/", json={"flow": "sids"}).status_code == status
    assert heard == [{"flow": "sids"}] * calls
