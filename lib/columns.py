"""The names of the columns that sidflow's tables and requests share."""


class Columns:
    ITEM = "item_id"
    USER = "user_id"
    QUERY = "query"
    TIME = "timestamp"
    TYPE = "event_type"
