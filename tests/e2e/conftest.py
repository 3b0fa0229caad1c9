"""Fixtures for tests on a whole cluster. See docs/how-to/testing.md."""

import fcntl
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness import Cluster, Namespace, OperatorProcess
from harness.cluster import has_kubelets, start_sandbox

GIVEN = os.environ.get("TRAININGRUN_TEST_CLUSTER")
GIVEN_BARE = os.environ.get("TRAININGRUN_TEST_BARE_CLUSTER")
ON_KUBELETS = bool(GIVEN) and has_kubelets(Path(GIVEN))
# kind also has the real images and Kubeflow's own controller, which can change the result of any test.
ON_KIND = ON_KUBELETS and Cluster(Path(GIVEN)).is_kind
RUN_ALL = ON_KIND or (ON_KUBELETS and bool(os.environ.get("TRAININGRUN_TEST_ALL")))
SHORT = bool(os.environ.get("TRAININGRUN_TEST_SHORT"))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


def pytest_runtest_setup(item: pytest.Function) -> None:
    if item.get_closest_marker("kubelet") and not ON_KUBELETS:
        pytest.skip("needs real kubelets: make test-kubelet")
    if _needs_sandbox(item) and ON_KUBELETS:
        pytest.skip("needs the sandbox: make test")
    if ON_KIND and (
        "Trainer" in item.name or item.path.stem.startswith(("test_trainer", "test_queue", "test_kueue"))
    ):
        pytest.skip("kind has neither Trainer nor Kueue")
    if ON_KUBELETS and not (RUN_ALL or _kubelets_run(item)):
        pytest.skip("kubelets show nothing new; TRAININGRUN_TEST_ALL=1 runs it here too")
    if SHORT and item.get_closest_marker("slow"):
        pytest.skip("slow: runs without SHORT=1")
    # The tests of nodes hold the sandbox to a kubelet, so they mean nothing on only one of the two.
    if SHORT and not ON_KUBELETS and _kubelets_run(item) and item.path.stem != "test_nodes":
        pytest.skip("`make test-kubelet` runs it, as does `make test` without SHORT=1")


def _needs_sandbox(item: pytest.Function) -> bool:
    return bool(item.get_closest_marker("sandbox")) or "bare_cluster" in item.fixturenames


def _kubelets_run(item: pytest.Function) -> bool:
    """Whether `make test-kubelet` does, without ALL=1. Trainer's pods are the Job engine's, so few of its cases do."""
    engine = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
    return (
        any(map(item.get_closest_marker, ("kubelet", "both_tiers")))
        and not _needs_sandbox(item)
        and (engine != "Trainer" or bool(item.get_closest_marker("ci")))
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call" and (ns := item.funcargs.get("ns")):
        report.sections.append((f"namespace {ns.name}", ns.report()))
    return report


@pytest.fixture(scope="session")
def cluster(sandboxes: Path) -> Cluster:
    """The cluster with an operator that watches every namespace."""
    return Cluster(Path(GIVEN)) if GIVEN else start_sandbox(sandboxes / "main")


@pytest.fixture(scope="session")
def bare_cluster(sandboxes: Path) -> Cluster:
    """A sandbox with no operator."""
    return Cluster(Path(GIVEN_BARE)) if GIVEN_BARE else start_sandbox(sandboxes / "bare", "--no-operator")


@pytest.fixture
def cluster_lock(request: pytest.FixtureRequest, sandboxes: Path) -> Iterator[None]:
    """Tests share the cluster, but one marked `alone` waits until it has it to itself."""
    with (sandboxes / "cluster.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture
def ns(request: pytest.FixtureRequest, cluster_lock: None) -> Iterator[Namespace]:
    """A fresh namespace: in `bare_cluster` if the test asks for `operator`, else in `cluster`."""
    home = request.getfixturevalue("bare_cluster" if "bare_cluster" in request.fixturenames else "cluster")
    hint = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))[:24].strip("-")
    namespace = Namespace(home, hint)
    yield namespace
    namespace.close()


@pytest.fixture
def operator(bare_cluster: Cluster, ns: Namespace, tmp_path: Path) -> Iterator[OperatorProcess]:
    """The only operator that watches `ns`. The test starts it."""
    process = OperatorProcess(ns, tmp_path)
    yield process
    process.kill()


@pytest.fixture(params=["TrainingOperator", "Job", "Trainer"])
def engine(request: pytest.FixtureRequest) -> str:
    return request.param
