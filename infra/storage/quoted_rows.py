"""Earlier versions quoted a rejected row in their records, as in `row 7: 'its text'`. Such text may be personal."""

import re
from typing import Any

_QUOTED = re.compile(r"""\b(row \d+): (?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def without_quoted_rows(values: Any) -> Any:
    """Any JSON values, with only the rows' numbers left."""
    if isinstance(values, dict):
        return {key: without_quoted_rows(value) for key, value in values.items()}
    if isinstance(values, list):
        return [without_quoted_rows(value) for value in values]
    return _QUOTED.sub(r"\1", values) if isinstance(values, str) else values
