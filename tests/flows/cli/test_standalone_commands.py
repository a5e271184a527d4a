import json
import resource
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.flows.cli import printable
from sidflow.lib.arrays import to_lists
from support import command, vector_table


@pytest.fixture
def tokenize(cli, tmp_path):
    def run(vectors, *options, status=0):
        source = tmp_path / ("in.parquet" if isinstance(vectors, pa.Table) else "in.npy")
        pq.write_table(vectors, source, 70) if isinstance(vectors, pa.Table) else np.save(source, vectors)
        answer = cli("tokenize", source, "--out", tmp_path / "out.parquet", *options, status=status)
        if status:
            return answer["error"]
        table = pq.read_table(tmp_path / "out.parquet").to_pydict()
        return dict(zip(table["item_id"], table["sid"], strict=True))

    return run


def test_tokenize_writes_the_sid_table_and_diagnose_reads_every_format(cli, tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.standard_normal((3000, 8)))
    diagnoses = []
    for name in "ids.parquet", "ids.csv", "ids.index.json":
        cli("tokenize", tmp_path / "x.npy", "--out", tmp_path / name, "--sizes", "16,12,8")
        diagnoses.append(cli("diagnose", tmp_path / name))
    assert diagnoses[0] == diagnoses[1] == diagnoses[2]
    assert (diagnoses[0]["distinct_ids"], [level["size"] for level in diagnoses[0]["levels"]]) == (3000, [16, 12, 8])
    table = pq.read_table(tmp_path / "ids.parquet")
    assert table.column_names == ["item_id", "codes", "tokens", "sid", "generation"]
    row = table.to_pylist()[0]
    assert (row["item_id"], table["codes"].type.value_type) == ("0", pa.int32())
    assert row["sid"] == "".join(row["tokens"]) == "<a_{}><b_{}><c_{}><d_0>".format(*row["codes"])


@pytest.mark.parametrize("setting", ["seed=0", "ids.separator=false", "ids.remove=top", "quantizer.beam=3"])
def test_a_state_moves_no_id_and_reuses_none(tokenize, tmp_path, setting):
    state = "--state", tmp_path / "state"
    first = tokenize(vector_table(range(200)), *state, "--sizes", "12,12,12", "--set", setting)
    twins = vector_table(range(100)).set_column(0, "item_id", pa.array([f"a{n}" for n in range(100)]))
    second = tokenize(pa.concat_tables([twins, vector_table(range(100, 200), shift=1)]), *state)
    assert len(set((first | second).values())) == 300
    assert tokenize(vector_table(range(200)), *state) == first
    assert all(second[item] == first[item] for item in first.keys() & second.keys())


def test_a_state_refuses_what_would_silently_mislead(tokenize, tmp_path, rng):
    state, x = ("--state", tmp_path / "state"), rng.standard_normal((300, 8))
    first = tokenize(x[:200], *state)
    assert tokenize(x, *state).items() >= first.items()
    assert "--ids" in tokenize(x[200:], *state, status=2)
    assert "4 dimensions, but the codebooks were fitted on 8" in tokenize(x[:, :4], *state, status=2)
    assert "was made with sizes" in tokenize(x, *state, "--sizes", "3,3", status=2)


@pytest.mark.parametrize(("count", "distinct"), [(3000, 1), (300, 2), (5, 5), (1, 1)])
def test_degenerate_vectors_get_distinct_ids(tokenize, rng, count, distinct):
    x = rng.standard_normal((distinct, 8))[np.arange(count) % distinct]
    assert len(set(tokenize(x, "--sizes", "16,16,16").values())) == count


@pytest.mark.parametrize("text", ["007\nNA\nb c\n", "\ufeffitem_id\r\n007\r\nNA\r\nb c\r\n"])
def test_ids_come_from_lines_or_from_a_table(tokenize, tmp_path, text):
    (tmp_path / "ids.txt").write_text(text, newline="")
    assert list(tokenize(np.eye(3), "--ids", tmp_path / "ids.txt")) == ["007", "NA", "b c"]


