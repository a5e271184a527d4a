"""One Spark session for a run, started when first needed, and watched so that no job waits for ever."""

import logging
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from sidflow.config import Spark
from sidflow.environment import ENVIRONMENT, prepare_environment
from sidflow.lib.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

logger = logging.getLogger(__name__)
PATIENCE = 120  # seconds without the executors that a job needs
_PASSED_ON = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)


def _find_java() -> None:
    beside_environment = Path(sys.prefix, "java", "lib", "jvm")  # where `make setup` puts one
    if not os.environ.get("JAVA_HOME") and beside_environment.exists():
        os.environ["JAVA_HOME"] = str(beside_environment)
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError("Spark needs Java 17 or 21. Install one (such as openjdk-17-jre-headless), or set JAVA_HOME.")


def _configuration(settings: Spark) -> dict[str, str]:
    conf = {
        "spark.app.name": "sidflow",
        "spark.master": settings.master,
        "spark.driver.memory": "3g",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(Path(tempfile.gettempdir(), "sidflow-warehouse")),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower(),
    }
    if re.match(r"local|spark://(127\.0\.0\.1|localhost):", settings.master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        conf |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    if not os.environ.get("SPARK_CONF_DIR"):
        quiet = Path(__file__).with_name("log4j2.properties").as_uri()
        conf["spark.driver.defaultJavaOptions"] = f"-Dlog4j2.configurationFile={quiet} -XX:+UseTransparentHugePages"
    passed = (
        ENVIRONMENT
        | {"PYTHONWARNINGS": "ignore::FutureWarning"}
        | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    )
    return conf | {f"spark.executorEnv.{name}": value for name, value in passed.items()} | settings.conf


class Cluster:
    def __init__(self, settings: Spark) -> None:
        self.settings = settings
        self.slots_needed = 1
        self._settled = 0
        self._borrowed = False
        self._session: SparkSession | None = None
        self._starting = threading.Lock()
        self._stopped = threading.Event()

    @property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"local(\[.*\])?", self.settings.master))

    @property
    def session(self) -> SparkSession:
        with self._starting:
            self._session = self._session or self._start()
        return self._session

    def _start(self) -> SparkSession:
        prepare_environment()
        from pyspark import SparkContext
        from pyspark.sql import SparkSession

        _find_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        self._borrowed = SparkContext._active_spark_context is not None  # the caller's session stays theirs
        session = SparkSession.builder.config(map=dict(_configuration(self.settings))).getOrCreate()
        threading.Thread(target=self._watch, daemon=True).start()
        return session

    def slots(self) -> int:
        """The tasks that can run at once, now."""
        context = self.session.sparkContext._jsc.sc()
        return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))

    def wait_for_slots(self, again: bool = False) -> int:
        """Wait until there are executors and their number has held for a moment, since they come and go one by one."""
        deadline = time.monotonic() + PATIENCE
        if again:
            self._settled = 0
        while not (slots := self.slots()) or not (self.is_local or slots == self._settled):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"The Spark master {self.settings.master} gave no executor in {PATIENCE} seconds."
                )
            self._settled = slots
            time.sleep(2)
        return slots

    def _watch(self) -> None:
        context = self.session.sparkContext
        served = time.monotonic()
        while not self._stopped.wait(2) and context._jsc:  # a borrowed session may be stopped by its owner
            if not context.statusTracker().getActiveJobsIds() or self.slots() >= self.slots_needed:
                served = time.monotonic()
            elif time.monotonic() - served > PATIENCE:
                logger.error("Spark has lacked executors for %d seconds; giving up", PATIENCE)
                context.cancelAllJobs()

    def stop(self) -> None:
        self._stopped.set()
        if self._session and not self._borrowed:
            self._session.stop()
