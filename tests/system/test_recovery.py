import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from planted import MODELS, SETTINGS
from servers import background
from sidflow.storage.releases import all_releases
from support import ROOT, vector_table


def test_sigkill_at_any_write_leaves_one_whole_release_and_the_next_run_completes(site):
    script, environment = Path(__file__).with_name("crashing_runs.py"), os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([sys.executable, script, site.folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("published 100") > 10 and "published 105" in done.stdout


def test_after_a_sigkill_of_forget_the_next_command_finishes_the_erasure(site):
    script, environment = Path(__file__).with_name("crashing_erasures.py"), dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run([sys.executable, script, site.folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("not begun") == 1 and done.stdout.count("finished") >= 5


def test_after_a_sigkill_in_the_features_or_in_any_training_the_next_run_completes(site, shop_files):
    def killed_in(point, flow, *settings):
        script = [
            sys.executable,
            Path(__file__).with_name("crashing_trainings.py"),
            site.folder,
            point,
            flow,
            *settings,
        ]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
        with background(script, site.folder / "killed.log", env=environment) as process:
            assert process.wait(600) == -signal.SIGKILL, (site.folder / "killed.log").read_text()[-3000:]

    inputs = [f"inputs.{name}={path}" for name, path in shop_files.items()]
    killed_in("features", "sids", *inputs, "spark.distribute=always", "spark.master=local[1]")
    killed_in("encoder", "sids", *inputs)
    assert site.manifest().release is None
    site.run(*SETTINGS, *inputs)
    sids = site.sids()
    for name in MODELS:
        before = site.manifest().release
        killed_in(name, name, "ciess.search=never")  # or it would die in the search
        assert site.manifest().release == before and site.aliases_agree()
        assert site.run_flow(name, *SETTINGS, "gates.tolerance=1").retrained == [name]
        assert site.aliases_agree() and site.model(name).predict({"user_id": ["U000001"]})["item_ids"][0]
    assert site.sids() == sids
    experiment = site.client().get_experiment_by_name("sidflow").experiment_id
    trainings = site.client().search_runs([experiment], "tags.kind = 'training'")
    assert sorted(run.info.status for run in trainings) == ["FINISHED"] * 5 + ["KILLED"] * 5


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_disk_that_fills_at_any_point_loses_nothing(site, small_disk, cli):
    site.home = Path(shutil.copytree(site.home, small_disk / "home"))
    site.run_vectors(range(100))
    failures, filler = 0, small_disk / "filler"
    for size, room in enumerate([0, 24, 64, 128, 256, 400], 101):
        before = site.sids()
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1024 * room))
        try:
            site.run_vectors(range(size))
        except Exception as error:
            assert "space" in str(error) or "full" in str(error)
            failures += 1
        filler.unlink()
        assert cli("status", "--home", site.home)["items"] == len(site.sids())
        assert site.aliases_agree()
        site.run_vectors(range(size))
        assert site.sids().items() > before.items() and site.aliases_agree()
    assert failures >= 3


def test_two_runs_at_once_both_publish_and_neither_moves_the_others_ids(site):
    site.run_vectors(range(100))
    script = "import sys, pathlib, support; support.Site(pathlib.Path(sys.argv[1])).run(vectors=sys.argv[2])"

    def run(first):
        pq.write_table(vector_table([*range(100), *range(first, first + 9)]), path := site.folder / f"{first}.parquet")
        subprocess.run([sys.executable, "-c", script, site.folder, path], cwd=ROOT / "tests", check=True)

    list(ThreadPoolExecutor().map(run, [200, 300]))

    issued = {pair for release in all_releases(site.workspace()) for pair in site.sids(release).items()}
    assert len({item for item, _ in issued}) == len({sid for _, sid in issued}) == len(issued) == 118
    assert site.manifest().history == [1, 2, 3] and site.aliases_agree()
