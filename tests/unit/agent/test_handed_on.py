"""From a step's parameters.json, through the termination message, to what the operator accepts."""

import json

import pytest

from trainingrun.agent.handed_on import read_parameters
from trainingrun.agent.report import Report
from trainingrun.api.handed_on import checked


def reported(tmp_path, content, containers=3):
    (file := tmp_path / "parameters.json").write_bytes(content)
    files = [f"shard-{number}" for number in range(999)]
    Report(tmp_path / "message", containers).delivery(files, True, None, read_parameters(file))
    report = json.loads((tmp_path / "message").read_bytes())
    return checked(report["parameters"]) if "parameters" in report else report["parametersError"]


def test_the_parameters_come_before_the_list_of_files(tmp_path):
    parameters = {"lr": 1e-05, "layers": [64, 32], "tag": "é" * 400, "on": True}
    assert reported(tmp_path, json.dumps(parameters, indent=8).encode()) == parameters
    assert "this many containers" in reported(tmp_path, json.dumps(parameters).encode(), containers=12)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"lr: 0.1", "cannot be read as JSON"),
        (b"\xff\xfe\xfd", "cannot be read as JSON"),
        (b"[" * 60_000, "cannot be read as JSON"),
        (b'{"a": "%s"}' % (b"x" * 1024), "the limit is 1024 bytes"),
        (b" " * 70_000, "too large"),
        (b"[1]", "must be a map"),
        (b'{"lr": NaN}', "parameters.lr: must be a finite number"),
        (b'{"model": {"depth": 1}}', "parameters.model: must be a string, number or boolean"),
        (b'{"--lr": 1}', "without leading dashes"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_file_that_cannot_be_used_is_reported_with_the_cause(tmp_path, content, cause):
    assert cause in reported(tmp_path, content)
