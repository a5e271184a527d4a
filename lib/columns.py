"""The names of the columns that sidflow's tables and requests share."""

import re


class Columns:
    ITEM = "item_id"
    USER = "user_id"
    QUERY = "query"
    PREVIOUS = "previous_id"  # the item that the same user chose before
    TIME = "timestamp"
    TYPE = "event_type"
    POSITION = "position"  # the number of an event's file times ROWS_A_FILE, plus its row there
    OWNER = "owner"  # the number of its history, within one table
    WEIGHT = "weight"
    ROLE = "role"
    KEY = "key"

    ROWS_A_FILE = 1 << 40


def attribute_name(header: str) -> str:
    """What a column of a catalog or of profiles is stored as: `Feed Price` is `feed_price`."""
    return re.sub(r"\W+", "_", header.casefold()).strip("_")
