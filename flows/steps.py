"""What every flow does with Prefect: make tasks of its steps, open the workspace, and report."""

import errno
import json
import logging
import os
from collections.abc import Callable
from typing import Any, cast

from sidflow.config import Config
from sidflow.environment import prepare_environment
from sidflow.lib.errors import InputError, is_from_a_service
from sidflow.run import Run
from sidflow.storage.workspace import Workspace, default_home
from sidflow.tasks.outcome import (
    HeldError,
    ModelFailedError,
    Outcome,
    describe_outcome,
    held_line,
    markdown,
    outcome_lines,
)
from sidflow.tasks.release.notify import notify

WORKER_SETTINGS = "SIDFLOW_WORKER_SETTINGS"  # what `sidflow up` was given with --config and --set


def _worth_retrying(_task: Any, _run: Any, state: Any) -> bool:
    """A lost connection may come back; bad input and a full disk will not mend themselves in seconds."""
    error = state.data
    if isinstance(error, OSError):
        return error.errno not in (errno.ENOENT, errno.EACCES, errno.ENOSPC)
    return is_from_a_service(error)


def step[**Arguments, Result](function: Callable[Arguments, Result], name: str = "") -> Callable[Arguments, Result]:
    """Inside a flow run, the function as a Prefect task; outside one, the function itself.

    Prefect's cache is off: `Workspace.step` reuses results by the content of their inputs.
    """
    prepare_environment()
    from prefect import Task
    from prefect.cache_policies import NO_CACHE
    from prefect.context import FlowRunContext

    if not FlowRunContext.get():
        return function
    retry: dict[str, Any] = {"retries": 1, "retry_delay_seconds": 5, "retry_condition_fn": _worth_retrying}
    name = name or function.__name__.replace("_", " ")
    task = Task(function, name=name, cache_policy=NO_CACHE, persist_result=False, **retry)
    return cast(Callable[Arguments, Result], task)


def run_flow(name: str, home: str, config: Config, work: Callable[[Run], Outcome]) -> dict[str, Any]:
    from prefect.artifacts import create_markdown_artifact
    from prefect.runtime import deployment

    logging.getLogger("sidflow").setLevel(logging.INFO)
    home = home or default_home()
    if deployment.id and not os.path.isabs(os.path.expanduser(home)):
        raise InputError(
            "A worker runs in a temporary folder, so `home`, or its SIDFLOW_HOME, must be an absolute path."
        )
    # The UI's form sends every default, and those must not override what the workspace remembers.
    stated = config.model_dump(exclude_defaults=True) if deployment.id else config.model_dump(exclude_unset=True)
    with Run(Workspace(home, json.loads(os.environ.get(WORKER_SETTINGS, "{}")), stated), name) as run:
        outcome = work(run)
    lines = outcome_lines(run.workspace, outcome)
    create_markdown_artifact(markdown(lines, outcome.release), key="sidflow-summary", description="What the run did")
    for release in outcome.held:
        notify(release, held_line(release))
    if outcome.failures:
        raise ModelFailedError(outcome) from next(iter(outcome.failures.values()))
    if outcome.held:
        raise HeldError(outcome)
    return describe_outcome(run.workspace, outcome) | {"summary": lines}
