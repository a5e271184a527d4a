"""As a user meets it: the demo, `sidflow up` in a browser, and a champion behind HTTP."""

import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from servers import background, ended, free_port, listening, prefect_api, wait_until
from sidflow.overrides import flatten
from support import ROOT, SIDFLOW, Site, command, python_examples, vector_table


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("demo"))
    site.answer = command("demo", "--home", site.home)
    return site


def test_the_demo_publishes_and_a_new_process_gets_the_same_ids(demo):
    assert (demo.answer["status"], demo.answer["diagnosis"]["hourglass"]) == ("published", False)
    assert command("status", "--home", demo.home)["models"] == demo.answer["models"]
    sids = demo.sids()
    assert demo.model("tokenizer").predict({"item_id": list(sids)})["sid"].tolist() == list(sids.values())


def test_at_a_terminal_the_demo_ends_on_a_page_that_searches_until_ctrl_c(demo):
    terminal, its_end = pty.openpty()
    log, arguments = demo.folder / "again.log", [SIDFLOW, "demo", "--home", demo.home]
    with open(terminal), open(its_end), background(arguments, log, stdin=its_end, stderr=its_end) as run:
        url = wait_until(lambda: re.search(r"Serving release 5 at (\S+)\n", log.read_text()), 300)[1]
        found = json.load(urllib.request.urlopen(f"{url}/search?query=steel+ketle&k=1"))
        assert "kettle" in found["items"][0]["title"]
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 0


def test_warming_up_compiles_the_kernels_for_the_types_that_a_real_model_has(demo):
    script = f"""
import sys
import mlflow
from sidflow.lib.warm_up import warm_up

def compiled():
    packages = "sidflow.lib.counts", "sidflow.lib.models"
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    values = [each for module in modules for each in vars(module).values()]
    return {{(each.__name__, types) for each in values if hasattr(each, "py_func") for types in each.signatures}}

warm_up()
before = compiled()
assert {{"propose", "_count_near", "_attended", "_search"}} <= {{name for name, _ in before}}
mlflow.set_tracking_uri("sqlite:///{demo.home}/mlflow.db")
model = mlflow.pyfunc.load_model("models:/sidflow-retriever@champion")
assert model.predict({{"user_id": ["U000001"], "query": ["steel ketle"]}})["item_ids"][0]
print(sorted(name for name, _ in compiled() - before))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_every_training_has_its_curves_and_every_report_fits_a_phone(demo, page):
    client = demo.client()
    for name, model in demo.manifest().release.models.items():
        if model.training_run:
            assert len(client.get_metric_history(model.training_run, "loss")) >= 10, name
            assert len(client.get_metric_history(model.training_run, "validation")) >= 1, name
    page.set_viewport_size({"width": 390, "height": 800})
    for report in *demo.answer["reports"].values(), demo.home / "overview.html":
        page.goto(Path(report).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, report
        assert page.locator(".verdict").first.bounding_box()["y"] < 200, report


def test_the_example_in_the_docs_loads_both_champions(demo):
    (example,) = python_examples("docs/models.md")
    script = example.replace(".sidflow", str(demo.home)) + "print(encoder.predict({'query': ['tent']}).shape)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(1, 3)\n"


def test_the_example_in_the_docs_runs_a_flow_from_python(demo):
    (example,) = python_examples("docs/operation.md")
    script, own = example.replace('".sidflow"', repr(str(demo.home))), {"PREFECT_HOME": str(demo.home / "prefect")}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ | own) == "unchanged 5\n"


def test_a_killed_command_leaves_no_server(demo):
    with background([SIDFLOW, "run", "sids", "--home", demo.home], demo.folder / "killed.log") as run:
        server = wait_until(lambda: [each for each in psutil.Process(run.pid).children() if "-Pm" in each.cmdline()])[0]
    wait_until(lambda: not server.is_running() or server.status() == "zombie", 60)


def test_two_first_runs_at_once_share_a_workspace_and_a_tracking_server(site):
    port, folder = free_port(), site.folder
    pq.write_table(vector_table(range(200)), folder / "vectors.parquet")
    server = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    server += ["--backend-store-uri", f"sqlite:///{site.home}/mlflow.db", "--artifacts-destination", folder / "served"]
    remote = os.environ | {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }

    def run(_):
        return command("run", "sids", "--home", site.home, "--vectors", folder / "vectors.parquet", env=remote)

    with background(server, folder / "mlflow.log", env=remote, cwd=folder), ThreadPoolExecutor(2) as pool:
        wait_until(lambda: listening(port))
        assert sorted(answer["status"] for answer in pool.map(run, range(2))) == ["published", "unchanged"]
        script = "import mlflow; model = mlflow.pyfunc.load_model('models:/sidflow-tokenizer@champion');"
        script += "print(model.predict({'item_id': ['i7']})['sid'][0])"
        assert (
            subprocess.check_output([sys.executable, "-c", script], text=True, env=remote).strip() == site.sids()["i7"]
        )
    assert list(folder.glob("served/**/vectors/*.parquet"))


def test_a_champion_loads_from_its_own_wheel_where_sidflow_is_not_installed(demo):
    (demo.folder / "sidflow").mkdir()  # as where the repository was cloned
    script = f"""
