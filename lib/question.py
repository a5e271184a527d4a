"""What a request asks of a model."""

from enum import StrEnum


class Question(StrEnum):
    SEARCH = "search"
    NEXT_VISIT = "next visit"
    NEXT_ITEM = "next item"
