import numpy as np
import pyarrow as pa
import pytest

from sidflow import ResidualQuantizer
from sidflow.lib.errors import InputError
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.sids.counts import Counts
from sidflow.lib.sids.diagnosis import diagnose, gini, uniform_gini
from sidflow.lib.sids.ledger import Assignments, assign_ids, issue
from sidflow.lib.sids.parsing import parse_ids
from sidflow.lib.sids.scheme import Scheme, tokens_to_remove

REMEDIES = [{}, {"remove": "level"}, {"remove": "top", "top_k": 3}]


def diagnosis(codes, size):
    return diagnose(Counts.of(np.asarray(codes), [size] * len(codes[0])), len(codes))


def test_statistics_match_a_case_worked_on_paper():
    found = diagnosis([[0, 0], [0, 0], [0, 1], [1, 1]], 4)
    first, second = found.levels  # counts 3, 1, 0, 0 and 2, 2, 0, 0
    assert (first.used, first.gini, second.gini, second.entropy, second.std) == (2, 0.625, 0.5, 1, 1)
    assert (first.fan_out, second.fan_in) == (1.75, 1.5)
    assert (found.path_sparsity, found.collision_rate, found.colliding_items) == (3 / 16, 0.25, 2)


@pytest.mark.parametrize(("items", "size"), [(50, 256), (3000, 256), (200_000, 256), (5000, 4096)])
def test_the_uniform_gini_is_what_random_codes_give(rng, items, size):
    simulated = np.mean([gini(np.bincount(rng.integers(size, size=items), minlength=size)) for _ in range(20)])
    assert uniform_gini(items, size) == pytest.approx(simulated, abs=0.005)


@pytest.mark.parametrize(("items", "size"), [(3, 4), (30, 8), (100, 256), (20_000, 256), (20_000, 4096)])
def test_uniform_codes_are_never_called_crowded(rng, items, size):
    verdicts = {diagnosis(rng.integers(size, size=(items, 3)), size).verdict for _ in range(20)}
    assert verdicts == {"No hourglass, and no level is crowded."}


@pytest.mark.parametrize(
    ("crowded", "verdict"),
    [([1], "Hourglass. Level 2 is"), ([0], "Level 1 is crowded"), ([1, 2], "Levels 2 and 3 are crowded")],
)
def test_only_an_inner_level_that_stands_out_is_an_hourglass(rng, crowded, verdict):
    codes = rng.integers(256, size=(20_000, 3))
    codes[:10_000, crowded] %= 8
    found = diagnosis(codes, 256)
    assert found.verdict.startswith(verdict)
    assert found.hourglass == (crowded == [1])


def test_counts_add_up_across_first_codes(rng):
    codes = rng.integers(8, size=(500, 3))
    halves = [Counts.of(codes[codes[:, 0] % 2 == half], [8] * 3) for half in (0, 1)]
    assert diagnose(halves[0] + halves[1], 500) == diagnosis(codes, 8)


@pytest.mark.parametrize(
    "ids",
    [
        ["<a_1><b_2><c_3>", "<a_0><b_0><c_2>"],
        ["1-2-3", "0-0-2"],
        ["[1, 2, 3]", "[0, 0, 2]"],
        [["<a_1>", "<b_2>", "<c_3>"], ["<a_0>", "<b_0>", "<c_2>"]],
        [[1, 2, 3], [0, 0, 2]],
        ["<a_1><b_2><c_3><d_0>", "<a_0><b_0><c_2><d_0>"],
    ],
)
def test_ids_are_read_in_any_common_spelling(ids):
    assert parse_ids(pa.array(ids)).codes.tolist() == [[1, 2, 3], [0, 0, 2]]


def test_an_id_that_lacks_a_level_keeps_its_other_tokens_in_place():
    assert parse_ids(pa.array(["<a_1><c_3>", "<a_0><b_1><c_2>"])).codes.tolist() == [[1, -1, 3], [0, 1, 2]]


def test_a_dense_last_level_is_not_taken_for_a_separator(rng):
    assert parse_ids(pa.array(rng.integers(4, size=(3000, 3)).tolist())).sizes == [4, 4, 4]


def test_removal_takes_the_most_used_tokens_up_to_the_share():
    counts = np.array([10, 50, 10, 30])
    assert tokens_to_remove(counts, IdConfig(remove="top", top_k=3)) == [0, 1, 3]
    assert tokens_to_remove(counts, IdConfig(remove="top", top_k=3, top_share=0.8)) == [1, 3]
    assert tokens_to_remove(counts, IdConfig(remove="top", top_k=0)) == []


