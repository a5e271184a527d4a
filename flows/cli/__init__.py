"""The command line: output and exit status. It imports nothing heavy, so that --help is instant."""

import atexit
import gc
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module

from sidflow.environment import prepare_environment
from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.arguments import parser
from sidflow.lib.errors import InputError, first_lines, is_from_a_service

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Users' text cannot move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda sign: sign[0].encode("unicode_escape").decode(), text)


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
