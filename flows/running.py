"""What every flow does around its work: open the workspace, keep a record, report and alert."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sidflow.alerts import alert
from sidflow.lib.errors import InputError, first_lines
from sidflow.run import Run
from sidflow.storage import journal
from sidflow.storage.workspace import Workspace, default_home
from sidflow.tasks.outcome import (
    HeldError,
    ModelFailedError,
    Outcome,
    StaleLogsError,
    describe_outcome,
    failure_lines,
    held_line,
    markdown,
    outcome_lines,
    problem_lines,
)
from sidflow.tasks.release.overview import write_overview
from sidflow.tasks.release.stale_logs import stale_logs
from sidflow.tracking.links import experiment_link, overview_link, release_links

WORKER_SETTINGS = "SIDFLOW_WORKER_SETTINGS"  # what `sidflow up` was given with --config and --set


@contextmanager
def alerting(flow: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        alert("failed", f"The {flow} run failed: {first_lines(error)}")
        raise


def alert_of_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """Prefect calls it, also for a worker's run that was killed, as for want of memory."""
    if flow_run.deployment_id:  # whoever presses Ctrl-C on a command knows of it
        alert("crashed", f"The {flow.name} run {flow_run.name} crashed: {state.message}")


def _alert_of_problems(outcome: Outcome) -> None:
    for release in outcome.held:
        alert("held", held_line(release), release.number, release.held)
    if failures := failure_lines(outcome):
        alert("failed", " ".join(failures), outcome.release.number, failures)
    if outcome.stale:
        alert("stale", outcome.stale, outcome.release.number)


def _raise_problems(outcome: Outcome) -> None:
    if outcome.failures:
        raise ModelFailedError(outcome) from next(iter(outcome.failures.values()))
    if outcome.held:
        raise HeldError(outcome)
    if outcome.stale:
        raise StaleLogsError(outcome)


def _workspace(home: str, stated: dict[str, Any], is_deployed: bool) -> Workspace:
    home = home or default_home()
    if is_deployed and not os.path.isabs(os.path.expanduser(home)):
        raise InputError(
            "A worker runs in a temporary folder, so `home`, or its SIDFLOW_HOME, must be an absolute path."
        )
    return Workspace(home, json.loads(os.environ.get(WORKER_SETTINGS, "{}")), stated)


def _links(workspace: Workspace, outcome: Outcome) -> dict[str, dict[str, str]]:
    links = {f"Release {each.number}": release_links(workspace, each) for each in outcome.releases}
    return links | {"All releases": {"one page": overview_link(workspace), "runs": experiment_link(workspace)}}


def run_flow(name: str, home: str, stated: dict[str, Any], work: Callable[[Run], Outcome]) -> Any:
    """Returns the final state, whose result Prefect hands to the caller."""
    from prefect.artifacts import create_markdown_artifact
    from prefect.context import FlowRunContext
    from prefect.states import Completed

    logging.getLogger("sidflow").setLevel(logging.INFO)
    context = FlowRunContext.get()
    assert context and context.flow_run
    flow_run = context.flow_run
    with alerting(name):
        workspace = _workspace(home, stated, bool(flow_run.deployment_id))
        with journal.recorded(workspace, name, flow_run.id.hex) as entry:
            with Run(workspace, name) as run:
                outcome = work(run)
            if outcome.current and name != "study":
                stale = stale_logs(workspace, outcome.current, flow_run.auto_scheduled, datetime.now(UTC))
                outcome = replace(outcome, stale=stale)
            entry.outcome = outcome.status
            entry.message = " ".join(problem_lines(outcome))
        _alert_of_problems(outcome)
        if outcome.releases:
            write_overview(workspace)
    lines = outcome_lines(workspace, outcome)
    summary = markdown(lines, outcome.release, _links(workspace, outcome))
    create_markdown_artifact(summary, key="sidflow-summary", description="What the run did")
    _raise_problems(outcome)
    return Completed(message=lines[0], data=describe_outcome(workspace, outcome) | {"summary": lines})
