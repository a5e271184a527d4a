"""A Prefect server that lasts for one command: `python -m sidflow.run_server DESCRIPTOR`.

It answers on a socket that already listens, so the command need not wait for it, and ends when its input closes, so
even a killed command leaves none behind.
"""

import gc
import socket
import sys
import threading


def serve(listener: socket.socket) -> None:
    gc.disable()  # collections are a quarter of the time that starting takes
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()

    def end_with_the_command() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=end_with_the_command, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
