"""The error for anything that the user can put right."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the cure; the command line exits with 2."""


def is_from_a_service(error: BaseException) -> bool:
    """Whether S3, a database or MLflow reported it. Its message then says more than our stack would."""
    return type(error).__module__.partition(".")[0] in ("boto3", "botocore", "mlflow", "psycopg2", "sqlalchemy")


def first_lines(error: BaseException) -> str:
    """Its message, on one line. A service's may go on for pages."""
    return " ".join(str(error).splitlines()[:3])[:2000] or type(error).__name__


def some(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(str(value)[:80]) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
