"""The command line: arguments, output and exit status. It imports nothing heavy, so that --help is instant."""

import argparse
import atexit
import gc
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, NoReturn

from sidflow.environment import prepare_environment
from sidflow.flows.cli.answer import Answer
from sidflow.lib.errors import InputError, first_lines, is_from_a_service
from sidflow.lib.models import SPECS

FLOWS = ("sids", "daily", "weekly", *SPECS, "study")
SERVE_PORT = 4300
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Users' text cannot move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda sign: sign[0].encode("unicode_escape").decode(), text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r" *0*[1-9]\d*( *[,x] *0*[1-9]\d*)* *", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes, such as 256,256,256")
    return [int(size) for size in re.split("[,x]", text)]


def parser() -> argparse.ArgumentParser:
    main = _Parser(
        prog="sidflow",
        description="Semantic IDs from search logs.",
        epilog="Exit status: 0 done, 1 failed, 2 bad input, 3 held by a gate.",
    )
    commands = main.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, handler: str, text: str, group: Any = commands, home: bool = True
    ) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = group.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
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

    command("demo", "demo.demo", "generate a sample shop and run the daily flow on it")
    run = command("run", "runs.run", "run a flow; with no input, on the workspace's last")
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
    up = command("up", "runs.up", "start Prefect, its worker, the schedules, MLflow and `serve` on this machine")
    up.add_argument("--prefect-port", type=int, default=4200, metavar="N")
    up.add_argument("--mlflow-port", type=int, default=5000, metavar="N")
    up.add_argument("--serve-port", type=int, metavar="N", help=f"default: {SERVE_PORT}, or any if that is taken")
    up.add_argument("--no-serve", action="store_true", help="leave out `serve`, which holds the models in memory")

    command("status", "workspace.status", "show what is published, and how healthy it is")
    command("releases", "workspace.list_releases", "list every release and its state")
    command("promote", "workspace.promote", "publish a held release").add_argument("release", type=int)
    command("rollback", "workspace.rollback", "go back to the release before the last run")
    withdraw = command("withdraw", "withdraw.withdraw", "take the events of ingested log files out")
    withdraw.add_argument("files", metavar="FILE", nargs="+", help="a file, folder or glob; it need not exist any more")
    for name, text in {"pin": "keep a generation from being pruned", "unpin": "let a generation be pruned"}.items():
        command(name, f"workspace.{name}", text).add_argument("generation", type=int)
    forget = command("forget", "forget.forget", "erase users from every table and model, and keep them out")
    forget.add_argument("users", metavar="USER", nargs="*")
    forget.add_argument("--file", metavar="PATH", help="one id a line, or a table with user_id")
    exports = commands.add_parser("export", help="write the IDs, rankings or fine-tuning data to files").add_subparsers(
        metavar="WHAT", required=True
    )
    sids = command("sids", "workspace.export_sids", "write the published IDs", exports)
    sids.add_argument("--out", metavar="FILE", required=True, help="ending in .parquet, .csv or .index.json")
    sids.add_argument("--release", metavar="R", type=int, help="the IDs of this release")
    sids.add_argument("--since", metavar="R", type=int, help="only the changes since this release")
    sids.add_argument("--titles", action="store_true", help="add each item's title")
    sft = command("sft", "workspace.export_sft", "write fine-tuning data for a language model", exports)
    sft.add_argument("--out", metavar="DIR", required=True, help="for the conversations, the tokens and the IDs")
    sft.add_argument("--release", metavar="R", type=int, help="with the IDs of this release")
    rankings = []
    for name, text in {"recommendations": "every user's best items", "similar": "the items most like each one"}.items():
        rankings.append(command(name, "workspace.export_rankings", f"write {text}", exports))
        rankings[-1].add_argument("--out", metavar="FILE", required=True, help="ending in .parquet")
        rankings[-1].add_argument("--release", metavar="R", type=int, help="by the models of this release")
        rankings[-1].set_defaults(kind=name)
    search = command("search", "asking.search", "find items for a query")
    search.add_argument("query")
    similar = command("similar", "asking.similar", "find items like this one")
    similar.add_argument("item")
    similar.set_defaults(user=None, history=None, recent=None)
    search.add_argument("--user", help="for this user")
    recommend = command("recommend", "asking.recommend", "recommend items to a user")
    recommend.add_argument("user", nargs="?", help="default: a guest")
    for asking in search, recommend:
        items: dict[str, Any] = {"metavar": "ITEM", "nargs": "+", "action": "extend"}
        asking.add_argument(
            "--history", help="this session's items, oldest first, in place of the stored ones", **items
        )
        asking.add_argument("--recent", help="items to add to the end of the user's stored history", **items)
    for asking in search, recommend, similar:
        asking.add_argument("--offset", type=int, default=0, metavar="N", help="the number of items to skip")
    for asking in search, recommend, similar, *rankings:
        asking.add_argument("--where", metavar="CONDITION", help="on the catalog's columns: 'in_stock AND price < 20'")
        asking.add_argument("--model", choices=[*SPECS, "encoder"], help="default: the retriever, or else another")
    serve = command("serve", "serve.serve", "answer over HTTP from the published release, with a page to try it")
    serve.add_argument("--host", default="127.0.0.1", help="any but the loopback address needs SIDFLOW_SERVE_TOKEN")
    serve.add_argument("--port", type=int, default=SERVE_PORT, metavar="N", help=f"default: {SERVE_PORT}")
    evaluate = command("evaluate", "evaluation.evaluate", "score the models and the plain baselines on later events")
    evaluate.add_argument(
        "--events", metavar="PATH", nargs="+", action="extend", required=True, help="a log, which is not ingested"
    )
    evaluate.add_argument("--release", metavar="R", type=int, action="append", help="default: the published one")
    evaluate.add_argument("--against", metavar="FILE", action="append", default=[], help="your own rankings")
    evaluate.add_argument("--new-items", action="store_true", help="ask only for items that are new to each user")
    for asking in search, recommend, similar, evaluate, *rankings:
        asking.add_argument("-k", "--k", type=int, default=10, help="the number of items (default: 10)")

    tokenize = command("tokenize", "standalone.tokenize", "give IDs to vectors that you already have", home=False)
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
    diagnose = command("diagnose", "standalone.diagnose", "check any table of IDs for an hourglass", home=False)
    diagnose.add_argument("sids", help="Parquet, CSV, JSON Lines, .index.json or .npy")
    diagnose.add_argument("--html", metavar="FILE", help="write the report")
    diagnose.add_argument("--sizes", type=_sizes, help="codes at each level (default: read from the table)")
    for name, text in {"items": "a catalog", "events": "a log"}.items():
        paths: dict[str, Any] = {"metavar": "PATH", "nargs": "+", "action": "extend", "default": []}
        diagnose.add_argument(
            f"--{name}", help=f"{text}, to tell whether items under one prefix belong together", **paths
        )
    return main


