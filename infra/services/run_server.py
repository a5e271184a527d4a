"""A Prefect server that lasts for one command: `python -m sidflow.services.run_server DESCRIPTOR`.

It answers on a socket that already listens, so the command need not wait for it, and ends when its input closes, so
even a killed command leaves none behind.
"""

import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path

from filelock import FileLock


def serve(listener: socket.socket) -> None:
    gc.disable()  # starting makes many objects, and little garbage
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()

    migrating = FileLock(Path(os.environ["PREFECT_HOME"], "starting.lock"), thread_local=False)

    def end_with_the_command() -> None:
        while not server.started:
            time.sleep(0.05)
        migrating.release()
        sys.stdin.read()
        server.should_exit = True

    migrating.acquire()  # two servers cannot create the database at once
    threading.Thread(target=end_with_the_command, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
