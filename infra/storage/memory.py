"""What a workspace remembers of its runs' settings, and how a run forgets some."""

from collections.abc import Collection
from typing import Any, get_origin

from sidflow.config import GENERATION_SECTIONS, Config
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.settings import fields, nearest_setting, validated
from sidflow.overrides import merged, without

INPUT_SECTIONS = {"inputs", "events"}
# One-off choices, such as `refit` and when to search, are not remembered.
SECTIONS = {*INPUT_SECTIONS, *GENERATION_SECTIONS, "storage", "index", "exports", *SPECS}
_LEFT_OUT = {name: {"search"} for name in SPECS} | {"storage": {"tables"}}
_KEYS = dict(fields(Config))
_MAPS = [key for key, field in _KEYS.items() if get_origin(field.annotation) is dict]


def table_location(settings: dict[str, Any]) -> dict[str, Any]:
    """The one setting that cannot be kept with the tables."""
    tables = settings.get("storage", {}).get("tables")
    return {"storage": {"tables": tables}} if tables else {}


def _emptied_maps(stated: dict[str, Any]) -> list[str]:
    """Maps merge key by key, so an empty one can only mean "forget them all"."""
    sections = ((key, *key.split(".")) for key in _MAPS)
    return [key for key, section, name in sections if stated.get(section, {}).get(name) == {}]


def settings_of_run(remembered: dict[str, Any], stated: dict[str, Any]) -> Config:
    """What is stated for a run, over what is remembered and not `reset`."""
    reset = validated(Config, stated).reset
    for key in reset:
        is_setting = any(f"{known}.".startswith(f"{key}.") for known in _KEYS)
        if not is_setting and not any(key.startswith(f"{known}.") for known in _MAPS):
            raise InputError(f"`reset` names no setting `{key}`. The nearest is `{nearest_setting(Config, key)}`.")
    for key in *reset, *_emptied_maps(stated):
        remembered = without(remembered, key)
    return validated(Config, merged(remembered, stated))


def to_remember(config: Config, stated: dict[str, Any], sections: Collection[str]) -> dict[str, Any]:
    """Those of the sections that the run has changed, or may have. One that is all defaults is null."""
    touched = {*stated, *(key.partition(".")[0] for key in config.reset)} & set(sections)
    values = config.model_dump(mode="json", include=touched, exclude=_LEFT_OUT, exclude_defaults=True)
    return {section: values.get(section) or None for section in sorted(touched)}


def with_sections(remembered: dict[str, Any], sections: dict[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in (remembered | sections).items() if values is not None}
