"""`sidflow serve`."""

import os
import signal
import socket
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

import uvicorn
from threadpoolctl import threadpool_limits

from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import open_workspace
from sidflow.lib.errors import InputError
from sidflow.lib.kernels import thread_count
from sidflow.serving.http.app import create_app
from sidflow.serving.http.following import Follower
from sidflow.serving.http.guard import is_loopback
from sidflow.tasks.models.served import served_model

TOKEN = "SIDFLOW_SERVE_TOKEN"  # not an option: other users of the machine could read that
SHORTEST_TOKEN = 16
STOP_SECONDS = 5
MOST_WORKERS = 4  # more would wait for Python's lock


def _listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} of {host} ({error}). Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms behind its head
    return listener


def _take_cores() -> int:
    """The number of batches to answer at once, each on one thread. The libraries' own threads would only spin."""
    workers = min(MOST_WORKERS, thread_count())
    os.environ["OMP_NUM_THREADS"] = "1"  # for those that are not loaded yet
    threadpool_limits(1)
    return workers


def serve(options: Namespace) -> Iterator[Answer]:
    token = os.environ.get(TOKEN)
    if not is_loopback(options.host) and len(token or "") < SHORTEST_TOKEN:
        raise InputError(
            f"Other machines could reach {options.host}, so set {TOKEN} to a secret of {SHORTEST_TOKEN} characters "
            "or more."
        )
    workers = _take_cores()
    follower = Follower(open_workspace(options), served_model)
    stop = threading.Event()
    with _listener(options.host, options.port) as listener:
        follower.catch_up()
        threading.Thread(target=follower.follow, args=[stop], daemon=True).start()
        host = f"[{options.host}]" if ":" in options.host else options.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        loaded = follower.loaded
        what = f"release {loaded.release.number}" if loaded else f"{follower.workspace.root}, once it has a release,"
        yield Answer({"url": url, "release": loaded and loaded.release.number}, [f"Serving {what} at {url}"])
        # An access log would hold users' ids and queries.
        config = uvicorn.Config(
            create_app(follower, token, workers),
            lifespan="off",
            ws="none",
            access_log=False,
            log_level="warning",
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has stopped
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
        stop.set()
