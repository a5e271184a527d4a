"""Environment variables that must be set before the libraries are imported. Most turn off telemetry."""

import os
import warnings

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "GIT_PYTHON_REFRESH": "quiet",  # MLflow looks for git, and needs none
    "GOMP_SPINCOUNT": "1000",  # by default idle threads spin so long that two runs on a machine stall each other
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_MODEL_CATALOG_URI": "",  # empty stops a remote fetch
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_EXTRA_LOGGERS": "sidflow",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for torch: page faults cost more than the arithmetic on a large tensor
}


def _keep_loopback_from_proxies() -> None:
    """Our own servers are there. Some libraries read this variable in capitals, and some in small letters."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if listed != "*":
        hosts = dict.fromkeys([*filter(None, listed.split(",")), "127.0.0.1", "localhost"])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def prepare_environment() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    _keep_loopback_from_proxies()
    if region := os.environ.get("AWS_REGION"):  # the other AWS libraries read this one, and boto3 does not
        os.environ.setdefault("AWS_DEFAULT_REGION", region)
    # Tables cross into Spark as Arrow, never as pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    # The models check their own input, so there is no schema for an example to try.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
