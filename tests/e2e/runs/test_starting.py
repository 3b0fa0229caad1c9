"""A run that cannot start says why, and starts by itself once the cause is gone."""

import pytest

from harness import IMAGE, eventually

UNPULLABLE = "127.0.0.1:1/trainer:typo"


def set_quota(ns, **hard):
    ns.create("resourcequotas", "team", spec={"hard": hard})
    eventually(lambda: ns.get("resourcequotas", "team")["status"].get("used"), "the quota to be counted")


@pytest.mark.both_tiers
@pytest.mark.case(10)
def test_a_wrong_image_is_named_and_correcting_it_starts_the_run(ns, engine):
    run = ns.shell("true", image=UNPULLABLE, engine=engine)
    assert UNPULLABLE in run.wait("Pending", "ImagePullFailed")["message"]
    run.patch(image=IMAGE)
    run.wait("Succeeded", revision=2)


@pytest.mark.both_tiers
@pytest.mark.case(10)
def test_the_start_timeout_frees_the_pods_that_did_start(ns, engine):
    broken = {"spec": {"containers": [{"name": "trainer", "image": UNPULLABLE}]}}
    run = ns.shell("forever", nodes=2, roles=[{"name": "Worker", "podTemplate": broken}], engine=engine)
    run.wait_for_pods(1)
    run.wait("Pending", "ImagePullFailed")
    run.patch(startTimeout="1s")
    assert UNPULLABLE in run.wait("Failed", "StartTimedOut")["message"]
    run.wait_for_release()


@pytest.mark.both_tiers
@pytest.mark.case(10)
def test_a_missing_secret_key_is_named_and_adding_it_starts_the_same_attempt(ns):
    ns.create("secrets", "hub", stringData={"user": "me"})
    credentials = [{"secretName": "hub", "env": {"TOKEN": "api-token"}}]
    run = ns.shell('[ "$TOKEN" = opensesame ]', credentials=credentials)
    message = run.wait("Pending", "SecretMissing")["message"]
    assert "api-token" in message
    assert "hub" in message
    ns.patch("secrets", "hub", {"stringData": {"api-token": "opensesame"}})
    run.wait("Succeeded", attempt=1)


@pytest.mark.both_tiers
@pytest.mark.case(10)
def test_a_missing_secret_volume_is_named_though_only_an_event_tells(ns):
    run = ns.shell("true", credentials=[{"secretName": "gcp-key", "mountPath": "/keys"}])
    assert "gcp-key" in run.wait("Pending", "SecretMissing")["message"]


@pytest.mark.case(10)
def test_a_missing_claim_is_named(ns):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "imagenet"}}]
    run = ns.shell("true", volumes=volumes)
    assert "imagenet" in run.wait("Pending", "Unschedulable")["message"]


@pytest.mark.case(11)
def test_a_quota_that_wants_requests_is_explained_and_adding_them_starts_the_run(ns, engine):
    set_quota(ns, **{"requests.cpu": "1"})
    run = ns.shell("true", engine=engine)
    assert run.wait_until(lambda status: "must specify" in status["message"])["reason"] == "QuotaExceeded"
    run.patch(resources={"requests": {"cpu": "10m"}})
    run.wait("Succeeded", revision=1)


@pytest.mark.both_tiers
@pytest.mark.case(15)
def test_an_injected_init_image_is_named_with_who_added_it(ns):
    if ns.cluster.is_kind:
        pytest.skip("only the stand-in takes its init image from a namespace")
    annotations = {"standin.trainingrun.dev/init-image": "127.0.0.1:1/alpine:3.10"}
    ns.cluster.kube.patch("namespaces", ns.name, {"metadata": {"annotations": annotations}})
    run = ns.shell("forever", nodes=2, engine="TrainingOperator")
    message = run.wait("Pending", "ImagePullFailed")["message"]
    assert "127.0.0.1:1/alpine:3.10" in message
    assert "Kubeflow" in message


@pytest.mark.case(17)
def test_a_refused_pod_is_explained_and_the_run_recovers_unaided(ns, engine):
    run = ns.shell("true", serviceAccountName="trainers", engine=engine)
    assert "trainers" in run.wait("Pending", "PodRefused")["message"]
    ns.create("serviceaccounts", "trainers")
    run.wait("Succeeded", attempt=1)


@pytest.mark.case(17)
def test_a_refused_job_is_explained_and_the_run_recovers_unaided(ns, engine):
    kinds = {"Job": "jobs.batch", "Trainer": "trainjobs.trainer.kubeflow.org"}
    counted = f"count/{kinds.get(engine, 'pytorchjobs.kubeflow.org')}"
    set_quota(ns, **{counted: "0"})
    run = ns.shell("true", engine=engine)
    assert counted in run.wait("Pending", "QuotaExceeded")["message"]
    ns.delete("resourcequotas", "team")
    run.wait("Succeeded", attempt=1)


@pytest.mark.case(21)
def test_asking_for_more_cards_than_a_node_has_relays_the_scheduler_s_message(ns):
    run = ns.shell("true", gpu={"count": 3})
    assert "Insufficient nvidia.com/gpu" in run.wait("Pending", "Unschedulable")["message"]


@pytest.mark.case(21)
def test_the_number_of_cards_and_the_share_of_each_are_asked_for_apart(ns):
    run = ns.shell("true", gpu={"class": "hami", "count": 2, "memory": "4Gi"})
    assert "Insufficient nvidia.com/gpumem" in run.wait("Pending", "Unschedulable")["message"]
    (pod,) = run.pods()
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {
        "nvidia.com/gpu": "2",
        "nvidia.com/gpumem": "4096",
    }
