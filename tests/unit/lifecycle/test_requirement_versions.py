"""Which versions of `code.requirements` an attempt's pods are given."""

import pytest

from harness.world import World
from trainingrun.api.names import REQUIREMENTS_CONTAINER

CODE = {"requirements": ["tool"]}
FIRST = "tool==1.0\nbase==1!2.0+cpu\nend\n"
PINNED = "base==1!2.0+cpu tool==1.0"


def given(world):
    installers = (pod["spec"]["initContainers"] for pod in world.pods.values())
    return [
        each["command"][-1] for all in installers for each in all if each["name"] == REQUIREMENTS_CONTAINER
    ]


def installed(world, report, rank=0, code=0):
    pod = list(world.pods.values())[rank]
    state = {"terminated": {"exitCode": code, "message": report}}
    pod["status"]["initContainerStatuses"] = [{"name": REQUIREMENTS_CONTAINER, "state": state}]
    world.changed(pod)
    world.settle()


def test_a_retry_is_given_the_first_attempts_versions_and_a_new_revision_is_not():
    world = World(code=CODE, nodes=2, retry={"maxFailures": 1}).train()
    spec_hash = world.status["specHash"]
    installed(world, FIRST), installed(world, FIRST, rank=1)
    world.finish(1)
    world.wait(60)
    world.restart()
    assert given(world.train()) == [PINNED, PINNED]
    assert (world.status["attempt"], world.status["specHash"]) == (2, spec_hash)
    world.finish()
    world.edit(rerun="2")
    assert given(world.train()) == ["", ""]


def test_pods_that_got_different_versions_start_again_at_no_cost():
    world = World(code=CODE, nodes=2).train()
    installed(world, FIRST, rank=1), installed(world, "tool==2.0\nend\n")
    assert given(world.train()) == [PINNED, PINNED]
    assert "installed tool 2.0, and an earlier pod 1.0" in world.status["history"][0]["message"]
    assert not world.status.get("failures") and not world.status.get("disruptions")


def test_taking_an_edit_back_returns_to_its_versions():
    world = World(code=CODE, storage={"uri": "s3://bucket"}, updatePolicy="Restart").train()
    installed(world, FIRST)
    world.edit(rerun="2")
    assert given(world.train()) == [""]
    world.edit(rerun=None)
    assert given(world.train()) == [PINNED]


def test_a_role_with_another_image_chooses_for_itself():
    other = {"spec": {"containers": [{"name": "trainer", "image": "y"}]}}
    roles = [{"name": "Worker", "podTemplate": other}]
    world = World(code=CODE, nodes=2, roles=roles, retry={"maxFailures": 1}).train()
    installed(world, FIRST)
    world.finish(1)
    world.wait(60)
    assert given(world.train()) == [PINNED, ""]


def test_a_report_that_was_cut_short_keeps_its_whole_lines_and_warns():
    world = World(code=CODE).train()
    installed(world, "tool==1.0\nbase==1.")
    assert world.status["requirements"] == ["tool==1.0"]
    assert [each["field"] for each in world.status["warnings"]] == ["status.requirements"]


@pytest.mark.parametrize(("report", "code"), [("a==$(X)\n-e b==1\nend\n", 0), ("end\n", 0), (FIRST, 1)])
def test_anything_else_is_no_version(report, code):
    world = World(code=CODE).train()
    installed(world, report, code=code)
    assert "requirements" not in world.status