import sys
import sysconfig
sys.path.append({sysconfig.get_path("purelib")!r})  # the libraries, without the hook that installs sidflow
import gc
import mlflow
mlflow.set_tracking_uri("sqlite:///{demo.home}/mlflow.db")
mlflow.pyfunc.load_model("models:/sidflow-tokenizer@champion")
gc.collect()  # the code must outlast the model that brought it
assert mlflow.pyfunc.load_model("models:/sidflow-encoder@champion").predict({{"query": ["tent"]}})["item_ids"][0]
print(mlflow.pyfunc.load_model("models:/sidflow-tokenizer@champion").predict({{"item_id": ["P000001"]}})["sid"][0])
assert not sys.modules["sidflow"].__file__.startswith({str(ROOT)!r})
assert not {{"prefect", "torch"}} & set(sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-Sc", script], cwd=demo.folder, text=True).strip()
        == demo.sids()["P000001"]
    )


def test_a_champion_serves_over_http_with_null_and_empty_lists(demo):
    port, programs = free_port(), Path(sys.executable).parent
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{demo.home}/mlflow.db",
        "PATH": f"{programs}:{os.environ['PATH']}",
    }
    serve = [
        programs / "mlflow",
        "models",
        "serve",
        "-m",
        "models:/sidflow-encoder@champion",
        "--env-manager",
        "local",
        "-p",
        port,
    ]
    rows = [
        {"query": "tent", "candidates": None},
        {"query": "tent", "candidates": []},
        {"query": "tent", "candidates": ["P000001"]},
    ]

    def post(body):
        url, kind = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), kind)))

    with background(serve, demo.folder / "serve.log", env=environment):
        wait_until(lambda: listening(port))
        for form in "dataframe_records", "inputs":
            assert [len(row["item_ids"]) for row in post({form: rows, "params": {"k": 3}})["predictions"]] == [3, 0, 1]
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post({"dataframe_records": [{"qery": "tent"}]})
        assert "Did you mean `query`?" in refusal.value.read().decode()


def open_form(page, prefect, flow):
    page.goto(f"{prefect}/deployments")
    expect(page.get_by_role("row").filter(has_text="daily")).to_contain_text("03:00", timeout=30_000)
    page.get_by_role("row").filter(has_text=flow).get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Custom Run").click()


def submit(page, prefect, home):
    """Returns the run, once it has ended. Another writer has the database, as the worker's poll has now and then."""
    writer = sqlite3.connect(home / "prefect/prefect.db", timeout=60)
    with page.expect_response("**/create_flow_run") as answer, closing(writer):
        writer.execute("BEGIN IMMEDIATE")
        page.get_by_role("button", name="Submit").click()
        page.wait_for_timeout(2000)
    assert answer.value.ok, answer.value.text()
    return ended(prefect, answer.value.json()["id"])


