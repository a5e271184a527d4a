"""All that the rest of sidflow knows of a model. The command line reads it, so it imports nothing heavy."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from sidflow.lib.columns import Columns
from sidflow.lib.question import Question

if TYPE_CHECKING:
    from sidflow.lib.models.common.method import Method
    from sidflow.lib.settings import Settings


class ModelSpec(NamedTuple):
    name: str  # of its flow, its settings and its registered model
    title: str
    about: str  # completes "Retrain ..."
    config_class: str  # as `module:Class`, imported on first use
    method_class: str
    inputs: tuple[str, ...] = (Columns.USER,)  # the columns of a request
    reads_ids: bool = False  # it is then trained for one generation, and published with it
    searched_for: frozenset[str] = frozenset()  # a search's result is of use while these settings stay as they were

    def questions(self) -> list[Question]:
        """Those that a request with these inputs can ask."""
        needs = {Question.SEARCH: Columns.QUERY, Question.NEXT_VISIT: Columns.USER, Question.NEXT_ITEM: "history"}
        return [question for question, column in needs.items() if column in self.inputs]

    def config(self) -> type[Settings]:
        return resolve_name(self.config_class)  # type: ignore[no-any-return]

    def method(self, settings: dict[str, Any]) -> Method[Any]:
        return resolve_name(self.method_class)(self.config().model_validate(settings))  # type: ignore[no-any-return]
