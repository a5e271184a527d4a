"""What a message says of a bad line: where it is and why, and never its text."""

import pytest

from sidflow.config import Inputs
from sidflow.lib.errors import InputError
from sidflow.readers.snapshots import read_snapshot
from sidflow.storage import store
from sidflow.storage.migrations import upgraded_release
from sidflow.tasks.ingest.checks import check_readings, rejections

SECRET = "ann@example.com"


def test_a_rejected_line_is_named_by_its_place_and_kept_only_in_the_rejects_table(read, tmp_path):
    lines = ["user_id,item_id,timestamp", "u1,i1,2026-03-01", f"u2,i2,{SECRET}", f"{SECRET},i3,2026-03-01,more"]
    _, reading = read("\n".join(lines))
    assert rejections(reading) == "unreadable timestamp (1; row 2), malformed line (too many columns) (1; line 4)"
    with pytest.raises(InputError, match=r"log\.csv.*line 4") as refusal:
        check_readings([reading], 0.05, {})
    assert SECRET not in str(refusal.value) + reading.model_dump_json()
    assert store.read_table(str(tmp_path / "out/rejects"))["value"].to_pylist() == [SECRET, lines[3]]


def test_a_repeated_profile_is_named_by_its_row(write, tmp_path):
    source = write(f"user_id,age\n{SECRET},1\n{SECRET},2\n", "users.csv")
    (reading,) = read_snapshot([source], "user_id", str(tmp_path / "out"), Inputs())
    assert rejections(reading) == "user_id repeated with other values (1; row 2)"


@pytest.mark.parametrize(
    ("name", "content", "secret", "cause"),
    [
        ("log.csv", f"{SECRET},kettle\nbob@example.com,tent\n", SECRET, "no header"),
        ("log.csv", "U4711,P1,rash cream\nU12,P2,tent\n", "U4711", "no header"),
        ("log.tsv", "ann\t17\trash cream\n", "rash", "no header"),
        ("log.csv", "user_id,item_id\n1,a\n4711.0,b\n", "4711", "row 2"),
        ("log.csv", "user_id,item_id\n47114711471147114711.0,b\n", "4711", "lost digits"),
        ("log.json", f'[{{"item_id": "a"}}, {{"user_id": "{SECRET}", "item_id": }}]', SECRET, "Cannot read"),
        ("log.csv", f'user_id,item_id\nu,"a\nb"\n{SECRET},"b\nc,d\n', SECRET, "line 4"),
    ],
)
def test_a_refusal_quotes_no_line(read, tmp_path, name, content, secret, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, name)
    assert secret not in str(refusal.value).replace(str(tmp_path), "")


def test_a_refusal_still_lists_a_real_header(read):
    with pytest.raises(InputError, match="Its columns are 'thing', 'level2'"):
        read("thing,level2\nP1,kitchen\n")


def test_the_notes_of_an_older_release_lose_their_quoted_lines():
    line = f"""{SECRET},it's 5" long"""
    release = upgraded_release({"number": 1, "parent": None, "notes": [f"Rejected: odd (1; row 7: {line!r}); see x."]})
    assert [finding.text for finding in release["findings"]] == ["Rejected: odd (1; row 7); see x."]