class _Console(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        return "\n".join(map(printable, lines))


def _answers(arguments: Sequence[str]) -> Iterator[Answer]:
    """A command's answer, then the error that ended it, if any. `up` and `serve` answer, and go on running."""
    try:
        options = parser().parse_args(arguments)
        prepare_environment()
        handler = logging.StreamHandler()
        logger = logging.getLogger("sidflow")
        handler.setFormatter(_Console())
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)
        module, name = options.handler.split(".")
        result = getattr(import_module(f"sidflow.flows.cli.{module}"), name)(options)
        yield from [result] if isinstance(result, Answer) else result
    except Exception as error:
        if not isinstance(error, InputError | OSError) and not is_from_a_service(error):
            raise
        users = (InputError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)
        message = first_lines(error) if is_from_a_service(error) else str(error)
        print(f"sidflow: {printable(message)}", file=sys.stderr)
        yield Answer({"error": message}, [], 2 if isinstance(error, users) else 1)
    except KeyboardInterrupt:
        yield Answer({"error": "Interrupted."}, [], 130)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch's optimisers import. It would print all that was not collected.
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours. Collecting among the libraries' objects would take seconds.
        arguments = sys.argv[1:]
        gc.set_threshold(50_000)
        atexit.register(_skip_the_last_collection)
    if {"-h", "--help"} & set(arguments):
        parser().parse_args(arguments)
    # Libraries and the JVM write to standard output, which must hold the answer alone.
    with open(os.dup(1), "w", errors="backslashreplace") as output:
        os.dup2(2, 1)
        try:
            for answer in _answers(arguments):
                lines = (
                    [json.dumps(answer.data, default=str)] if "--json" in arguments else map(printable, answer.lines)
                )
                output.writelines(f"{line}\n" for line in lines)
                output.flush()
        finally:
            sys.stdout.flush()
            os.dup2(output.fileno(), 1)
    return answer.status
