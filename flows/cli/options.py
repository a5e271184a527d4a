"""Settings from the options that commands share."""

from argparse import Namespace
from typing import Any

from sidflow.erasure.turns import finish_erasure
from sidflow.overrides import assignments, merged, read_yaml, split_assignment
from sidflow.storage.workspace import Workspace, default_home


def stated_settings(options: Namespace) -> dict[str, Any]:
    return merged(read_yaml(options.config) if options.config else {}, assignments(options.set))


def stated_columns(options: Namespace) -> dict[str, str]:
    return dict(split_assignment(text, "--column") for text in options.column)


def open_workspace(options: Namespace, *more: dict[str, Any]) -> Workspace:
    workspace = Workspace(options.home or default_home(), stated_settings(options), *more)
    finish_erasure(workspace)
    return workspace
