"""A workspace that is moved, copied or shared, and the registries that it meets."""

import shutil
import sqlite3
from contextlib import closing

import mlflow
import pytest
from alembic import command as alembic
from alembic.script import ScriptDirectory
from mlflow.store.db import utils as mlflow_database

from sidflow.lib.errors import InputError
from sidflow.storage.releases import change_manifest
from sidflow.tracking import address
from sidflow.tracking.client import connect
from sidflow.tracking.registry import OWNER


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "locks" not in path.parts}


def answers(site, name="tokenizer"):
    sids = site.sids()
    return site.model(name).predict({"item_id": list(sids)})["sid"].tolist() == list(sids.values())


@pytest.mark.parametrize("tables", [None, "tables"], ids=["in the home", "in a folder of the home"])
def test_a_copy_leaves_the_original_alone_and_outlives_it(site, new_site, cli, tables):
    settings = [f"storage.tables={site.home / tables}"] if tables else []
    for count in 50, 51:
        site.run_vectors(range(count), *settings)
    copy, before = new_site(), files(site.home)
    shutil.rmtree(copy.home)
    shutil.copytree(site.home, copy.home)
    for count in 52, 53, 54:
        copy.run_vectors(range(count), "storage.keep_releases=2")
    assert files(site.home) == before and answers(site)
    shutil.rmtree(site.home)
    assert answers(copy) and not site.home.exists()


def test_a_copy_prunes_none_of_the_originals_models_from_an_artifact_store_that_they_share(site, new_site):
    shared = site.folder / "artifacts"
    for count in 50, 51:
        site.run_vectors(range(count), f"storage.artifacts={shared}")
    site.client().delete_model_version_tag("sidflow-tokenizer", "2", OWNER)  # as before format 3
    copy, before = new_site(), set(shared.glob("models/*/artifacts/MLmodel"))
    shutil.rmtree(copy.home)
    shutil.copytree(site.home, copy.home)
    for count in 52, 53, 54:
        copy.run_vectors(range(count), "storage.keep_releases=2")
    after = set(shared.glob("models/*/artifacts/MLmodel"))
    assert before < after and len(after) == 4  # it has pruned the first of its own three
    assert answers(site)
    listed = copy.client().search_model_versions("name = 'sidflow-tokenizer'")
    assert sorted(int(each.version) for each in listed) == [2, 4, 5]


def test_after_a_move_any_command_lets_mlflow_itself_find_every_file(site, new_site, cli):
    run = site.run_vectors(range(50)).release.mlflow_run
    moved = new_site().folder / "elsewhere"
    site.home.rename(moved)
    cli("status", "--home", moved)
    assert mlflow.get_tracking_uri() == f"sqlite:///{moved}/mlflow.db"
    assert mlflow.pyfunc.load_model("models:/sidflow-tokenizer@champion").predict({"item_id": ["i7"]})["sid"][0]
    assert "Made for release 1" in mlflow.artifacts.load_text(f"runs:/{run}/hourglass.html")
    assert not site.home.exists()


