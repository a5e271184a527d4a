"""A flow's steps as Prefect tasks."""

import errno
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from sidflow.environment import prepare_environment
from sidflow.lib import progress
from sidflow.lib.errors import is_from_a_service


def _worth_retrying(_task: Any, _run: Any, state: Any) -> bool:
    """A lost connection may come back; bad input and a full disk will not mend themselves in seconds."""
    error = state.data
    if isinstance(error, OSError):
        return error.errno not in (errno.ENOENT, errno.EACCES, errno.ENOSPC)
    return is_from_a_service(error)


def _showing_progress[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A task that runs long gets a progress bar on its run's page."""
    from prefect.artifacts import create_progress_artifact, update_progress_artifact

    @wraps(function)
    def watched(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        bar: Any = None

        def show(label: str, share: float) -> None:
            nonlocal bar
            if bar:
                update_progress_artifact(bar, 100 * share, label)
            else:
                bar = create_progress_artifact(100 * share, description=label)

        token = progress.watcher.set(show)
        try:
            result = function(*arguments, **options)
        finally:
            progress.watcher.reset(token)
        if bar:
            show("done", 1)
        return result

    return watched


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
    task = Task(_showing_progress(function), name=name, cache_policy=NO_CACHE, persist_result=False, **retry)
    return cast(Callable[Arguments, Result], task)
