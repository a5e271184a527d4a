"""Settings as users state them, in YAML files and `--set`: nested dicts, before `Config` checks them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from sidflow.lib.errors import InputError

_LISTS = {
    "quantizer.sizes",
    "encoder.text_columns",
    "daily.models",
    "reset",
    "ciess.sparsity",
    "automlp.lengths",
    "study.top_shares",
}


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def without(values: dict[str, Any], key: str) -> dict[str, Any]:
    """The settings, less a dotted key or a whole section."""
    if key in values:
        return {name: value for name, value in values.items() if name != key}
    first, _, rest = key.partition(".")
    if isinstance(values.get(first), dict):
        return values | {first: without(values[first], rest)}
    return values


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(Path(path).read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings as `key: value` lines.")
    return merged(*(_nested(str(key), value) for key, value in values.items() if value is not None))


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, *rest = key.split(".", 1)
    return {first: _nested(rest[0], value) if rest else value}


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return key.strip(), value.strip()


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """`--set` values. Lists, maps and null are YAML; the rest stays text for the config to convert."""
    layers = []
    for key, text in (split_assignment(text, "--set") for text in texts):
        text = f"[{text}]" if key in _LISTS and not text.startswith(("[", "null")) else text
        try:
            layers.append(_nested(key, yaml.safe_load(text) if text.startswith(("[", "{")) or text == "null" else text))
        except yaml.YAMLError:
            raise InputError(f"--set {key}: {text!r} is not a YAML list or map.") from None
    return merged(*layers)
