"""Real servers on the loopback address, for the tests and the benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple


class Host(NamedTuple):
    address: str
    prefix: list[str]  # of a command that runs there


THIS_HOST = Host("127.0.0.1", [])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def prefect_api(prefect, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{prefect}/api/{path}", data, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))


def ended(prefect, run, seconds=300):
    """The flow run, once it has ended. Each question takes time from the server and the run, so they are few."""

    def if_ended():
        found = prefect_api(prefect, f"flow_runs/{run}")
        return found if found["end_time"] else None

    return wait_until(if_ended, seconds, pause=1)


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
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
def webhook():
    """It keeps what it has `heard`."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def hosts(folder):
    """Three network namespaces on a bridge of their own, which nothing outside reaches."""
    with ExitStack() as stack:
        holders = [
            stack.enter_context(background(["unshare", "-n", "sleep", 3600], folder / "hosts.log")) for _ in "abc"
        ]
        own = os.readlink("/proc/self/ns/net")
        wait_until(lambda: all(os.readlink(f"/proc/{each.pid}/ns/net") != own for each in holders))
        found = [Host(f"10.9.0.{n + 1}", ["nsenter", "-n", "-t", str(each.pid)]) for n, each in enumerate(holders)]

        def ip(host, *commands):
            subprocess.run([*host.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

        ip(found[0], "link add name net type bridge")
        for n, holder in enumerate(holders[1:]):
            ip(
                found[0],
                f"link add name to{n} type veth peer name net netns {holder.pid}",
                f"link set dev to{n} master net up",
            )
        for host in found:
            ip(host, "link set lo up", f"addr add {host.address}/24 dev net", "link set dev net up")
        yield found


def can_make_hosts():
    trial = "unshare -n sh -c 'ip link add name b type bridge && ip link add type veth' && command -v nsenter"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


@contextmanager
def spark_standalone(folder, memory="1g", machines=(THIS_HOST,) * 3):
    """A master and two workers of one core each."""
    import pyspark

    home, port = Path(pyspark.__file__).parent, free_port()
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    if (java := Path(sys.prefix, "java/lib/jvm")).exists():
        environment.setdefault("JAVA_HOME", str(java))
    url, log = f"spark://{machines[0].address}:{port}", folder / "spark.log"
    with ExitStack() as stack:

        def start(role, host, *arguments):
            name = f"org.apache.spark.deploy.{role.lower()}.{role}"
            command = [
                *host.prefix,
                home / "bin/spark-class",
                name,
                "--host",
                host.address,
                "--webui-port",
                free_port(),
            ]
            own = environment | {"SPARK_LOCAL_IP": host.address}
            return stack.enter_context(background([*command, *arguments], log, env=own))

        start("Master", machines[0], "--port", port)
        wait_until(lambda: "ALIVE" in log.read_text())
        workers = [
            start("Worker", machines[n + 1], "-c", 1, "-m", memory, "-d", folder / f"worker-{n}", url) for n in range(2)
        ]
        wait_until(lambda: log.read_text().count("Successfully registered") == 2)
        yield SimpleNamespace(url=url, workers=workers)
