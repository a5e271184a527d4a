"""The Prefect flows. `prefect.yaml` deploys them, and `sidflow run` calls them."""

from typing import Any

from sidflow.environment import turn_off_telemetry

turn_off_telemetry()

from prefect import flow  # noqa: E402

from sidflow.config import Config  # noqa: E402
from sidflow.flows.sids import publish_sids  # noqa: E402
from sidflow.flows.steps import run_flow  # noqa: E402

DEFAULTS = Config()


@flow(persist_result=False)
def sids(home: str = "", config: Config = DEFAULTS) -> dict[str, Any]:
    """Give every item a semantic ID, and publish the IDs with their models.

    Args:
        home: The workspace, as an absolute path. By default, the worker's SIDFLOW_HOME.
        config: Whatever is left at its default comes from the workspace.
    """
    return run_flow(home, config, publish_sids)


@flow(persist_result=False)
def daily(home: str = "", config: Config = DEFAULTS) -> dict[str, Any]:
    """Update the semantic IDs, then retrain the models.

    Args:
        home: The workspace, as an absolute path. By default, the worker's SIDFLOW_HOME.
        config: Whatever is left at its default comes from the workspace.
    """
    return run_flow(home, config, publish_sids)
