"""`python -m sidflow.services.dead_runs`, before a pool's only worker starts: end the runs that its last one left.

Each holds its deployment's one slot by a lease. A server that restarts loses the lease, and never frees the slot.
"""

from sidflow.alerts import alert
from sidflow.environment import prepare_environment
from sidflow.services.local import POOL

WHY = "The worker stopped during this run. The next one takes up its finished steps."


def end_dead_runs() -> None:
    prepare_environment()
    from prefect import get_client
    from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
    from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
    from prefect.states import Crashed

    pool = WorkPoolFilter.model_validate({"name": {"any_": [POOL]}})
    unfinished = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
    with get_client(sync_client=True) as client:
        deployments = {each.id: each for each in client.read_deployments(work_pool_filter=pool)}
        for run in client.read_flow_runs(flow_run_filter=unfinished):
            if run.deployment_id in deployments:
                client.set_flow_run_state(run.id, Crashed(message=WHY), force=True)
                alert("crashed", f"The {deployments[run.deployment_id].name} run {run.name} crashed. {WHY}")
        for deployment in deployments.values():
            if limit := deployment.global_concurrency_limit:
                client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


if __name__ == "__main__":
    end_dead_runs()
