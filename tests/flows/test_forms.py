import json

import pytest

from sidflow.config import Config
from sidflow.flows import entrypoints
from sidflow.flows.cli.arguments import FLOWS
from sidflow.flows.forms import stated


def form(flow):
    return getattr(entrypoints, flow).parameters.model_dump()["properties"]["config"]["properties"]


def test_a_form_has_only_what_its_flow_uses_with_the_inputs_first():
    assert not {"retriever", "dhe", "daily", "study"} & set(form("sids"))
    assert {"dhe", "ciess", "study"} & set(form("dhe")) == {"dhe"}
    assert set().union(*map(form, FLOWS)) == set(Config.model_fields)
    assert min(form("daily").values(), key=lambda field: field["position"])["title"] == "Input files"


@pytest.mark.parametrize("flow", FLOWS)
def test_no_form_or_stored_parameter_has_a_value_that_nobody_gave(flow):
    assert '"default":' not in json.dumps(form(flow))
    stored = getattr(entrypoints, flow).serialize_parameters({"home": "", "config": Config(refit="auto")})
    assert stored == {"home": "", "config": {"refit": "auto"}}


def test_a_cleared_field_is_not_given_but_nought_and_an_empty_list_are():
    sent = {
        "inputs": {"vectors": ""},
        "drift": {"max_changed": None, "promote": False},
        "seed": 0,
        "daily": {"models": []},
    }
    assert stated(sent) == {"drift": {"promote": False}, "seed": 0, "daily": {"models": []}}
