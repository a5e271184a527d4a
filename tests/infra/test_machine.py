"""Machines that are not a developer's: read-only ones, and those that run the compose file."""

import os
import subprocess
import sys
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT


def test_the_quantiser_is_imported_and_kernels_run_where_numba_has_nowhere_to_cache():
    """Root may write anywhere, so numba is left only a place that is no folder."""
    script = "import numpy, sidflow.lib.quantize.estimators; from sidflow.lib.models.dhe.hashing import *;"
    script += "print(universal_hashes(numpy.arange(2), hash_constants(3, 0), 9).shape)"
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator",
        "HOME": "/dev/null",
        "XDG_CACHE_HOME": "/dev/null",
    }
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | nowhere, text=True) == "(2, 3)\n"


def test_no_two_compose_services_build_one_tag_and_dead_runs_end_before_the_worker_starts():
    services = yaml.safe_load((ROOT / "infra/compose.yaml").read_text())["services"]
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(set(tags)) == len(tags) == 3
    script = services["worker"]["command"][-1]
    assert script.index("sidflow.services.dead_runs") < script.index("prefect worker start")


def test_every_dependency_has_a_recorded_version_in_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines())
    recorded = {canonicalize_name(name): version for name, version in lines}
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        assert recorded[canonicalize_name(wanted.name)] in wanted.specifier
