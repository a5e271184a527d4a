"""Self-contained HTML pages. Every value is escaped, so users' text stays text."""

from pathlib import Path
from typing import Any


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["show"] = lambda value, form=",": "\N{EN DASH}" if value is None else format(value, form)
    return environment.get_template(template).render(**values)


def with_release(page: str, number: int) -> str:
    """A page that has been given one keeps it."""
    return page.replace("<!-- release -->", f'<p class="note">Made for release {number}.</p>', 1)