def test_bad_vectors_and_ids_are_refused_with_the_figures(tokenize, tmp_path):
    (tmp_path / "ids.txt").write_text("a\nb\na\n")
    ids = "--ids", tmp_path / "ids.txt"
    assert "3 ids, but there are 4 vectors" in tokenize(np.eye(4), *ids, status=2)
    assert "only 2 distinct. Duplicates: 'a'" in tokenize(np.eye(3), *ids, status=2)
    broken = pa.table({"item_id": ["x", "y"], "embedding": to_lists(np.array([[0, 1], [np.nan, 0]]))})
    assert "'y' hold NaN" in tokenize(broken, status=2)
    assert "of 2 numbers and of 1" in tokenize(pa.table({"item_id": [1, 2], "embedding": [[1.0, 2], [1.0]]}), status=2)
    assert ".npy file of numbers" in tokenize(np.array([{"a": 1}], object), status=2)
    assert "too small" in tokenize(np.eye(9), "--sizes", "2,2,2", "--set", "ids.separator=false", status=2)
    assert not (tmp_path / "out.parquet").exists()


@pytest.mark.parametrize("size", [256, 4096])
def test_the_report_shows_the_hourglass_in_a_browser_and_titles_stay_text(cli, page, tmp_path, rng, size):
    codes = rng.integers(size, size=(60_000, 3))
    codes[:30_000, 1] %= size // 32
    title = "<script>document.title = 'run'</script><img src=//elsewhere.invalid/x>"
    pq.write_table(pa.table({"codes": to_lists(codes), "title": [title] * len(codes)}), tmp_path / "ids.parquet")
    assert cli("diagnose", tmp_path / "ids.parquet", "--html", tmp_path / "report.html")["hourglass"]
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".verdict").inner_text().startswith("Hourglass. Level 2")
    assert page.locator("bdi").first.inner_text() == title
    heights = [page.locator("#flow rect").nth(16 * level).bounding_box()["height"] for level in range(3)]
    assert heights[1] > 3 * max(heights[0], heights[2])
    assert (page.locator("svg.rank").count(), len(requests)) == (3, 1)
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_usage_errors_exit_with_2_and_still_print_one_json_object(tmp_path):
    assert "invalid choice" in command("run", "nothing", status=2)["error"]
    assert "does not exist" in command("diagnose", tmp_path / "missing.csv", status=2)["error"]
    (tmp_path / "ids.json").write_text(json.dumps({"a": ["red", "green"]}))
    assert "not tokens" in command("diagnose", tmp_path / "ids.json", status=2)["error"]


def test_help_and_import_load_no_heavy_library():
    script = "import sys, sidflow, sidflow.flows.cli as cli; cli.parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "pyarrow"} & set(loaded)


def test_control_characters_do_not_reach_the_terminal():
    assert printable("a\x1b[2Jb\n高") == "a\\x1b[2Jb\\n高"


def test_behaviour_groups_what_is_chosen_together_and_a_state_keeps_its_tokens(tokenize, cli, tmp_path, rng):
    """Users keep to four groups of items, of which the vectors say nothing. Item 0 is the most chosen, and last."""
    users = np.repeat(np.arange(800), 6)
    items = np.append(users % 4 + 4 * rng.integers(50, size=len(users)), [0] * 50)
    log = {"user": np.append(users, range(900, 950)), "item_id": items, "timestamp": 10**9 + np.arange(len(items))}
    pq.write_table(pa.table(log), tmp_path / "log.parquet")
    x, state = rng.standard_normal((220, 8)), ("--state", tmp_path / "state")
    settings = "--sizes=4,4,4", "--set=ids.behaviour=0.95", "--set=ids.popularity=4", "--set=ids.recency=3"
    assert "--events goes together" in tokenize(x[:200], *settings, status=2)
    assert "user_id column" in tokenize(x[:200], *settings, "--events", tmp_path / "log.parquet", status=2)
    first = tokenize(x[:200], *state, *settings, "--events", tmp_path / "log.parquet", "--column=user_id=user")
    assert len({(int(item) % 4, sid[:5]) for item, sid in first.items()}) == 4 and "<pop_3><rec_0><d_" in first["0"]
    later = tokenize(x, *state)
    assert later.items() > first.items() and len(set(later.values())) == 220 and "<pop_0><rec_0>" in later["219"]
    cli("tokenize", tmp_path / "in.npy", *state, "--out", tmp_path / "ids.index.json")
    assert cli("diagnose", tmp_path / "ids.index.json") == cli("diagnose", tmp_path / "out.parquet")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--sizes=" + "2," * 16 + "2", "at most 16"),
        ("--sizes=2000000000", "1048576"),
        ("--set=ids.separators=99999999999", "16777216"),
    ],
)
def test_what_passes_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, option, message):
    np.save(tmp_path / "x.npy", np.eye(3))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    assert (
        message
        in command("tokenize", tmp_path / "x.npy", "--out", tmp_path / "o.csv", option, status=2, preexec_fn=cap)[
            "error"
        ]
    )
