"""The server's requests and answers, as OpenAPI shows them."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sidflow.serving.loading import RANKING_MODELS
from sidflow.serving.ranking import MAX_K

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*RANKING_MODELS]
Text = Annotated[str, Field(max_length=1000)]
Ids = Annotated[list[Text], Field(max_length=1000)]
PARAMETERS = {"k", "exclude_seen", "attributes"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Page(_Strict):
    k: int = Field(10, ge=1, le=1000, description="How many items.")
    offset: int = Field(0, ge=0, le=MAX_K, description="How many to skip.")


class Asking(_Page):
    where: str | None = Field(None, max_length=10_000, description="A condition on the catalog's columns.")
    candidates: Ids | None = Field(None, description="Ranks only these items.")
    user_id: Text | None = None
    history: Ids | None = Field(None, description="Item ids, oldest first, in place of the user's stored history.")
    recent: Ids | None = Field(None, description="Item ids to add to the end of the stored history.")
    exclude_seen: bool | None = None
    attributes: bool = Field(False, description="Adds each item's columns.")
    model: ModelName | None = Field(None, description="By default the retriever, or else another that can answer.")


class Search(Asking):
    query: Text


class Similar(Asking):
    item_id: Text = Field(min_length=1)


class OneItem(_Strict):
    item_id: Text


class Prefix(_Page):
    prefix: Text = Field("", description="The first tokens of an ID, such as `<a_12><b_7>`.")
    offset: int = Field(0, ge=0, description="How many to skip.")


class Item(BaseModel):
    item_id: str
    sid: str
    title: str


class Found(Item):
    score: float
    attributes: dict[str, Any] | None = None


class Ranking(BaseModel):
    release: int
    model: str
    items: list[Found]


class Published(Item):
    release: int
    generation: int


class Child(BaseModel):
    token: str
    count: int
    example: str = Field(description="The title of one of its items.")


class Branch(BaseModel):
    release: int
    count: int
    children: list[Child]
    items: list[Item]


class Health(BaseModel):
    status: Literal["ok", "behind", "waiting"]
    release: int | None
