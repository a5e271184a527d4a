"""An MLflow run for each training, which lasts as long as it does."""

import logging
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sidflow.lib.errors import first_lines, is_from_a_service
from sidflow.lib.training.curves import Point
from sidflow.storage.records import fingerprint
from sidflow.storage.workspace import Workspace
from sidflow.tracking.client import connect
from sidflow.tracking.registry import experiment_id, log_settings

logger = logging.getLogger(__name__)
SECONDS_A_WRITE = 5


class TrainingRun:
    def __init__(self, client: Any, identifier: str, model: str) -> None:
        self.id = identifier
        self._client = client
        self._model = model
        self._waiting: list[Any] = []
        self._written = time.monotonic()
        self._last: dict[str, tuple[int, int]] = {}  # for each curve: its latest step, and those of earlier phases

    def add(self, point: Point) -> None:
        """A later phase of one training, such as catching up on the validation events, goes on with its curve."""
        from mlflow.entities import Metric

        label = re.sub(r"\W+", "_", point.label.lower())
        name = point.curve if label == self._model else f"{label}_{point.curve}"
        last, earlier = self._last.get(name, (0, 0))
        if point.step <= last:
            earlier += last
        self._last[name] = point.step, earlier
        self._waiting.append(Metric(name, point.value, int(1000 * time.time()), earlier + point.step))
        if time.monotonic() - self._written > SECONDS_A_WRITE:
            self.write()

    def write(self) -> None:
        """A curve is not worth a training, so an outage only delays it."""
        try:
            self._client.log_batch(self.id, self._waiting)
            self._waiting = []
        except Exception as error:
            if not is_from_a_service(error):
                raise
            logger.warning("MLflow could not be given the training's curves: %s", first_lines(error))
        self._written = time.monotonic()


@contextmanager
def training_run(workspace: Workspace, model: str, tags: Mapping[str, str]) -> Iterator[TrainingRun]:
    """It is named after its release once it has one."""
    client = connect(workspace)
    place = fingerprint(socket.gethostname(), str(workspace.home))
    # A home trains one model of a name at a time, so a run that is still open there was killed.
    left_open = f"tags.model = '{model}' and tags.home = '{place}' and status = 'RUNNING'"
    for each in client.search_runs([experiment_id(client, workspace)], left_open):
        client.set_terminated(each.info.run_id, "KILLED")
    tags = {"kind": "training", "model": model, "home": place, **tags}
    identifier = client.create_run(
        experiment_id(client, workspace), tags=tags, run_name=f"{model} training"
    ).info.run_id
    log_settings(client, identifier, workspace, {model, "features", "seed", "device"})
    run = TrainingRun(client, identifier, model)
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.write()
        client.set_terminated(identifier, status)
