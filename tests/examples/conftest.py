"""Two sandboxes for the examples: `home`, and a `cloud` that home's operator may hand runs to."""

import json
import os
import shutil
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import ROOT, Cluster, Namespace
from harness.cluster import start_sandbox
from harness.examples import LENDING

# Every container has a home folder of its own, and would otherwise download its models again.
_HF_HOME = Path(os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface"))
os.environ.setdefault("HF_HUB_CACHE", str(_HF_HOME / "hub"))
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--short", action="store_true", help="train less, and expect less")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "long: is left out with --short")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("long") and item.config.getoption("short"):
        pytest.skip("runs in `make examples` without SHORT=1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call":
        for name, value in item.funcargs.items():
            if isinstance(value, Namespace):
                report.sections.append((f"{name}: namespace {value.name}", value.report()))
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.section("results")
    for report in sorted(terminalreporter.getreports("passed"), key=lambda report: report.nodeid):
        for example, result in report.user_properties:
            terminalreporter.line(f"{example:<24}{report.duration:4.0f} s  {result}")


@pytest.fixture
def short(request: pytest.FixtureRequest) -> bool:
    return request.config.getoption("short")


@pytest.fixture(scope="session")
def cloud(sandboxes: Path) -> Cluster:
    return start_sandbox(sandboxes / "cloud")


@pytest.fixture(scope="session")
def home(sandboxes: Path, cloud: Cluster) -> Cluster:
    clusters = {
        "cloud": {"kubeconfig": cloud.env["KUBECONFIG"], "namespaces": [LENDING, f"{LENDING}-python"]}
    }
    return start_sandbox(sandboxes / "home", CLUSTERS=json.dumps(clusters))


@pytest.fixture
def namespace() -> Iterator[Callable[..., Namespace]]:
    """Makes namespaces with storage, and closes them after the test."""
    made: list[Namespace] = []

    def make(cluster: Cluster, **naming: Any) -> Namespace:
        made.append(Namespace(cluster, **naming))
        made[-1].use_storage()
        return made[-1]

    yield make
    for each in reversed(made):
        each.close()


@pytest.fixture
def ns(home: Cluster, namespace: Callable[..., Namespace]) -> Namespace:
    return namespace(home, hint="example")


@pytest.fixture
def kept(request: pytest.FixtureRequest) -> Path:
    """An empty folder under build/examples, for what somebody may want to look at afterwards."""
    folder = ROOT / "build" / "examples" / request.path.stem.removeprefix("test_").replace("_", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
