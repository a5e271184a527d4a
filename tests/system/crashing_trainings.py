"""Run as a script: a flow that is killed at a stated point, with Spark's processes if it has any."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from pyspark import SparkContext

from planted import SETTINGS
from sidflow.lib.training import loop
from sidflow.spark.runner import SparkRunner
from support import Site


def die():
    os.killpg(0, signal.SIGKILL)


def die_once_spark_works():
    while not (context := SparkContext._active_spark_context) or not context.statusTracker().getActiveJobsIds():
        time.sleep(0.01)
    die()


def guard_features():
    def guarded(function):
        def watching(runner, *arguments):
            if arguments[-1] == "features":
                threading.Thread(target=die_once_spark_works, daemon=True).start()
            return function(runner, *arguments)

        return watching

    SparkRunner.map, SparkRunner.grouped = guarded(SparkRunner.map), guarded(SparkRunner.grouped)


def guard_training(name):
    loop.report = lambda point: point.label.lower() == name and point.step > 1 and die()


if __name__ == "__main__":
    folder, point, flow, *settings = sys.argv[1:]
    if point == "features":
        guard_features()
    else:
        guard_training(point)
    Site(Path(folder)).run_flow(flow, *SETTINGS, *settings)