def open_summary(page, prefect, run):
    page.goto(f"{prefect}/runs/flow-run/{run['id']}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("sidflow-summary").first.click()


def start_from_the_form(page, prefect, home):
    open_form(page, prefect, "sids")
    page.get_by_label("Max Changed").fill("0.9")
    run = submit(page, prefect, home)
    query = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    steps = {each["name"].rpartition("-")[0]: each for each in prefect_api(prefect, "task_runs/filter", query)}
    assert steps["assign"]["id"] in json.dumps(steps["monitor"]["task_inputs"])  # the graph shows what feeds what
    assert (run["state_name"], run["state"]["message"]) == ("Completed", "Published release 6.")
    assert flatten(run["parameters"]["config"]) == {"drift.max_changed": 0.9}
    open_summary(page, prefect, run)
    expect(page.locator("main")).to_contain_text("Published release 6.", timeout=30_000)
    expect(page.locator("main")).to_contain_text("No hourglass")


def follow_a_form_to_its_report_and_its_loss_curve(page, prefect, home):
    open_form(page, prefect, "automlp")
    page.get_by_label("Train from nothing").click()
    open_summary(page, prefect, submit(page, prefect, home))
    report, curves = (
        page.get_by_role("link", name=f"automlp {name}").first.get_attribute("href") for name in ("report", "curves")
    )
    page.goto(report)
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("Made for release 7", timeout=60_000)
    page.goto(curves)
    expect(page.locator("body")).to_contain_text("release 7: automlp training", timeout=60_000)
    expect(page.locator(".js-line").first).to_be_attached(timeout=60_000)


def commands_use_the_running_server(demo, prefect):
    deploy = [sys.executable, "-m", "prefect", "deploy", "--all", "--no-prompt"]
    own_server = os.environ | {"PREFECT_API_URL": f"{prefect}/api", "PREFECT_HOME": str(demo.folder / "client")}
    assert subprocess.check_output(deploy, cwd=ROOT, env=own_server, text=True).count("successfully created") == 8

    (demo.folder / "bad.csv").write_text("sku\n1\n")
    refusal = command("run", "sids", "--home", demo.home, "--events", demo.folder / "bad.csv", status=2)
    assert "--column item_id=" in refusal["error"]
    reason = command("run", "sids", "--home", demo.home, "--as-of", "2026-03-20", status=3)["held"][0]
    assert any(reason in (run["state"]["message"] or "") for run in prefect_api(prefect, "flow_runs/filter", {}))


def test_a_flow_started_from_the_form_finishes_and_its_version_is_in_mlflow(demo, page):
    ports = free_port(), free_port()
    with (demo.home / "demo/items.csv").open("a") as catalog:
        catalog.write('"new","Acme steel kettle","Acme","Kitchen > kettle"\n')
    arguments = [SIDFLOW, "up", "--home", demo.home, "--prefect-port", ports[0], "--mlflow-port", ports[1], "--json"]
    arguments += ["--set", "storage.keep_releases=7"]
    with background(arguments, demo.folder / "up.log", stdout=subprocess.PIPE) as up:
        try:
            urls = json.loads(up.stdout.readline())
            children = psutil.Process(up.pid).children(recursive=True)
            addresses = {
                link.laddr.ip for child in children for link in child.net_connections() if link.status == "LISTEN"
            }
            assert addresses == {"127.0.0.1"}
            start_from_the_form(page, urls["prefect"], demo.home)
            follow_a_form_to_its_report_and_its_loss_curve(page, urls["prefect"], demo.home)
            page.goto(urls["serve"])
            expect(page.get_by_role("heading", level=1)).to_contain_text("release")
            page.goto(f"{urls['mlflow']}/#/models/sidflow-tokenizer")
            expect(page.get_by_role("row").filter(has_text="Version 2")).to_contain_text("champion", timeout=30_000)
            assert demo.workspace().config.storage.keep_releases == 7
            commands_use_the_running_server(demo, urls["prefect"])
        finally:
            up.send_signal(signal.SIGINT)
            status = up.wait(60)
    assert status == 0 and not any(map(listening, ports))
    assert not [child for child in children if child.is_running() and child.status() != "zombie"]
