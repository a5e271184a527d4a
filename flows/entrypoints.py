"""The Prefect flows. `prefect.yaml` deploys them, and `sidflow run` calls them."""

from collections.abc import Callable
from typing import Any

from sidflow.environment import prepare_environment

prepare_environment()

from prefect import Flow  # noqa: E402

from sidflow.config import Config  # noqa: E402
from sidflow.flows.daily import run_daily  # noqa: E402
from sidflow.flows.steps import run_flow  # noqa: E402
from sidflow.flows.study import run_study  # noqa: E402
from sidflow.lib.models import SPECS  # noqa: E402
from sidflow.run import Run  # noqa: E402
from sidflow.tasks.outcome import Outcome  # noqa: E402

DEFAULTS = Config()


def _flow(name: str, description: str, work: Callable[[Run], Outcome] = run_daily) -> Flow[..., dict[str, Any]]:
    def run(home: str = "", config: Config = DEFAULTS) -> dict[str, Any]:
        """Run the flow.

        Args:
            home: The workspace, as an absolute path. By default, the worker's SIDFLOW_HOME.
            config: Whatever is left at its default comes from the workspace, unless `reset` names it.
        """
        return run_flow(name, home, config, work)

    run.__name__ = run.__qualname__ = name
    return Flow(run, name=name, description=description, persist_result=False)


sids = _flow("sids", "Give every item a semantic ID, and publish the IDs with their models.")
daily = _flow("daily", "Update the semantic IDs, then retrain the models of `daily.models`.")
weekly = _flow("weekly", "Search again for CIESS's sizes and AutoMLP's length, then retrain.")
study = _flow("study", "Compare kinds of ID, and the hourglass's remedies, on your own log.", run_study)
globals().update({name: _flow(name, f"Retrain {spec.about}.") for name, spec in SPECS.items()})
