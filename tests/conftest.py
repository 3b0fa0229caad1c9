"""Markers, an offline environment, and the sandboxes that all test processes share."""

import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("harness")

from harness.cluster import stop_sandbox  # noqa: E402
from harness.paths import SHARED  # noqa: E402
from trainingrun.api.merge import RECURSION_LIMIT  # noqa: E402

# The harness reads the same runs as the operator does.
sys.setrecursionlimit(RECURSION_LIMIT)

# No test may call out, or find the cluster, the cloud account or the MLflow server of whoever runs it.
for name in list(os.environ):
    if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "MLFLOW_", "STORAGE_EMULATOR_")):
        del os.environ[name]
os.environ.update(
    KUBECONFIG=os.devnull,
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AZURE_AUTHORITY_HOST="http://127.0.0.1:1",
    AZURE_MSI_ENDPOINT="http://127.0.0.1:1",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
)
# Collecting garbage less often saves CPU, which the tests have less of than memory. GOGC is for the Go servers.
gc.set_threshold(50_000)
os.environ["GOGC"] = "400"
if (SHARED / "kubeflow" / "crds").is_dir():
    os.environ.setdefault("TRAININGRUN_KUBEFLOW_CRDS", str(SHARED / "kubeflow" / "crds"))

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("random", settings.get_profile("seeded"), derandomize=False)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are imported, which differs between workers.
# It has no setting for that.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", providers.Constants)

SANDBOXES = "TRAININGRUN_TEST_SANDBOXES"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "case(number): tests a fault that people have reported")
    config.addinivalue_line("markers", "fault(row): tests a fault that was found in a release")
    config.addinivalue_line("markers", "ci: runs in CI, although others of its kind need ALL=1")
    config.addinivalue_line("markers", "slow: left out by SHORT=1, as a cheaper test covers most of it")
    config.addinivalue_line("markers", "mlflow3: needs an MLflow 3 server")
    config.addinivalue_line("markers", "mlflow_server(kinds): needs one of these MLflow servers")
    config.addinivalue_line("markers", "kubelet: needs real kubelets")
    config.addinivalue_line("markers", "both_tiers: runs on real kubelets too, which can change its result")
    config.addinivalue_line("markers", "sandbox: needs trainers that run on this machine")
    config.addinivalue_line("markers", "alone: disturbs the whole cluster, so it runs last and by itself")
    config.addinivalue_line("markers", "stores: needs MinIO or Azurite, so only `make test-stores` runs it")
    if not hasattr(config, "workerinput"):
        # Workers inherit the variable. The first to need a sandbox starts it, and this process outlives them.
        folder = Path(tempfile.mkdtemp(prefix="trun-"))
        os.environ[SANDBOXES] = str(folder)
        config.add_cleanup(lambda: _stop_sandboxes(folder))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("stores") and not os.environ.get("TRAININGRUN_TEST_STORES"):
        pytest.skip("runs in `make test-stores`")


def pytest_collection_finish() -> None:
    gc.freeze()


def _stop_sandboxes(folder: Path) -> None:
    for directory in folder.iterdir():
        if directory.is_dir():
            stop_sandbox(directory)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def sandboxes() -> Path:
    """Any sandbox started in a folder under this one is stopped when the tests end."""
    return Path(os.environ[SANDBOXES])
