"""The administrator's guide works as written, for a member who has only the rights that it gives."""

import json

import pytest
import yaml

from harness import ROOT, eventually
from harness.guides import shown_in

GUIDE = (ROOT / "docs/how-to/teams.md").read_text()


@pytest.fixture
def member(ns, tmp_path):
    """Sets the team up in `ns`. Runs kubectl or trainingrun as its service account."""
    roles = ns.cluster.helm(
        "template", "team-guide", "deploy/chart", "-s", "templates/user-roles.yaml"
    ).stdout
    ns.cluster.kubectl("apply", "-f", "-", stdin=roles)
    (folder := tmp_path / "team").mkdir()
    for file in (ROOT / "examples/team").iterdir():
        (folder / file.name).write_text(file.read_text().replace("vision", ns.name))
    ns.cluster.kubectl("apply", "-f", folder)
    config = yaml.safe_load(ns.kubectl("config", "view", "--flatten", "--minify").stdout)
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "ci").stdout.strip()}
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))

    def run(line, **options):
        program, *words = line.replace("vision", ns.name).split()
        return getattr(ns.cluster, program)(*words, "--kubeconfig", kubeconfig, cwd=tmp_path, **options)

    def allowed():
        return run("kubectl auth can-i -n vision create trainingruns", check=False).returncode == 0

    eventually(allowed, "the chart's roles to reach `edit`")
    yield run
    ns.cluster.kubectl("delete", "clusterqueue", ns.name, "--wait=false")
    ns.cluster.kubectl("delete", "-f", "-", stdin=roles)


@pytest.mark.sandbox
def test_a_member_trains_through_the_teams_queue(ns, member, tmp_path):
    def as_in_guide(line):
        assert f"       {line}\n" in GUIDE
        return member(line).stdout

    def stop_queue(policy):
        ns.cluster.kubectl(
            "patch",
            "clusterqueue",
            ns.name,
            "--type=merge",
            "-p",
            json.dumps({"spec": {"stopPolicy": policy}}),
        )

    def wait_for_queue(active):
        def reached():
            conditions = ns.get("localqueues", "training").get("status", {}).get("conditions", [])
            return any((each["type"], each["status"]) == ("Active", str(active)) for each in conditions)

        eventually(reached, f"the LocalQueue to have Active={active}")

    wait_for_queue(active=True)
    assert "the LocalQueue training is active" in as_in_guide("trainingrun doctor -n vision --in-pod")

    stop_queue("Hold")
    wait_for_queue(active=False)
    (tmp_path / "hello.yaml").write_text(yaml.safe_dump(shown_in("teams", "kind")))
    as_in_guide("trainingrun submit -n vision hello.yaml")
    run = ns.run("hello")
    eventually(lambda: "job-hello-" in as_in_guide("kubectl get -n vision workloads"), "the Workload")
    run.wait("Pending", "Queued")
    assert run.pods() == []

    stop_queue("None")
    run.wait("Succeeded")
    as_in_guide("trainingrun model pull -n vision hello ./hello")
    assert (tmp_path / "hello/hello.txt").read_text() == "hello\n"

    def may(what):
        as_person = ["--as", "ana", "--as-group", ns.name]
        return ns.kubectl("auth", "can-i", *as_person, *what.split(), check=False).returncode == 0

    assert may("create trainingschedules")
    assert may("list workloads")
    denied = ["patch resourcequotas", "patch localqueues", "patch workloads", "patch clusterqueues"]
    denied += ["patch trainingruns --subresource=status", "list trainingruns -n default"]
    assert list(filter(may, denied)) == []