@pytest.fixture
def shared_registry(new_site, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{new_site().home}/mlflow.db")


def test_two_workspaces_in_one_registry_need_names_of_their_own(site, new_site, shared_registry, cli):
    site.run_vectors(range(50))
    other = new_site()
    with pytest.raises(InputError, match=r"storage\.model_prefix"):
        other.run_vectors(range(60, 90))
    assert not (other.home / "data").exists()
    other.run_vectors(range(60, 90), "storage.model_prefix=outlet")
    other.run_vectors(range(60, 91))
    assert cli("status", "--home", other.home)["models"]["outlet-tokenizer"]["uri"] == "models:/outlet-tokenizer/2"
    assert mlflow.pyfunc.load_model("models:/outlet-tokenizer@champion").predict({"item_id": ["i90"]})["sid"][0]
    assert answers(site)


def test_a_shared_registry_follows_a_move_and_not_a_copy(site, new_site, shared_registry, cli):
    for count in 50, 51:
        site.run_vectors(range(count))
    copy = new_site()
    shutil.rmtree(copy.home)
    shutil.copytree(site.home, copy.home)
    assert cli("status", "--home", copy.home)["items"] == 51
    assert "another workspace" in cli("rollback", "--home", copy.home, status=2)["error"]
    with pytest.raises(InputError, match="another workspace"):
        copy.run_vectors(range(52))
    shutil.rmtree(site.home)
    assert answers(copy)
    copy.run_vectors(range(52))
    assert answers(copy) and not site.home.exists()


def test_a_new_prefix_registers_the_models_again(site):
    site.run_vectors(range(50))
    assert site.run("storage.model_prefix=outlet").release.kind == "versions"
    assert connect(site.workspace()).get_model_version_by_alias("outlet-tokenizer", "champion").version == 1
    assert site.run().status == "unchanged"


def test_a_new_worker_with_only_the_tables_address_has_the_rules_and_the_models(site, new_site):
    tables = f"storage.tables={site.folder}/tables"
    (site.home / "config.yaml").write_text("gates: {max_catalog_loss: 0.05}\nciess: {search: never}")
    site.run_vectors(range(100), tables)
    worker, before = new_site(), site.sids()
    assert worker.run(tables).status == "published" and worker.sids() == before and answers(worker)
    assert worker.workspace().config.ciess.search == "never"
    assert worker.run_vectors(range(90)).status == "held"
    (site.home / "config.yaml").unlink()
    site.run()
    assert answers(site) and worker.run_vectors(range(90)).status == "published"


def test_the_database_of_an_older_mlflow_is_upgraded_on_a_copy(site, monkeypatch):
    path = site.home / "mlflow.db"
    path.unlink()
    config = mlflow_database._get_alembic_config(f"sqlite:///{path}")
    older = list(ScriptDirectory.from_config(config).walk_revisions())[12].revision
    engine = mlflow_database.create_sqlalchemy_engine(f"sqlite:///{path}")
    mlflow_database.InitialBase.metadata.create_all(engine)
    alembic.upgrade(config, older)
    engine.dispose()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "insert into experiments (name, lifecycle_stage, artifact_location) values ('mine', 'active', '/x')"
        )
    before, upgrade = path.read_bytes(), mlflow_database._upgrade_db

    def cut_short(engine):
        upgrade(engine)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(mlflow_database, "_upgrade_db", cut_short)
        connect(site.workspace())
    assert path.read_bytes() == before
    site.run_vectors(range(50))
    assert answers(site) and site.client().get_experiment_by_name("mine")
    assert (site.home / f"mlflow.db.{older}.bak").stat().st_size == len(before)


def test_the_database_of_a_later_mlflow_is_refused_and_left_as_it_is(site):
    with closing(sqlite3.connect(site.home / "mlflow.db")) as database, database:
        database.execute("update alembic_version set version_num = 'ffffffffffff'")
    before = (site.home / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match="later MLflow"):
        site.run_vectors(range(50))
    assert (site.home / "mlflow.db").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "uri"),
    [
        ("MLFLOW_TRACKING_URI", "databricks"),
        ("MLFLOW_TRACKING_URI", "databricks://profile"),
        ("MLFLOW_TRACKING_URI", "azureml://store.invalid/mlflow"),
        ("MLFLOW_REGISTRY_URI", "databricks-uc"),
    ],
)
def test_a_registry_that_cannot_be_used_is_refused_before_any_work(site, shop_files, cli, monkeypatch, name, uri):
    monkeypatch.setenv(name, uri)
    assert name in cli("run", "sids", "--home", site.home, "--events", shop_files["events"], status=2)["error"]
    assert not (site.home / "data").exists()


@pytest.mark.parametrize("login", ["", "me:secret@"])
def test_a_worker_finds_the_shared_registry_but_no_secret_and_a_copy_finds_neither(site, new_site, monkeypatch, login):
    """Nothing is sent to that address."""
    site.run_vectors(range(50))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"https://{login}mlflow.invalid")
        known = address.shared_registry(site.workspace())
    change_manifest(
        site.workspace(), lambda manifest: setattr(manifest, "release", manifest.release.but(registry=known))
    )
    assert "secret" not in (site.home / "manifest.json").read_text()
    if login:
        with pytest.raises(InputError, match=r"registered at https://mlflow\.invalid"):
            address.tracking_uri(site.workspace())
    else:
        assert address.tracking_uri(site.workspace()) == "https://mlflow.invalid"
    copy = new_site()
    shutil.copytree(site.home, copy.home, dirs_exist_ok=True)
    assert address.tracking_uri(copy.workspace()) == f"sqlite:///{copy.home}/mlflow.db"
