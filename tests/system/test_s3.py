"""Inputs, tables and artifacts on SeaweedFS, with MLflow on PostgreSQL."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from botocore.exceptions import BotoCoreError, ClientError
from mlflow.store.artifact.s3_artifact_repo import _cached_get_s3_client

from planted import SETTINGS
from servers import background, free_port, listening, wait_until
from sidflow.storage import releases, store
from sidflow.storage.s3 import forget_settings, s3_client
from sidflow.tasks.release import publish
from sidflow.tracking import aliases
from sidflow.tracking.client import connect
from support import command, program
from traces import traces, unpack

SECRET = "s3-secret-e5b1f0"
PASSWORD = "database-password-77c2"


class Link:
    """A relay to the S3 server that the test can cut."""

    def __init__(self, port):
        self.listener, self.target, self.up = socket.create_server(("127.0.0.1", 0)), ("127.0.0.1", port), True
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(self.target)
                for pair in ends, ends[::-1]:
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.relay, args=pair, daemon=True).start()

    def relay(self, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.up:
                target.sendall(data)
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _has_made_bucket():
    with suppress(BotoCoreError, ClientError):
        return s3_client().create_bucket(Bucket="shop")
    return None


@pytest.fixture
def s3(tmp_path, monkeypatch):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()] + [f"-dir={tmp_path}", f"-s3.config={tmp_path}/s3.json"]
    flags += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=50",
    ]
    with background([program("weed"), "server", *flags], tmp_path / "weed.log", cwd=tmp_path):
        wait_until(lambda: listening(ports["s3.port"]))
        link = Link(ports["s3.port"])
        settings = {"AWS_ENDPOINT_URL": link.url, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET}
        for name, value in (settings | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_MAX_ATTEMPTS": "2"}).items():
            monkeypatch.setenv(name, value)
        forget_settings()
        wait_until(_has_made_bucket)  # the server listens before its parts have found each other
        yield link
        link.listener.close()
    forget_settings()
    _cached_get_s3_client.cache_clear()  # MLflow's would go on calling this server's port


@pytest.fixture
def postgres(monkeypatch):
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o777)
        (folder / "password").write_text(PASSWORD)
        create = [
            program("initdb"),
            "-D",
            folder / "data",
            "-U",
            "mlflow",
            "-A",
            "password",
            "--pwfile",
            folder / "password",
            "--no-sync",
        ]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **owner)
        serve = [program("postgres"), "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with background(serve, folder / "log", cwd=folder, **owner) as server:
            wait_until(lambda: "ready to accept" in (folder / "log").read_text())
            monkeypatch.setenv(
                "MLFLOW_TRACKING_URI", f"postgresql+psycopg2://mlflow:{PASSWORD}@127.0.0.1:{port}/postgres"
            )
            yield
            server.send_signal(signal.SIGQUIT)
            server.wait()


def test_everything_runs_on_s3_and_an_outage_while_publishing_leaves_one_whole_release(
    s3, postgres, site, shop_files, cli, monkeypatch
):
    for name, path in shop_files.items():
        store.copy(str(path), f"s3://shop/in/{name}/day [1].csv")
    inputs = "--events=s3://shop/in/ev*/*.csv", "--items=s3://shop/in/items", "--set=storage.tables=s3://shop/tables"
    models = [f"--set={setting}" for setting in (*SETTINGS, "daily.models=retriever,automlp")]
    first = command("run", "daily", "--home", site.home, *inputs, *models, secrets=(SECRET, PASSWORD))
    assert "tent" in cli("search", "tent", "--home", site.home)["items"][0]["title"]
    assert len(site.model("automlp").predict({"history": [["P000007"]]})["item_ids"][0]) == 10
    assert first["sids"].startswith("s3://shop/tables/") and not (site.home / "data").exists()
    assert site.model("tokenizer").predict(pd.DataFrame({"item_id": ["P000007"]}))["sid"][0] == site.sids()["P000007"]
    run = connect(site.workspace()).get_run(first["mlflow_run"])
    assert run.info.artifact_uri.startswith("s3://shop/")
    texts = [
        file
        for file in store.children("s3://shop/tables", recursive=True)
        if not file.endswith((".parquet", ".safetensors"))
    ]
    stored = b"".join(
        [
            str(run).encode(),
            *map(store.read_bytes, texts),
            *(path.read_bytes() for path in site.home.rglob("*.*") if path.is_file()),
        ]
    )
    assert SECRET.encode() not in stored and PASSWORD.encode() not in stored

    assert store.swap("s3://shop/x", None, b"1") and not store.swap("s3://shop/x", None, b"2")
    assert store.swap("s3://shop/x", b"1", b"3") and not store.swap("s3://shop/x", b"1", b"4")

    catalog = shop_files["items"].read_bytes()
    for number, (module, name) in enumerate([(releases, "save"), (releases, "change_manifest"), (aliases, "_point")]):
        before, function = site.sids(), getattr(module, name)
        catalog += f'"new{number}","a new kettle","Acme","Kitchen"\n'.encode()
        store.write_bytes("s3://shop/in/items/day [1].csv", catalog)

        def cut(*arguments, function=function):
            s3.up = False
            return function(*arguments)

        with monkeypatch.context() as patch, pytest.raises(Exception, match=r"(?i)connection|network"):
            patch.setattr(module, name, cut)
            site.run()
        s3.up = True
        assert cli("status", "--home", site.home)["items"] == len(site.sids()) == len(before) + (name == "_point")
        assert site.aliases_agree()
        site.run()
        assert site.sids().items() > before.items() and site.aliases_agree()


def test_a_few_new_items_write_little_to_s3_and_a_version_says_when_its_shared_files_have_gone(
    s3, site, shop_files, monkeypatch
):
    monkeypatch.setattr(publish, "LEAST_SHARED_BYTES", 50_000)
    items = site.folder / "items.csv"
    items.write_bytes(shop_files["items"].read_bytes())

    def add_item(name, *settings):
        items.write_text(items.read_text() + f'"{name}","a new kettle","Acme","Kitchen"\n')
        before = set(store.children("s3://shop/tables", recursive=True))
        release = site.run_flow("sids", *settings).release
        new = set(store.children("s3://shop/tables", recursive=True)) - before
        assert site.model("encoder").predict({"query": [name]})["item_ids"][0][0] == name
        return release, sum(store.size(file) for file in new if not file.endswith((".whl", ".html")))

    # In a process of its own: the tests' Spark does not know this server.
    settings = "--set=storage.tables=s3://shop/tables", "--set=index.min_items=256"
    command("run", "sids", "--home", site.home, "--events", shop_files["events"], "--items", items, *settings)
    release, shared = add_item("new1")
    assert shared < store.size(f"s3://shop/tables/{release.lenders[0]}") / 2
    assert add_item("new2", "storage.share_files=false")[1] > 10 * shared
    store.delete(f"s3://shop/tables/{release.index.base}")
    assert site.model("encoder").predict({"query": ["new2"]})["item_ids"][0]
    with pytest.raises(Exception, match="which is gone"):
        mlflow.pyfunc.load_model(f"models:/sidflow-encoder/{release.models['encoder'].version}")


def test_a_user_is_forgotten_on_s3_and_in_an_artifact_store_of_its_own(s3, site, new_site, cli):
    old, user = new_site(), "U000004"
    inputs = unpack(old, 2)
    for name in "last-run.json", "mlflow.db":
        (old.home / name).rename(site.home / name)
    store.copy(str(old.home), "s3://shop/tables")
    site.run("storage.tables=s3://shop/tables", "storage.artifacts=s3://shop/registry", **inputs)
    assert traces("s3://shop/registry", user)
    assert cli("forget", user, "--home", site.home)["removed"]["model_versions"] == 8
    inputs["events"].write_text(inputs["events"].read_text() + f"{user},tent,P000002,click,2026-03-29 23:50:00Z\n")
    assert site.run().status == "published"
    assert not traces("s3://shop", user) and not traces(site.home, user)
    scores = site.model("ciess").predict({"user_id": [user, "nobody", "U000001"]})["scores"]
    assert scores[0] == scores[1] != scores[2]


def test_logs_on_s3_count_once_rotate_and_are_withdrawn(s3, site, cli):
    def write(name, *days):
        rows = "".join(f"i{hour},2026-03-0{day} {hour:02}:00:00\n" for day in days for hour in range(10))
        store.write_bytes(f"s3://shop/logs/{name}", f"item_id,timestamp\n{rows}".encode())

    write("events.csv", 1)
    site.run_vectors(range(50), "storage.tables=s3://shop/tables", events="s3://shop/logs")
    write("events.csv", 2)
    write("month.csv", 2, 3)
    assert site.run().release.data.events == 30
    answer = cli("withdraw", "s3://shop/logs/month.csv", "--home", site.home)
    assert (answer["events"], answer["events_in_other_files"]) == (20, 10)
    assert site.run().status == "unchanged"
