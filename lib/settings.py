"""The base of every component's settings, and their errors in plain words."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from sidflow.lib.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


Share = Annotated[float, Field(ge=0, le=1)]


def fields(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def nearest_setting(model: type[Settings], key: str) -> str:
    return get_close_matches(key, [name for name, _ in fields(model)], n=1, cutoff=0)[0]


def validated[Model: Settings](model: type[Model], values: dict[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            value = problem["input"]
            if problem["type"] == "extra_forbidden":
                while isinstance(value, dict) and value:
                    name, value = next(iter(value.items()))
                    key += f".{name}"
                problems.append(f"There is no setting `{key}`. The nearest is `{nearest_setting(model, key)}`.")
            elif problem["type"].startswith("datetime"):
                problems.append(f"Bad value for `{key}`: write it as 2026-03-31, or as 2026-03-31T18:00.")
            else:
                problems.append(f"Bad value for `{key}`: {problem['msg'].removeprefix('Value error, ')}.")
        raise InputError(" ".join(problems)) from None
