"""A trainer fails: who is blamed, what is kept, and what happens to its peers."""

import pytest

from harness import eventually

# Every rank connects to rank 0. A rank that loses a peer exits with 1, as it does under gloo or NCCL.
GANG = """
import select, socket
port = int(os.environ["MASTER_PORT"])
if RANK == 0:
    server = socket.create_server(("", port))
    peers = [server.accept()[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)]
    for peer in peers:
        peer.send(b"!")
else:
    while True:
        try:
            peers = [socket.create_connection((os.environ["MASTER_ADDR"], port))]
            break
        except OSError:
            time.sleep(0.3)
    peers[0].recv(1)
print(f"rank {RANK} joined attempt {ATTEMPT}")

def train_until_a_peer_is_lost():
    select.select(peers, [], [])
    sys.exit("RuntimeError: Connection closed by peer")
"""


@pytest.mark.both_tiers
@pytest.mark.case(1)
def test_the_rank_that_failed_first_is_blamed_and_its_evidence_outlives_the_pods(ns, engine):
    script = """
if RANK == 2:
    wait_for("crash")
    print("ValueError: label 11 is out of range")
    os._exit(3)
train_until_a_peer_is_lost()
"""
    run = ns.python(GANG + script, nodes=3, engine=engine)
    # Read again, because the pod may have been listed before it had a node.
    culprit = ns.get("pods", run.pod("rank 2 joined")["metadata"]["name"])
    ns.signal("crash")
    status = run.wait("Failed", "TrainerFailed")
    failure = status["failure"]
    assert (failure["pod"], failure["node"]) == (culprit["metadata"]["name"], culprit["spec"]["nodeName"])
    assert failure["exitCode"] == 3
    assert failure["logTail"].strip().endswith("ValueError: label 11 is out of range")
    assert failure["pod"] in status["message"]

    run.patch(cleanupAfter="1s")
    eventually(lambda: not run.pods(), "the pods to go")
    assert run.wait("Failed", "TrainerFailed")["failure"] == failure
    eventually(lambda: "TrainerFailed" in [event["reason"] for event in run.events()], "an Event")


@pytest.mark.kubelet
@pytest.mark.case(1)
def test_a_worker_over_its_memory_limit_is_blamed_and_more_memory_restarts_the_run(ns, engine):
    script = """
if RANK == 2:
    wait_for("grow")
    batch = b"x" * (150 << 20)
elif ATTEMPT == 1:
    train_until_a_peer_is_lost()
"""
    run = ns.python(GANG + script, nodes=3, engine=engine, resources={"limits": {"memory": "64Mi"}})
    culprit = run.pod("rank 2 joined")
    ns.signal("grow")
    status = run.wait("Failed", "OutOfMemory")
    assert status["failure"]["pod"] == culprit["metadata"]["name"]
    assert (status["failure"]["reason"], status["failure"]["exitCode"]) == ("OOMKilled", 137)
    assert "64Mi" in status["message"]

    run.patch(resources={"limits": {"memory": "256Mi"}})
    run.wait("Succeeded", revision=1, attempt=2)


@pytest.mark.both_tiers
@pytest.mark.case(2)
def test_one_crash_restarts_the_whole_gang_once_the_old_pods_are_gone(ns, engine):
    script = """
if ATTEMPT == 1:
    if RANK == 1:
        os._exit(2)
    if RANK == 2:
        # It outlasts the back-off, so a restart that did not wait for it would overlap.
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(4), os._exit(143)))
        forever()
    train_until_a_peer_is_lost()
"""
    run = ns.python(GANG + script, nodes=3, engine=engine, retry={"maxFailures": 1})
    status = run.wait("Succeeded", revision=1, attempt=2, failures=1)
    assert status["disruptions"] == 0
    assert [entry["reason"] for entry in status["history"]] == ["TrainerFailed"]
    assert run.attempts_with_pods() == [1, 2]
    for rank in range(3):
        run.pod(f"rank {rank} joined attempt 2")
    assert "Failed" not in [each["phase"] for each in run.statuses()]
    assert "BackingOff" in [each["reason"] for each in run.statuses()]