class Issuer:
    def __init__(self, x, sizes, **settings):
        self.quantizer = ResidualQuantizer(sizes, balance=False).fit(x)
        codes = self.quantizer.encode(x)
        scheme = Scheme.design(list(sizes), Scheme.second_level(codes, sizes), IdConfig(**settings))
        largest = np.unique(scheme.paths(codes), axis=0, return_counts=True)[1].max()
        self.scheme, self.ledger = scheme.with_room_for(int(largest)), Assignments.none(len(sizes))

    def issue(self, numbers, x, **options):
        ids, codes = pa.array(map(str, numbers), pa.string()), self.quantizer.encode(x)
        return issue(ids, codes, self.ledger, self.scheme, self.quantizer, lambda rows: x[rows], **options)

    def tokens(self, assignments):
        table = self.scheme.table(*assignments, 1).to_pydict()
        return dict(zip(table["item_id"], map(tuple, table["tokens"]), strict=True))


@pytest.mark.parametrize("remedy", REMEDIES)
@pytest.mark.parametrize("separator", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_ids_are_distinct_prefix_free_stable_and_blind_to_row_order(seed, separator, remedy):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((60, 6)).astype(np.float32)[rng.zipf(1.3, 240) % 60]
    issuer, order = Issuer(x[:100], (16, 8, 16), separator=separator, separators=1, **remedy), rng.permutation(100)
    first = issuer.issue(range(100), x[:100])
    assert issuer.tokens(issuer.issue(order, x[order])) == issuer.tokens(first)

    issuer.ledger = first
    tokens = issuer.tokens(first.joined(issuer.issue(range(100, 240), x[100:])))
    assert tokens.items() >= issuer.tokens(first).items()
    assert len(set(tokens.values())) == 240
    assert not set(tokens.values()) & {sid[:end] for sid in tokens.values() for end in range(len(sid))}
    assert {token for sid in tokens.values() for token in sid} <= set(sum(issuer.scheme.vocabulary(), []))  # noqa: RUF017


@pytest.mark.parametrize("separator", [True, False])
def test_partitioning_by_first_code_does_not_change_the_ids(rng, separator):
    x = rng.standard_normal((300, 4)).astype(np.float32)
    issuer = Issuer(x, (6, 12, 12), separator=separator)
    first, parts = issuer.quantizer.encode(x)[:, 0], {}
    for rows in (np.flatnonzero(first % 3 == part) for part in range(3)):
        parts |= issuer.tokens(issuer.issue(rows, x[rows], partial=True))
    assert parts == issuer.tokens(issuer.issue(range(300), x))


def test_a_full_code_space_is_used_to_the_last_path_and_then_refused():
    x = np.ones((65, 4), np.float32)
    issuer = Issuer(x, (4, 4, 4), separator=False)
    assert len(set(issuer.tokens(issuer.issue(range(64), x[:64])).values())) == 64
    with pytest.raises(InputError, match=r"too small.*64 IDs, and 65 items"):
        issuer.issue(range(65), x)


def assigned(names, codes, ledger, first):
    scheme, codes = Scheme(sizes=[4], separators=2), np.array(codes, np.int32)[:, None]
    return assign_ids(pa.array(list(names)), codes, ledger, scheme, None, None, first=first)


def test_a_first_ledger_grows_the_scheme_and_a_later_one_gains_only_new_items():
    first = assigned("abcd", [0, 0, 0, 1], Assignments.none(1), first=True)
    assert (first.scheme.separators, first.added.separators.tolist()) == (8, [0, 1, 2, 0])
    scheme, later, added = assigned("eb", [1, 3], first.added, first=False)
    assert (later.codes.tolist(), later.separators.tolist()) == ([[1], [0]], [1, 1])
    assert (scheme.separators, added.item_ids.to_pylist()) == (2, ["e"])


def test_a_new_generation_keeps_an_id_only_on_the_same_path_and_frees_the_rest():
    previous = assigned("abcd", [0, 0, 0, 1], Assignments.none(1), first=True).added
    _, assignments, added = assigned("ecb", [0, 1, 0], previous, first=True)
    assert (assignments.paths.tolist(), assignments.separators.tolist()) == ([[0], [1], [0]], [2, 0, 1])
    assert added.item_ids.to_pylist() == ["e", "c", "b"]
