import re
import runpy
import shlex

import pytest
import yaml

from sidflow.config import Config
from sidflow.flows.cli.arguments import FLOWS, parser
from sidflow.lib.settings import validated
from sidflow.overrides import assignments
from sidflow.tasks.expectations import read_suite
from support import PAGES, ROOT, python_examples, shell_examples


def test_the_configuration_page_is_current():
    assert (ROOT / "docs/configuration.md").read_text() == runpy.run_path(str(ROOT / "docs/generate.py"))["page"]()


def test_every_command_in_the_docs_parses_with_its_settings():
    commands = [line for lines in shell_examples() for line in lines]
    assert len(commands) > 15
    for line in commands:
        options = parser().parse_args(shlex.split(line, comments=True)[1:])
        validated(Config, assignments(getattr(options, "set", [])))


def test_every_flow_has_a_deployment():
    deployments = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    assert sorted(each["entrypoint"] for each in deployments) == sorted(
        f"sidflow.flows.entrypoints.{name}" for name in FLOWS
    )


def test_the_embedding_example_runs():
    names = {}
    exec(*python_examples("docs/recommenders.md"), names)
    assert names["vectors"].shape == (1, 2, 32)


def test_the_quantiser_examples_run():
    for example in python_examples("docs/quantizers.md"):
        names = {}
        exec(example, names)
        assert names["rq"].encode(names["x"]).shape == (len(names["x"]), 3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_suite_example_gives_a_suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*python_examples("docs/your-data.md"), {})
    assert [each.column for each in read_suite(str(tmp_path / "prices.json"))] == ["price"]
