"""Real servers on the loopback address, for the tests and the benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def background(arguments, log, **options):
    with open(log, "ab") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True, **options}
        process = subprocess.Popen(list(map(str, arguments)), **options)
    try:
        yield process
    finally:
        kill(process)


@contextmanager
def spark_standalone(folder, memory="1g"):
    """A master and two workers of one core each."""
    import pyspark

    home, port = Path(pyspark.__file__).parent, free_port()
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    if (java := Path(sys.prefix, "java/lib/jvm")).exists():
        environment.setdefault("JAVA_HOME", str(java))
    url, log = f"spark://127.0.0.1:{port}", folder / "spark.log"
    with ExitStack() as stack:

        def start(role, *arguments):
            name = f"org.apache.spark.deploy.{role.lower()}.{role}"
            command = [home / "bin/spark-class", name, "--host", "127.0.0.1", "--webui-port", free_port(), *arguments]
            return stack.enter_context(background(command, log, env=environment))

        start("Master", "--port", port)
        wait_until(lambda: listening(port))
        workers = [start("Worker", "-c", 1, "-m", memory, "-d", folder / f"worker-{n}", url) for n in range(2)]
        wait_until(lambda: log.read_text().count("Successfully registered") == 2)
        yield SimpleNamespace(url=url, workers=workers)
