"""The JSON Schema for editors, and the field reference. test_chart.py checks that both are current."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from harness import ROOT
from trainingrun.api import names
from trainingrun.api.schedule import ScheduleSpec, ScheduleStatus
from trainingrun.api.spec import Spec, field_names
from trainingrun.api.status import Status

SCHEMA = json.loads((ROOT / "crds/trainingrun.schema.json").read_text())
EXAMPLES = [
    pytest.param(body, id=f"{file.name}:{body['metadata']['name']}")
    for file in sorted(ROOT.glob("examples/**/*.yaml"))
    for body in yaml.safe_load_all(file.read_text())
    if body and body.get("kind") == names.KIND
]


def faults(body: dict) -> list[str]:
    return [f"{error.json_path}: {error.message}" for error in Draft7Validator(SCHEMA).iter_errors(body)]


def test_the_schema_is_a_json_schema():
    Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("body", EXAMPLES)
def test_the_schema_accepts_the_examples(body):
    assert faults(body) == []


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ("{image: a, node: 2}", r"\$.spec: .*'node' was unexpected"),
        ("{image: a, retry: {maxFailure: 2}}", r"\$.spec.retry: .*'maxFailure' was unexpected"),
        ("{steps: [{name: a, image: a, afer: [b]}]}", r"\$.spec.steps\[0\]: .*'afer' was unexpected"),
        ("{image: a, nodes: two}", r"\$.spec.nodes: 'two' is not of type 'integer'"),
        ("{image: a, timeout: soon}", r"\$.spec.timeout: 'soon' does not match"),
        ("{image: a, parameters: {lr: {a: 1}}}", r"\$.spec.parameters.lr: .* is not of type"),
        ("{nodes: 2}", r"\$.spec: 'image' is a required property"),
    ],
)
def test_the_schema_marks_a_mistake_where_it_is(spec, fault):
    head = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "a"}}
    [found] = faults(head | {"spec": yaml.safe_load(spec)})
    assert re.match(fault, found)


def test_the_schema_accepts_a_list_as_a_parameter():
    head = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "a"}}
    assert faults(head | {"spec": {"image": "a", "parameters": {"layers": [64, "a", True]}}}) == []


def test_the_reference_has_each_field_once():
    parts = re.split(r"(?m)^#+ (?:Status|A schedule's .*)$", (ROOT / "docs/reference/fields.md").read_text())
    for text, model in zip(parts, (Spec, Status, ScheduleSpec, ScheduleStatus), strict=True):
        assert sorted(re.findall(r"^\| `(\w+)` ", text, re.MULTILINE)) == sorted(field_names(model))
    own = ["name", "after", "when", "reuse", "codeFiles", "parametersFrom"]
    assert re.findall(r"`steps\[\]\.(\w+)`", parts[0]) == own
