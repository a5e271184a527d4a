"""The commands that start flows and services."""

import gc
import logging
import os
import signal
import time
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from sidflow.config import Config
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.arguments import SERVE_PORT
from sidflow.flows.cli.options import open_workspace, stated_columns, stated_settings
from sidflow.flows.running import WORKER_SETTINGS, alerting
from sidflow.readers.files import find_files
from sidflow.services import local as services
from sidflow.storage import journal
from sidflow.storage.workspace import Workspace
from sidflow.tasks.ingest.tables import require_input
from sidflow.tasks.outcome import UnpublishedError, describe_outcome, exit_status, outcome_lines
from sidflow.tracking import aliases
from sidflow.tracking.address import tracking_uri
from sidflow.tracking.links import experiment_link, ui_address

logger = logging.getLogger(__name__)


def _check_early(flow: str, workspace: Workspace) -> None:
    """What can be refused before Prefect takes its seconds to start. A workspace that is in use keeps a record."""
    inputs = workspace.config.inputs
    try:
        tracking_uri(workspace)
        require_input(inputs)
        find_files([*inputs.items, *inputs.users, *(inputs.events if workspace.given("inputs", "events") else ())])
    except Exception:
        if workspace.manifest_values():
            with journal.recorded(workspace, flow, uuid.uuid4().hex):
                raise
        raise


def start_flow(flow: str, workspace: Workspace) -> Answer:
    with alerting(flow):
        _check_early(flow, workspace)
    services.point_at_prefect(workspace)
    logger.info("starting the %s flow in %s", flow, workspace.home)
    handlers = logging.getLogger("sidflow").handlers[:]
    from prefect.logging.configuration import setup_logging

    from sidflow.flows import entrypoints

    # Prefect's server takes seconds to start, on one core. These use another meanwhile.
    import_module("great_expectations")
    import_module("mlflow.store.tracking.sqlalchemy_store")
    gc.freeze()  # a run collects garbage between its steps, and would go through these libraries' objects each time

    # Prefect's own lines, and its tracebacks, go to the run's log in its UI and not to the terminal.
    setup_logging()
    for name in "", "prefect", "prefect.flow_runs", "prefect.task_runs":
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler) and not os.environ.get("PREFECT_LOGGING_LEVEL"):
                handler.setLevel(logging.CRITICAL)
    for handler in handlers:
        logging.getLogger("sidflow").addHandler(handler)
    try:
        result = getattr(entrypoints, flow)(str(workspace.home), Config.model_validate(workspace.stated))
    except UnpublishedError as error:
        outcome = error.outcome
        return Answer(describe_outcome(workspace, outcome), outcome_lines(workspace, outcome), exit_status(outcome))
    return Answer(result, result.pop("summary"))


def run(options: Namespace) -> Answer:
    names = "events", "items", "users", "vectors", "vector_ids"
    inputs = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    if options.column:
        inputs["columns"] = stated_columns(options)
    flags = {"inputs": inputs or None, "as_of": options.as_of, "reset": options.reset, "afresh": options.afresh}
    settings = {name: value for name, value in flags.items() if value is not None}
    with alerting(options.flow):
        workspace = open_workspace(options, settings)
    return start_flow(options.flow, workspace)


def up(options: Namespace) -> Iterator[Answer]:
    workspace = open_workspace(options)
    # For every run that the worker starts. Validating here makes the paths absolute.
    os.environ[WORKER_SETTINGS] = Config.model_validate(stated_settings(options)).model_dump_json(exclude_unset=True)
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.default_int_handler)
    logger.info("starting Prefect and MLflow; their logs are in %s", workspace.home / "logs")
    aliases.check_registry(workspace)
    aliases.follow_manifest(workspace)
    serve_port = None if options.no_serve else options.serve_port or services.free_port(SERVE_PORT)
    with services.local_services(workspace, options.prefect_port, options.mlflow_port, serve_port) as running:
        prefect = running.urls["prefect"]
        places = {
            "Start a run": f"{prefect}/deployments",
            "Runs": f"{prefect}/runs",
            "Curves and reports": experiment_link(workspace),
            "Models": f"{ui_address(workspace)}/#/models",
        }
        if "serve" in running.urls:
            places["Try a search"] = running.urls["serve"]
        lines = [f"{name + ':':20}{url}" for name, url in places.items()]
        yield Answer(running.urls | {"pages": places}, [*lines, "Ctrl-C stops them."])
        with suppress(KeyboardInterrupt):
            while True:
                running.check()
                time.sleep(1)
        logger.info("stopping")
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C would leave some of them running
