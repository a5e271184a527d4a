"""Telling the spoilt values of a feed from the edited ones, by what the same rows held before."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.text import normalize

BLANK = "is blank or gone"
PLACEHOLDER = "holds a placeholder"
GARBLED = "is garbled by a wrong encoding"
MISPLACED = "holds another row's text"
UNRELATED = "has nothing left of its text"

PLACEHOLDER_SHARE = 0.25  # of the changed values
MANY_VALUES = 10  # that one value replaces: more than a merger of categories does
LEAST_OVERLAP = 0.2  # of a title's trigrams, which any rewording keeps
_NUMBERED = re.compile(r"\w*\d\w*")
# UTF-8's lead and continuation bytes as Latin-1 or Windows-1252 shows them, and the sign for a lost letter.
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_CONTINUATION = f"[{_CONTINUATIONS.decode('latin-1')}{_CONTINUATIONS.decode('cp1252', 'ignore')}]"
_GARBLE = re.compile(rf"[\xc2-\xc5\xce-\xd1\xd7-\xd9]{_CONTINUATION}|[\xe0-\xf0]{_CONTINUATION}{{2}}|\ufffd")


def _words(text: str) -> str:
    """Without numbers and codes, so that `Product 17` and `Product 18` are one value."""
    return " ".join(_NUMBERED.sub("", text).split())


def _placeholders(changes: Sequence[tuple[str, str]], distinct: int) -> set[str]:
    """The words that much of a column now has, in place of many of its `distinct` old ones."""
    pairs = [(_words(old), _words(new)) for old, new in changes]
    common = (
        words for words, count in Counter(new for _, new in pairs).items() if count >= PLACEHOLDER_SHARE * len(pairs)
    )
    many = max(2, min(MANY_VALUES, distinct))
    return {words for words in common if len({old for old, new in pairs if new == words and old != new}) >= many}


def _is_garbled(old: str, new: str) -> bool:
    if not old.isascii() and new == old.encode("ascii", "replace").decode():  # its letters became question marks
        return True
    return bool(_GARBLE.search(new)) and not _GARBLE.search(old)


def _is_unrelated(old: str, new: str) -> bool:
    before, after = ({text[at : at + 3] for at in range(len(text) - 2)} for text in (old, new))
    return len(before & after) < LEAST_OVERLAP * min(len(before), len(after))


def identifies(values: pa.Array) -> bool:
    """Whether most rows have a value of their own, as with titles, and unlike brands."""
    present = values.drop_null()
    return 2 * len(present.unique()) > len(present)


def column_faults(
    old: pa.Array, new: pa.Array, of_others: Collection[str] = (), is_title: bool = False
) -> Counter[str]:
    """Count the spoilt values by kind. `old` and `new` are (rows,) values of the same rows.

    `of_others` has values that were published for some row, where no row should take over another's.
    """
    before = normalize(old).to_pylist()
    after = normalize(new).to_pylist()
    rows = zip(before, after, old.to_pylist(), new.to_pylist(), strict=True)
    changed = [row for row in rows if row[0] and row[0] != row[1]]
    distinct = len({_words(text) for text in before if text})
    placeholders = _placeholders([row[:2] for row in changed if row[1]], distinct)
    had_titles = is_title and distinct >= MANY_VALUES  # mending a placeholder leaves nothing of it either
    faults: Counter[str] = Counter()
    for was, now, old_value, new_value in changed:
        if new_value and _is_garbled(old_value, new_value):
            faults[GARBLED] += 1
        elif not now:
            faults[BLANK] += 1
        elif _words(now) in placeholders:
            faults[PLACEHOLDER] += 1
        elif new_value in of_others:
            faults[MISPLACED] += 1
        elif had_titles and _is_unrelated(was, now) and not _GARBLE.search(old_value):
            faults[UNRELATED] += 1
    return faults


def parted_share(old: Array, new: Array) -> float:
    """The share of items whose nearest neighbour is now no nearer than their median item.

    `old` is (items, d) and `new` is (items, e), for the same items. They may come from different models.
    """
    if len(old) < 2:
        return 0
    before, after = (unit @ unit.T for unit in (unit_rows(each - each.mean(0)) for each in (old, new)))
    np.fill_diagonal(before, -np.inf)
    pairs = np.arange(len(old)), before.argmax(1)
    was_near, is_near = (cosines[pairs] > np.median(cosines, axis=1) + 1e-4 for cosines in (before, after))
    return float(np.mean(was_near & ~is_near))