@pytest.mark.both_tiers
@pytest.mark.case(2)
@pytest.mark.ci
def test_three_gloo_ranks_meet_again_after_one_has_exited(ns, engine):
    script = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
for step in range(30):
    if (ATTEMPT, RANK, step) == (1, 1, 20):
        os._exit(2)
    total = torch.tensor([RANK + 1])
    dist.all_reduce(total)
print(f"rank {RANK} has {total.item()} in attempt {ATTEMPT}")
dist.destroy_process_group()
"""
    run = ns.python(script, nodes=3, engine=engine, retry={"maxFailures": 1})
    run.wait("Succeeded", revision=1, attempt=2, failures=1, disruptions=0, timeout=400)
    assert run.attempts_with_pods() == [1, 2]
    for rank in range(3):
        run.pod(f"rank {rank} has 6 in attempt 2")


@pytest.mark.both_tiers
@pytest.mark.case(7)
def test_a_failed_worker_frees_the_master_and_stays_readable(ns, engine):
    run = ns.shell(
        """
        [ "$RANK" = 1 ] || { echo master waits; forever; }
        wait_for crash; echo worker gives up; exit 1
        """,
        nodes=2,
        engine=engine,
    )
    run.pod("master waits")
    ns.signal("crash")
    assert "worker gives up" in run.wait("Failed", "TrainerFailed")["failure"]["logTail"]
    run.wait_for_release()


@pytest.mark.both_tiers
@pytest.mark.case(8)
def test_a_parameter_server_is_released_when_training_ends(ns, engine):
    run = ns.python(
        'forever() if ROLE == "ps" else wait_for("done")',
        framework="TensorFlow",
        roles=[{"name": "PS", "replicas": 1}],
        engine=engine,
    )
    run.wait("Running", "Training")
    ns.signal("done")
    status = run.wait("Succeeded", "Completed", attempt=1)
    run.wait_for_release()
    assert (status["failures"], status["disruptions"]) == (0, 0)


@pytest.mark.case(9)
def test_a_metric_that_the_evaluator_logs_after_the_chief_has_exited_counts(ns, engine):
    run = ns.python(
        """
        if ROLE == "evaluator":
            wait_for("evaluate")
            log_metric("accuracy", 0.95)
        """,
        framework="TensorFlow",
        roles=[{"name": "Evaluator", "replicas": 1}],
        gates=[{"metric": "accuracy", "min": 0.9}],
        engine=engine,
    )
    assert run.wait_until(lambda status: status["current"]["leaderDoneAt"])["phase"] == "Running"
    ns.signal("evaluate")
    assert run.wait("Succeeded")["tracking"]["metrics"] == {"accuracy": "0.95"}


@pytest.mark.case(9)
def test_a_worker_that_never_ends_is_waited_for_only_so_long(ns, operator):
    operator.start(FINISH_GRACE="2s")
    run = ns.shell('[ "$RANK" = 0 ] || forever', nodes=2)
    run.wait("Succeeded", attempt=1)
    run.wait_for_release()


@pytest.mark.both_tiers
def test_a_missing_module_gets_its_fix(ns):
    status = ns.python("import no_such_package").wait("Failed", "TrainerFailed")
    assert "no_such_package" in status["message"]
    assert "requirements" in status["message"]


@pytest.mark.both_tiers
def test_a_command_that_does_not_exist_is_named(ns):
    status = ns.apply({"command": ["/no/such/program"]}).wait("Failed", "TrainerFailed")
    assert "/no/such/program" in status["message"]


WRITE_200_MB = "head -c 200000000 /dev/zero > /dev/shm/batch"


@pytest.mark.kubelet
@pytest.mark.case(14)
def test_200_mb_fit_in_shared_memory_by_default(ns):
    ns.shell(WRITE_200_MB).wait("Succeeded")


@pytest.mark.kubelet
@pytest.mark.case(14)
def test_too_little_shared_memory_gets_its_fix(ns):
    script = """
    try:
        open("/dev/shm/batch", "wb").write(bytes(200_000_000))
    except OSError as error:
        sys.exit(f"RuntimeError: unable to write to file </torch_1_2_3>: {error.strerror} ({error.errno})")
    """
    assert "sharedMemory" in ns.python(script, sharedMemory="64Mi").wait("Failed")["message"]
