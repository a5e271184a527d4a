"""The schedule across a stop, and who is told when something is wrong. A dead proxy is set throughout."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

from servers import background, ended, free_port, listening, prefect_api, wait_until, webhook
from support import SIDFLOW, command, vector_table


@pytest.fixture
def hook():
    with webhook() as listener:
        own = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
        listener.environment = own | {
            "SIDFLOW_WEBHOOK_URL": listener.url,
            "http_proxy": f"http://127.0.0.1:{free_port()}",
        }
        listener.environment["PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS"] = "2"
        yield listener


def write_day(site, days_ago, column="item_id"):
    (site.folder / "logs").mkdir(exist_ok=True)
    moment = datetime.now(UTC) - timedelta(days=days_ago)
    pd.DataFrame({column: ["i1", "i2"], "timestamp": moment}).to_csv(site.folder / f"logs/{days_ago}.csv", index=False)


@contextmanager
def up(site, hook, ports):
    arguments = [
        SIDFLOW,
        "up",
        "--home",
        site.home,
        "--prefect-port",
        ports[0],
        "--mlflow-port",
        ports[1],
        "--no-serve",
    ]
    with background(
        [*arguments, "--json"], site.folder / "up.log", stdout=subprocess.PIPE, env=hook.environment
    ) as process:
        process.prefect = json.loads(process.stdout.readline())["prefect"]
        yield process


def start_sids(site, prefect):
    """Returns the deployment and the run, once that is under way."""
    deployment = prefect_api(prefect, "deployments/name/sids/sids")["id"]
    run = prefect_api(prefect, f"deployments/{deployment}/create_flow_run", {})["id"]
    wait_until((site.home / "latest-run.json").exists, 300)
    return deployment, run


def test_a_failed_command_alerts_and_shows_in_status_and_a_run_on_old_files_does_not(site, hook):
    write_day(site, 30)
    pq.write_table(vector_table(range(50)), site.folder / "vectors.parquet")
    home, options = ("--home", site.home), {"env": hook.environment}
    command(
        "run", "sids", *home, "--events", site.folder / "logs", "--vectors", site.folder / "vectors.parquet", **options
    )
    assert hook.heard == []
    write_day(site, 29, column="sku")
    error = command("run", "sids", *home, status=2, **options)["error"]
    assert [each["event"] for each in hook.heard] == ["failed"] and "--column item_id=" in hook.heard[0]["text"]
    status = command("status", *home)
    assert (status["last_run"]["outcome"], status["last_run"]["message"]) == ("failed", error)
    command("run", "sids", *home, "--items", site.folder / "none.csv", status=2, **options)
    assert "none.csv" in command("status", *home)["last_run"]["message"] and len(hook.heard) == 2
    text = subprocess.check_output([SIDFLOW, "status", *home], text=True)
    assert "failed" in text.splitlines()[0] and "30 days ago" in text


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_the_schedule_goes_on_after_a_stop_during_a_run_and_fails_on_stale_logs(site, hook, stop):
    write_day(site, 30)
    site.run_vectors(range(50), events=site.folder / "logs")
    ports = free_port(), free_port()
    with site.workspace().lock("release"), up(site, hook, ports) as first:  # the lock keeps the run from ending
        deployment, run = start_sids(site, first.prefect)
        children = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(stop)
        first.wait(90)
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children), 30)
    assert not any(map(listening, ports))
    assert command("status", "--home", site.home)["last_run"]["outcome"] == "stopped"
    with up(site, hook, ports) as second:
        assert ended(second.prefect, run)["state_type"] == "CRASHED"
        soon = (datetime.now(UTC) + timedelta(seconds=20)).isoformat()
        prefect_api(
            second.prefect,
            f"deployments/{deployment}/schedules",
            [{"schedule": {"interval": 3600, "anchor_date": soon}}],
        )
        own = {"deployments": {"id": {"any_": [deployment]}}, "sort": "EXPECTED_START_TIME_ASC"}
        scheduled = wait_until(lambda: prefect_api(second.prefect, "flow_runs/filter", own)[1:], pause=1)[0]
        state = ended(second.prefect, scheduled["id"])["state"]
    assert state["type"] == "FAILED" and "the newest event is 30 days old" in state["message"]
    assert [each["event"] for each in hook.heard] == ["crashed", "stale"]


def test_a_run_that_is_killed_under_a_live_worker_alerts(site, hook):
    """As for want of memory."""
    site.run_vectors(range(50))
    with site.workspace().lock("release"), up(site, hook, (free_port(), free_port())) as running:
        _, run = start_sids(site, running.prefect)
        psutil.Process(int(prefect_api(running.prefect, f"flow_runs/{run}")["infrastructure_pid"])).kill()
        assert ended(running.prefect, run)["state_type"] == "CRASHED"
        assert wait_until(lambda: hook.heard)[0]["event"] == "crashed"
        running.send_signal(signal.SIGINT)
        running.wait(90)
