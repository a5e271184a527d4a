"""The names of the columns that sidflow's tables and requests share."""


class Columns:
    ITEM = "item_id"
    USER = "user_id"
    QUERY = "query"
    TIME = "timestamp"
    TYPE = "event_type"
    POSITION = "position"  # the number of an event's file times ROWS_A_FILE, plus its row there
    OWNER = "owner"  # the number of its history, within one table
    WEIGHT = "weight"
    ROLE = "role"
    KEY = "key"

    ROWS_A_FILE = 1 << 40
