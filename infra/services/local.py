"""Prefect's server and worker, MLflow's UI and `serve` on this machine, and pointing a command at them."""

import atexit
import logging
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sidflow.environment import prepare_environment
from sidflow.lib.errors import InputError
from sidflow.storage.workspace import Workspace
from sidflow.tracking.address import tracking_uri, without_login
from sidflow.tracking.client import connect
from sidflow.tracking.links import URL_FILE

logger = logging.getLogger(__name__)
HOST = "127.0.0.1"
POOL = "sidflow"
START_SECONDS = 180
STOP_SECONDS = 8


def _up_lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.home / "locks" / "up", timeout=0.2)  # another command may be looking, too


def _own_prefect(workspace: Workspace) -> dict[str, str]:
    prepare_environment()
    (workspace.home / "prefect").mkdir(parents=True, exist_ok=True)
    return {"PREFECT_HOME": str(workspace.home / "prefect"), "PREFECT_SERVER_DATABASE_TIMEOUT": "60"}


def _start_run_server() -> str:
    """Returns its address at once. Requests wait in the socket's queue until it is ready."""
    settings = {"PREFECT_UI_ENABLED": "false", "PREFECT_API_BLOCKS_REGISTER_ON_START": "false"}
    with socket.create_server((HOST, 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, "-Pm", "sidflow.services.run_server", str(listener.fileno())],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # after Ctrl-C it must still record the run's end
        )
        atexit.register(server.communicate)  # before Prefect is imported, and so after its last logs are sent
        return f"http://{HOST}:{listener.getsockname()[1]}/api"


def point_at_prefect(workspace: Workspace) -> None:
    """The server that PREFECT_API_URL names, or else that of `sidflow up`, or else one that lasts for the run."""
    if os.environ.get("PREFECT_API_URL"):
        return
    os.environ.update(_own_prefect(workspace))
    try:
        with _up_lock(workspace):
            pass
    except Timeout:
        os.environ["PREFECT_API_URL"] = (workspace.home / "prefect" / "url").read_text()
    else:
        os.environ["PREFECT_API_URL"] = _start_run_server()
        os.environ.setdefault("PREFECT_API_REQUEST_TIMEOUT", str(START_SECONDS))


@contextmanager
def _process(arguments: list[str], environment: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, which ends with the block. A worker may hang on SIGTERM, so SIGKILL follows."""
    with log.open("ab") as output:
        command = [sys.executable, "-m", *arguments]
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    # If this process is killed, the pipe closes with no line, and the guard stops the group as below.
    group = f"-{process.pid}"
    guard = subprocess.Popen(
        ["sh", "-c", f"read _ || (kill -TERM {group}; sleep {STOP_SECONDS}); kill -KILL {group}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(STOP_SECONDS)
        guard.communicate(b"\n")
        process.wait()


def _require_port(port: int, flag: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError, OverflowError:
        raise InputError(f"Port {port} is not free. Choose another with {flag}.") from None


def free_port(preferred: int) -> int:
    try:
        listener = socket.create_server((HOST, preferred))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


class Services:
    def __init__(self, workspace: Workspace, stack: ExitStack, environment: dict[str, str]) -> None:
        self.logs = workspace.home / "logs"
        self.stack = stack
        self.environment = environment
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.urls: dict[str, str] = {}
        self.logs.mkdir(exist_ok=True)

    def serve(self, name: str, command: str, *arguments: str) -> None:
        process = _process([*command.split(), *arguments], self.environment, self.logs / f"{name}.log")
        self.running[name] = self.stack.enter_context(process)

    def complete(self, command: str, *arguments: str) -> None:
        log = self.logs / "deploy.log"
        with _process([*command.split(), *arguments], self.environment, log) as process:
            if process.wait():
                raise OSError(f"`{command}` failed. See {log}.")

    def check(self) -> None:
        for name in [name for name, process in self.running.items() if process.poll() is not None]:
            stopped = f"The service {name} has stopped. See {self.logs / name}.log."
            if name != "serve":
                raise OSError(stopped)
            logger.error("%s The schedules go on.", stopped)
            del self.running[name]

    def wait_for(self, url: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), urllib.request.urlopen(url, timeout=5):
                return
            time.sleep(0.3)
        raise OSError(f"{url} did not answer in {START_SECONDS} seconds. See the logs in {self.logs}.")


@contextmanager
def local_services(
    workspace: Workspace, prefect_port: int, mlflow_port: int, serve_port: int | None
) -> Iterator[Services]:
    with ExitStack() as stack:
        try:
            stack.enter_context(_up_lock(workspace))
        except Timeout:
            raise InputError(f"`sidflow up` is already running for {workspace.home}.") from None
        _require_port(prefect_port, "--prefect-port")
        _require_port(mlflow_port, "--mlflow-port")
        if serve_port:
            _require_port(serve_port, "--serve-port")
        prefect = f"http://{HOST}:{prefect_port}"
        mlflow = f"http://{HOST}:{mlflow_port}"
        tracking = tracking_uri(workspace)
        settings = _own_prefect(workspace) | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
            "SIDFLOW_HOME": str(workspace.home),
            "PREFECT_API_URL": f"{prefect}/api",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": prefect,  # else any web page could start runs on this machine
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "MLFLOW_BACKEND_STORE_URI": tracking,  # not an argument: it may hold a password
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        (workspace.home / "prefect" / "url").write_text(f"{prefect}/api")
        services = Services(workspace, stack, os.environ | settings)
        services.serve("prefect", f"sidflow.services.up_server {HOST} {prefect_port}")
        if tracking.startswith("http"):
            mlflow = without_login(tracking)
        else:
            connect(workspace)
            (workspace.home / URL_FILE).write_text(mlflow)
            services.serve(
                "mlflow",
                f"mlflow server --host {HOST} --port {mlflow_port} --workers 1 --no-serve-artifacts",
                "--default-artifact-root",
                workspace.at("artifacts"),
            )
        if serve_port:
            tables = workspace.config.storage.tables
            located = [f"--set=storage.tables={tables}"] if tables else []
            services.serve("serve", f"sidflow.flows.cli serve --port {serve_port}", *located)
        services.wait_for(f"{prefect}/api/health")
        services.complete(f"prefect work-pool create {POOL} --type process --overwrite")
        services.complete("sidflow.services.dead_runs")
        services.serve("worker", f"prefect worker start --pool {POOL} --install-policy never")
        services.complete(
            "prefect --no-prompt deploy --all --prefect-file", str(Path(__file__).parents[1] / "prefect.yaml")
        )
        if "mlflow" in services.running:
            services.wait_for(f"{mlflow}/health")
        services.urls = {"prefect": prefect, "mlflow": mlflow}
        if serve_port:
            services.urls["serve"] = f"http://{HOST}:{serve_port}"
        yield services
