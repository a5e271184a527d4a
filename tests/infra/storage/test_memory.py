import time

import pytest

from sidflow.lib.errors import InputError
from sidflow.overrides import assignments
from sidflow.storage import leases
from sidflow.storage.memory import SECTIONS, settings_of_run, to_remember, with_sections

REMEMBERED = {
    "inputs": {"columns": {"item_id": "sku", "query": "q"}},
    "events": {"types": {"buy": "purchase"}},
    "retriever": {"width": 64, "layers": 1},
    "seed": 3,
}


def after(*settings):
    stated = assignments(settings)
    return with_sections(REMEMBERED, to_remember(settings_of_run(REMEMBERED, stated), stated, SECTIONS))


@pytest.mark.parametrize(
    ("setting", "section", "left"),
    [
        ("reset=retriever.width", "retriever", {"layers": 1}),
        ("retriever.width=256", "retriever", {"layers": 1}),
        ("reset=retriever", "retriever", None),
        ("reset=seed", "seed", None),
        ("seed=0", "seed", None),
        ("reset=inputs.columns.query", "inputs", {"columns": {"item_id": "sku"}}),
        ("events.types={}", "events", None),
    ],
)
def test_any_remembered_value_can_be_set_back_to_its_default(setting, section, left):
    assert after(setting) == with_sections(REMEMBERED, {section: left})


def test_one_off_choices_are_not_remembered_and_a_misspelt_reset_is_refused():
    assert after("refit=always", "ciess.search=always", "gates.tolerance=1", "storage.tables=/tables") == REMEMBERED
    with pytest.raises(InputError, match=r"nearest is `retriever\.width`"):
        after("reset=retriever.widht")


def test_a_lease_ends_with_its_run_or_else_lapses(tmp_path, monkeypatch):
    ended, dead = leases.Lease(str(tmp_path)), leases.Lease(str(tmp_path))
    ended.extend({"a"})
    dead.extend({"b"})
    assert leases.leased_folders(str(tmp_path)) == {"a", "b"}
    ended.end()
    assert leases.leased_folders(str(tmp_path)) == {"b"}
    later = time.time() + leases.LONGEST_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not leases.leased_folders(str(tmp_path)) and not list(tmp_path.glob("leases/*"))
