"""Addresses in MLflow's UI. It has a copy of each report, so they work wherever the tables are."""

import os
from urllib.parse import quote

from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.storage.workspace import Workspace
from sidflow.tracking.address import is_server, tracking_uri, without_login
from sidflow.tracking.client import connect
from sidflow.tracking.registry import experiment_id
from sidflow.tracking.releases import history_run

URL_FILE = "mlflow-url"  # in the home: where `sidflow up` last had the UI
DEFAULT_URL = "http://127.0.0.1:5000"


def ui_address(workspace: Workspace) -> str:
    """SIDFLOW_MLFLOW_URL is for a server that browsers reach by another address than the worker does."""
    if public := os.environ.get("SIDFLOW_MLFLOW_URL"):
        return without_login(public).rstrip("/")
    if is_server(workspace):
        return without_login(tracking_uri(workspace)).rstrip("/")
    return (store.read_bytes(str(workspace.home / URL_FILE)) or DEFAULT_URL.encode()).decode()


def experiment_link(workspace: Workspace) -> str:
    return f"{ui_address(workspace)}/#/experiments/{experiment_id(connect(workspace), workspace)}/runs"


def overview_link(workspace: Workspace) -> str:
    return f"{experiment_link(workspace)}/{history_run(connect(workspace), workspace)}/artifacts/overview.html"


def release_links(workspace: Workspace, release: Release) -> dict[str, str]:
    """By what they lead to: its run, its new reports, and the curves of its trainings."""
    runs = experiment_link(workspace)
    links = {"MLflow run": f"{runs}/{release.mlflow_run}"}
    for name in release.new_reports:
        links[f"{name} report"] = f"{runs}/{release.mlflow_run}/artifacts/{quote(name)}.html"
    trainings = {name: release.models[name].training_run for name in release.retrained}
    if release.kind == "generation":
        trainings["encoder"] = release.generation.training_run
    return links | {f"{name} curves": f"{runs}/{run}/model-metrics" for name, run in trainings.items() if run}
