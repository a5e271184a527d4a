"""Keeping a CSV's text from being run as a formula, in a way that a program can undo exactly."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that only has apostrophes before such a sign gets one more too. Otherwise `'=1` would stand for two texts.
_FORMULA = r"'*[=+\-@\t\r\n]"
ESCAPED = f"^'({_FORMULA})"  # its group is what the match stood for


def escaped(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before whatever a spreadsheet would take for a formula."""
    return pc.replace_substring_regex(texts, f"^({_FORMULA})", r"'\1", max_replacements=1)
