"""`forget`, which erases users."""

from argparse import Namespace

from sidflow.config import absolute
from sidflow.erasure import turns
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.options import stated_settings
from sidflow.lib.errors import InputError, some
from sidflow.readers.user_lists import read_user_list
from sidflow.storage import store
from sidflow.storage.folders import present_folders
from sidflow.storage.workspace import MANIFEST, Workspace, default_home


def _users(options: Namespace) -> list[str]:
    users = list(dict.fromkeys([*options.users, *(read_user_list(absolute(options.file)) if options.file else ())]))
    if not users:
        raise InputError(f"{options.file} lists no user." if options.file else "Name the users, or a --file of them.")
    if "" in users:
        raise InputError("A user's id cannot be empty.")
    return users


def _lines(users: list[str], report: turns.Report) -> list[str]:
    lines = [
        f"Users forgotten: {len(users):,}. Their rows are kept out of every file that is read from now on.",
        "Removed: {events:,} events and {profiles:,} profiles, and their rows in {stored_models:,} stored models and "
        "{model_versions:,} registered versions.".format(**report.removed.model_dump()),
        f"Emptied the text of {report.removed.rejected_values:,} rejected rows, and deleted "
        f"{report.removed.caches:,} cached results.",
    ]
    if report.not_found:
        lines.append(f"Not found, so check their spelling ({len(report.not_found):,}): {some(report.not_found)}.")
    if report.forgotten_before:
        lines.append(f"Forgotten before: {len(report.forgotten_before):,}.")
    return [
        *lines,
        "Shared weights keep what they learned. To train them from nothing, run `sidflow run daily --afresh`, with "
        "`--set refit=always` for the encoder too.",
        "Your input files and exports are as they were. Restart any model server.",
    ]


def forget(options: Namespace) -> Answer:
    users = _users(options)
    # Not `open_workspace`, which would finish an earlier erasure first and leave it out of the report.
    workspace = Workspace(options.home or default_home(), stated_settings(options))
    if not store.exists(workspace.at(MANIFEST)) and not present_folders(workspace):
        raise InputError(f"There is no workspace in {workspace.root}, so nobody was forgotten. Pass --home.")
    report = turns.forget(workspace, users)
    data = {
        "users": len(users),
        "removed": report.removed.model_dump(),
        "not_found": report.not_found,
        "forgotten_before": len(report.forgotten_before),
    }
    return Answer(data, _lines(users, report))
