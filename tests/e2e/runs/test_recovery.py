"""Attempts that go elsewhere, or have another size or more memory, under the real scheduler."""

import pytest

from harness import eventually

STEPS = """
    folder, size = os.environ["TRAININGRUN_CHECKPOINT_DIR"], os.environ["WORLD_SIZE"]
    path = os.path.join(folder, "steps.json")
    sizes = json.load(open(path)) if os.path.exists(path) else []

    def save(sizes):
        json.dump(sizes, open(path + ".tmp", "w"))
        os.replace(path + ".tmp", path)

    while RANK == 0 and len(sizes) < 300:
        sizes.append(size)
        save(sizes)
        finishing = os.path.exists(os.path.join(os.environ["TEST_SIGNALS"], "finish"))
        time.sleep(0 if finishing else 4)
    if RANK == 0:
        print(len(sizes), "steps on", *(now for before, now in zip([0, *sizes], sizes) if now != before))
    wait_for("finish")
"""


def advertise(ns, node, count):
    amounts = {f"example.com/{ns.name}": str(count)}
    ns.cluster.kube.patch(
        "nodes", f"{node}/status", {"status": {"capacity": amounts, "allocatable": amounts}}
    )
    return next(iter(amounts))


def test_a_run_starts_on_two_nodes_grows_to_four_shrinks_again_and_does_every_step_once(ns):
    ns.use_storage()
    resources = {"limits": {advertise(ns, "node-1", 2): 1}}
    run = ns.python(
        STEPS, nodes=4, minNodes=2, resources=resources, engine="Job", retry={"maxDisruptions": 1}
    )
    run.wait("Running", nodes=2)

    advertise(ns, "node-2", 2)
    status = run.wait("Running", nodes=4)
    assert status["resumedFrom"] and status["disruptions"] == 0
    leader = run.wait_for_pods(4)[0]
    eventually(lambda: "Stored checkpoint" in ns.log(leader, "trainingrun-sync"), "a checkpoint of four")

    advertise(ns, "node-2", 0)
    ns.evict(next(pod for pod in run.pods() if pod["spec"]["nodeName"] == "node-2"))
    run.wait("Running", nodes=2)
    ns.signal("finish")
    status = run.wait("Succeeded", failures=0, disruptions=1)
    assert ns.log(run.pod("steps on")) == "300 steps on 2 4 2\n"
    assert status["time"]["recovering"] > 0 and 0 < float(status["goodput"]) < 1


def test_a_run_whose_pods_always_fail_on_one_node_succeeds_elsewhere_and_names_it(ns):
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    wanted = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": wanted}]}
    placement = {"affinity": {"nodeAffinity": preferred}}
    run = ns.shell('[ "$NODE" != node-1 ]', env=[node], placement=placement, retry={"maxFailures": 2})
    status = run.wait("Succeeded", attempt=3)
    assert [each["name"] for each in status["avoidedNodes"]] == ["node-1"]


def test_a_run_that_can_only_use_its_bad_node_goes_back_there(ns):
    placement = {"nodeSelector": {"kubernetes.io/hostname": "node-1"}}
    run = ns.shell('[ "$TRAININGRUN_ATTEMPT" -gt 2 ]', placement=placement, retry={"maxFailures": 2})
    assert "avoidedNodes" not in run.wait("Succeeded", attempt=4, failures=2)


@pytest.mark.kubelet
def test_a_trainer_that_is_killed_for_memory_gets_twice_as_much(ns):
    limits = {"limits": {"memory": "128Mi"}}
    run = ns.python("data = b'x' * 150 * 2**20", resources=limits, retry={"maxMemory": "1Gi"})
    run.wait("Succeeded", attempt=2, failures=0, memory="256Mi")
