"""Each flow's form in the Prefect UI: only the settings that it uses, the common ones first.

No field has a value until someone gives it one, since an empty field means "as the workspace remembers".
"""

import json
from typing import Any

from sidflow.config import Config, sections_of

HEADINGS = {
    "inputs": "Input files",
    "as_of": "Ignore events from",
    "refit": "New generation of IDs",
    "afresh": "Train from nothing",
    "reset": "Settings to put back to their defaults",
    "daily": "Models to retrain",
    "study": "The study",
    "retriever": "The retriever",
    "dhe": "DHE",
    "ciess": "CIESS",
    "automlp": "AutoMLP",
    "events": "Reading the log",
    "validation": "Checks on the input",
    "gates": "When a release is held",
    "drift": "When the IDs have drifted",
    "features": "Weights and the split",
    "encoder": "The encoder",
    "quantizer": "The codebooks",
    "ids": "The form of an ID",
    "index": "The index of a large catalog",
    "exports": "Daily exports",
    "alerts": "Alerts",
    "seed": "Random seed",
    "device": "Device",
    "spark": "Spark",
    "storage": "Storage",
}


def _field(schema: dict[str, Any], definitions: dict[str, Any], position: int) -> dict[str, Any]:
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        schema |= definitions[reference.rpartition("/")[2]]
    kinds = [kind for kind in schema.get("anyOf", ()) if kind.get("type") != "null"]
    if len(kinds) == 1:  # an empty field already says "none"
        del schema["anyOf"]
        schema = kinds[0] | schema
    default = schema.pop("default", None)
    if "properties" in schema:
        fields = enumerate(schema["properties"].items())
        schema["properties"] = {name: _field(each, definitions, place) for place, (name, each) in fields}
    elif default not in (None, [], {}):
        schema["description"] += f" The default is {json.dumps(default)}."
    return schema | {"position": position}


def form_schema(flow: str) -> dict[str, Any]:
    whole = Config.model_json_schema()
    places = {name: place for place, name in enumerate(HEADINGS)}
    names = sorted(sections_of(flow), key=lambda name: places.get(name, len(places)))
    fields = {name: _field(whole["properties"][name], whole["$defs"], place) for place, name in enumerate(names)}
    titled = {name: field | {"title": HEADINGS.get(name, name)} for name, field in fields.items()}
    return {"type": "object", "title": "Settings", "properties": titled}


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    """A form sends a field that was cleared, and the section around it."""
    filled = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            value = _filled(value) or None
        if value not in (None, ""):
            filled[name] = value
    return filled


def stated(config: Config | dict[str, Any] | None) -> dict[str, Any]:
    """Only what has been given."""
    if isinstance(config, Config):
        return config.model_dump(mode="json", exclude_unset=True)
    return _filled(config or {})
