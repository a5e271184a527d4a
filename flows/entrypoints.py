"""The Prefect flows. `prefect.yaml` deploys them, and `sidflow run` calls them."""

from collections.abc import Callable
from typing import Annotated, Any

from sidflow.environment import prepare_environment

prepare_environment()

from prefect import Flow  # noqa: E402
from pydantic import WithJsonSchema  # noqa: E402

from sidflow.config import Config  # noqa: E402
from sidflow.flows.daily import run_daily  # noqa: E402
from sidflow.flows.forms import form_schema, stated  # noqa: E402
from sidflow.flows.running import alert_of_crash, run_flow  # noqa: E402
from sidflow.flows.study import run_study  # noqa: E402
from sidflow.lib.models import SPECS  # noqa: E402
from sidflow.run import Run  # noqa: E402
from sidflow.tasks.outcome import Outcome  # noqa: E402


class _Flow(Flow[..., dict[str, Any]]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """A whole `Config` would show defaults where the run used what the workspace remembers."""
        return super().serialize_parameters(parameters | {"config": stated(parameters.get("config"))})


def _flow(name: str, description: str, work: Callable[[Run], Outcome] = run_daily) -> Flow[..., dict[str, Any]]:
    def run(home: str = "", config: Config | dict[str, Any] | None = None) -> Any:
        """Run the flow.

        Args:
            home: The workspace, as an absolute path. By default, the worker's SIDFLOW_HOME.
            config: Whatever is left empty comes from the workspace, unless `reset` names it.
        """
        return run_flow(name, home, stated(config), work)

    run.__name__ = run.__qualname__ = name
    run.__annotations__ = {"home": str, "config": Annotated[Any, WithJsonSchema(form_schema(name))]}
    return _Flow(run, name=name, description=description, persist_result=False, on_crashed=[alert_of_crash])


sids = _flow("sids", "Give every item a semantic ID, and publish the IDs with their models.")
daily = _flow("daily", "Update the semantic IDs, then retrain the models of `daily.models`.")
weekly = _flow("weekly", "Search again for CIESS's sizes and AutoMLP's length, then retrain.")
study = _flow("study", "Compare kinds of ID, and the hourglass's remedies, on your own log.", run_study)
globals().update({name: _flow(name, f"Retrain {spec.about}.") for name, spec in SPECS.items()})
