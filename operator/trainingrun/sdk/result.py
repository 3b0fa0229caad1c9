"""What a run that has succeeded produced."""

import json
import os
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from trainingrun.api.agent_plan import RETURN_FILE
from trainingrun.api.status import RegisteredModel
from trainingrun.client.cluster import Connection
from trainingrun.client.code.code_archive import IGNORE_FILES
from trainingrun.client.errors import downloading
from trainingrun.client.results.models import ModelFinder
from trainingrun.client.results.outputs import StoredOutput
from trainingrun.client.runs import RunView
from trainingrun.client.text import one_line
from trainingrun.errors import TrainingRunError
from trainingrun.sdk.display import run_html
from trainingrun.sdk.functions.packaging import EXTRACTED


def metrics_of(run: RunView) -> dict[str, float]:
    return {name: float(text) for name, text in run.metrics.items()}


def download(cluster: Connection, run: RunView, folder: str | os.PathLike[str], path: str) -> Path:
    found = ModelFinder(lambda: cluster, path).of_run(run)
    target = Path(folder).expanduser()
    is_new_here = not target.exists() and target.resolve().is_relative_to(Path.cwd())
    with downloading("the output"):
        found.files.pull(target)
        if is_new_here:
            # Or it would travel with the next function, as new code, and the run would train again.
            (target / IGNORE_FILES[-1]).write_text("*\n")
    # A pickled model names its class by the module that held it in the pod.
    sys.modules.setdefault(EXTRACTED, sys.modules["__main__"])
    if found.remark:
        cluster.on_delay(f"Note: {found.remark}.")
    return target


class TrainingResult:
    """Of a sweep, that of its best trial."""

    def __init__(self, cluster: Connection, run: RunView, parameters: dict[str, Any]) -> None:
        self._cluster, self._run = cluster, run
        self.name = run.name
        self.metrics = metrics_of(run)
        self.parameters = parameters
        self.model: RegisteredModel | None = run.status.model
        self.output_uri = run.status.output.uri if run.status.output else None
        self.mlflow_url = run.status.tracking.url if run.status.tracking else None

    @cached_property
    def value(self) -> Any:
        """What the leader's function returned. It is read from storage on first use."""
        if not self.output_uri or (self._run.status.output and self._run.status.output.files == 0):
            return None
        output = ModelFinder(lambda: self._cluster).output_of(self._run, self.output_uri)
        if RETURN_FILE not in output.record.files:
            return None
        with tempfile.TemporaryDirectory() as folder:
            StoredOutput(output.store, output.record, RETURN_FILE).pull(Path(folder))
            stored = json.loads(Path(folder, RETURN_FILE).read_bytes())
        if "error" in stored:
            raise TrainingRunError(one_line(stored["error"]))
        return stored["value"]

    def download(self, folder: str | os.PathLike[str], path: str = "") -> Path:
        return download(self._cluster, self._run, folder, path)

    def __repr__(self) -> str:
        return one_line(f"<TrainingResult of {self.name}: {self._run.status.summary or 'no metrics'}>")

    def _repr_html_(self) -> str:
        return run_html(self._run)
