"""The command line's arguments. It imports nothing heavy, so that --help is instant."""

import argparse
import re
from typing import Any, NoReturn

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS

FLOWS = ("sids", "daily", "weekly", *SPECS, "study")
SERVE_PORT = 4300
Commands = Any  # what `add_subparsers` returns


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r" *0*[1-9]\d*( *[,x] *0*[1-9]\d*)* *", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes, such as 256,256,256")
    return [int(size) for size in re.split("[,x]", text)]


def _command(commands: Commands, name: str, handler: str, text: str, home: bool = True) -> argparse.ArgumentParser:
    """`handler` is a function of this package, as `module.name`."""
    sub: argparse.ArgumentParser = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
    sub.set_defaults(handler=handler)
    shared = sub.add_argument_group("common options")
    shared.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    if home:
        shared.add_argument("--home", metavar="DIR", help="the workspace (default: SIDFLOW_HOME, or .sidflow)")
    shared.add_argument("--config", metavar="FILE", help="settings, in YAML")
    shared.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="one setting")
    if name in ("run", "tokenize", "diagnose", "evaluate"):
        sub.add_argument("--column", metavar="OURS=YOURS", action="append", default=[], help="such as item_id=sku")
    return sub


def _add_k(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("-k", "--k", type=int, default=10, help="the number of items (default: 10)")


def _add_ranking_options(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--where", metavar="CONDITION", help="on the catalog's columns: 'in_stock AND price < 20'")
    sub.add_argument("--model", choices=[*SPECS, "encoder"], help="default: the retriever, or else another")
    _add_k(sub)


def _add_runs(commands: Commands) -> None:
    _command(commands, "demo", "demo.demo", "generate a sample shop and run the daily flow on it")
    run = _command(commands, "run", "runs.run", "run a flow; with no input, on the workspace's last")
    run.add_argument(
        "flow",
        choices=FLOWS,
        help="sids: the IDs; a model's name: the IDs, then that model; daily: the IDs, then all the models; "
        "weekly: daily with new searches; study: a comparison of kinds of ID",
    )
    for name, text in {"events": "the search log", "items": "the catalog", "users": "user profiles"}.items():
        run.add_argument(
            f"--{name}", metavar="PATH", nargs="+", action="extend", help=f"{text}: a file, folder or glob"
        )
    run.add_argument("--vectors", metavar="PATH", help="your own item vectors, in place of an encoder")
    run.add_argument("--ids", metavar="FILE", dest="vector_ids", help="the ids of .npy vectors")
    run.add_argument("--as-of", metavar="DATE", help="ignore events from this moment on")
    run.add_argument("--reset", metavar="KEY", action="append", help="put a remembered setting back to its default")
    run.add_argument("--afresh", action="store_true", default=None, help="train from nothing, with no warm start")
    up = _command(
        commands, "up", "runs.up", "start Prefect, its worker, the schedules, MLflow and `serve` on this machine"
    )
    up.add_argument("--prefect-port", type=int, default=4200, metavar="N")
    up.add_argument("--mlflow-port", type=int, default=5000, metavar="N")
    up.add_argument("--serve-port", type=int, metavar="N", help=f"default: {SERVE_PORT}, or any if that is taken")
    up.add_argument("--no-serve", action="store_true", help="leave out `serve`, which holds the models in memory")


def _add_workspace(commands: Commands) -> None:
    _command(commands, "status", "workspace.status", "show what is published, and how healthy it is")
    _command(commands, "releases", "workspace.list_releases", "list every release and its state")
    _command(commands, "promote", "workspace.promote", "publish a held release").add_argument("release", type=int)
    _command(commands, "rollback", "workspace.rollback", "go back to the release before the last run")
    withdraw = _command(commands, "withdraw", "withdraw.withdraw", "take the events of ingested log files out")
    withdraw.add_argument("files", metavar="FILE", nargs="+", help="a file, folder or glob; it need not exist any more")
    for name, text in {"pin": "keep a generation from being pruned", "unpin": "let a generation be pruned"}.items():
        _command(commands, name, f"workspace.{name}", text).add_argument("generation", type=int)
    forget = _command(commands, "forget", "forget.forget", "erase users from every table and model, and keep them out")
    forget.add_argument("users", metavar="USER", nargs="*")
    forget.add_argument("--file", metavar="PATH", help="one id a line, or a table with user_id")


def _add_exports(commands: Commands) -> None:
    exports = commands.add_parser("export", help="write the IDs, rankings or fine-tuning data to files").add_subparsers(
        metavar="WHAT", required=True
    )
    sids = _command(exports, "sids", "workspace.export_sids", "write the published IDs")
    sids.add_argument("--out", metavar="FILE", required=True, help="ending in .parquet, .csv or .index.json")
    sids.add_argument("--release", metavar="R", type=int, help="the IDs of this release")
    sids.add_argument("--since", metavar="R", type=int, help="only the changes since this release")
    sids.add_argument("--titles", action="store_true", help="add each item's title")
    sft = _command(exports, "sft", "workspace.export_sft", "write fine-tuning data for a language model")
    sft.add_argument("--out", metavar="DIR", required=True, help="for the conversations, the tokens and the IDs")
    sft.add_argument("--release", metavar="R", type=int, help="with the IDs of this release")
    for name, text in {"recommendations": "every user's best items", "similar": "the items most like each one"}.items():
        rankings = _command(exports, name, "workspace.export_rankings", f"write {text}")
        rankings.add_argument("--out", metavar="FILE", required=True, help="ending in .parquet")
        rankings.add_argument("--release", metavar="R", type=int, help="by the models of this release")
        rankings.set_defaults(kind=name)
        _add_ranking_options(rankings)


def _add_asking(commands: Commands) -> None:
    search = _command(commands, "search", "asking.search", "find items for a query")
    search.add_argument("query")
    similar = _command(commands, "similar", "asking.similar", "find items like this one")
    similar.add_argument("item")
    similar.set_defaults(user=None, history=None, recent=None)
    search.add_argument("--user", help="for this user")
    recommend = _command(commands, "recommend", "asking.recommend", "recommend items to a user")
    recommend.add_argument("user", nargs="?", help="default: a guest")
    for asking in search, recommend:
        items: dict[str, Any] = {"metavar": "ITEM", "nargs": "+", "action": "extend"}
        asking.add_argument(
            "--history", help="this session's items, oldest first, in place of the stored ones", **items
        )
        asking.add_argument("--recent", help="items to add to the end of the user's stored history", **items)
    for asking in search, recommend, similar:
        asking.add_argument("--offset", type=int, default=0, metavar="N", help="the number of items to skip")
        _add_ranking_options(asking)

    serve = _command(
        commands, "serve", "serve.serve", "answer over HTTP from the published release, with a page to try it"
    )
    serve.add_argument("--host", default="127.0.0.1", help="any but the loopback address needs SIDFLOW_SERVE_TOKEN")
    serve.add_argument("--port", type=int, default=SERVE_PORT, metavar="N", help=f"default: {SERVE_PORT}")
    evaluate = _command(
        commands, "evaluate", "evaluation.evaluate", "score the models and the plain baselines on later events"
    )
    evaluate.add_argument(
        "--events", metavar="PATH", nargs="+", action="extend", required=True, help="a log, which is not ingested"
    )
    evaluate.add_argument("--release", metavar="R", type=int, action="append", help="default: the published one")
    evaluate.add_argument("--against", metavar="FILE", action="append", default=[], help="your own rankings")
    evaluate.add_argument("--new-items", action="store_true", help="ask only for items that are new to each user")
    _add_k(evaluate)


def _add_standalone(commands: Commands) -> None:
    tokenize = _command(
        commands, "tokenize", "standalone.tokenize", "give IDs to vectors that you already have", home=False
    )
    tokenize.add_argument("vectors", help=".npy, or Parquet with item_id and embedding")
    tokenize.add_argument("--out", metavar="FILE", required=True, help="ending in .parquet, .csv or .index.json")
    tokenize.add_argument("--ids", metavar="FILE", help="one id a line, or a table with item_id (default: row numbers)")
    tokenize.add_argument("--sizes", type=_sizes, help="codes at each level, such as 256,256,256")
    tokenize.add_argument("--state", metavar="DIR", help="keep codebooks and IDs, so that a later call moves none")
    tokenize.add_argument(
        "--events",
        metavar="PATH",
        nargs="+",
        action="extend",
        default=[],
        help="a log, for ids.behaviour, ids.popularity and ids.recency",
    )
    diagnose = _command(
        commands, "diagnose", "standalone.diagnose", "check any table of IDs for an hourglass", home=False
    )
    diagnose.add_argument("sids", help="Parquet, CSV, JSON Lines, .index.json or .npy")
    diagnose.add_argument("--html", metavar="FILE", help="write the report")
    diagnose.add_argument("--sizes", type=_sizes, help="codes at each level (default: read from the table)")
    for name, text in {"items": "a catalog", "events": "a log"}.items():
        paths: dict[str, Any] = {"metavar": "PATH", "nargs": "+", "action": "extend", "default": []}
        diagnose.add_argument(
            f"--{name}", help=f"{text}, to tell whether items under one prefix belong together", **paths
        )


def parser() -> argparse.ArgumentParser:
    main = _Parser(
        prog="sidflow",
        description="Semantic IDs from search logs.",
        epilog="Exit status: 0 done, 1 failed, 2 bad input, 3 held by a gate.",
    )
    commands = main.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in _add_runs, _add_workspace, _add_exports, _add_asking, _add_standalone:
        add(commands)
    return main
