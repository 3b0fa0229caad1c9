"""The habits of Kubeflow Trainer that could train twice or leave something behind."""

import pytest

from harness import eventually
from harness.queues import Queue

BIGGER_LEADER = [{"name": "Leader", "resources": {"requests": {"memory": "10Mi"}}}]
KINDS = ("trainingruns", "trainjobs", "trainingruntimes", "jobsets", "jobs", "pods")


def pod_count(run):
    return len({pod["metadata"]["uid"] for pod in run.pod_versions()})


def test_roles_that_differ_get_their_ranks_and_the_one_that_fails_is_blamed(ns):
    script = 'echo "rank $RANK of $WORLD_SIZE"; wait_for fail; [ "$RANK" = 2 ] && exit 3; forever'
    run = ns.shell(script, engine="Trainer", nodes=3, roles=BIGGER_LEADER)
    assert [ns.log(pod) for pod in run.wait_for_pods(3, "rank")] == [f"rank {n} of 3\n" for n in range(3)]
    run.wait("Running")
    ns.signal("fail")
    status = run.wait("Failed", "TrainerFailed", disruptions=0)
    assert "-worker-1-0-" in status["failure"]["pod"]
    run.wait_for_release()


@pytest.mark.parametrize("queued", [False, True])
def test_a_failed_run_does_not_train_again_when_its_jobset_is_deleted(ns, queued):
    run = ns.shell("exit 1", engine="Trainer", **(Queue(ns).spec() if queued else {}))
    run.wait("Failed", "TrainerFailed")
    eventually(lambda: run.jobs()[0]["spec"].get("suspend"), "the TrainJob to be suspended")
    assert len(run.pods()) == 1
    ns.delete("jobsets")
    eventually(lambda: not any(map(ns.list, (*KINDS[1:], "workloads"))), "the TrainJob to go")
    assert (run.status["reason"], pod_count(run)) == ("TrainerFailed", 1)


@pytest.mark.parametrize("kind", ["jobsets", "jobs"])
def test_pods_that_trainer_makes_again_give_way_to_a_new_attempt(ns, kind):
    run = ns.shell('[ "$TRAININGRUN_ATTEMPT" = 2 ] || forever', engine="Trainer", nodes=2)
    run.wait("Running")
    ns.delete(kind)
    run.wait("Succeeded", attempt=2, disruptions=1)
    eventually(lambda: len(ns.list("trainingruntimes")) == 1, "the first attempt's runtime to go")


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
def test_deleting_a_run_leaves_nothing(ns, policy):
    run = ns.shell("forever", engine="Trainer", nodes=2)
    run.wait("Running")
    ns.delete("trainingruns", run.name, propagationPolicy=policy)
    eventually(lambda: not any(map(ns.list, KINDS)), "everything to go")


def test_a_pod_that_only_jobset_finds_invalid_is_explained(ns):
    run = ns.shell("true", engine="Trainer", podTemplate={"spec": {"dnsPolicy": "Sideways"}})
    assert "dnsPolicy" in run.wait("Failed", "InvalidSpec")["message"]
