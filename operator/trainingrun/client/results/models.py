"""Finding a model from a run's name, a name in MLflow's registry, or a storage address."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from trainingrun.agent import record as records
from trainingrun.api.addresses import from_mlflow, is_stored
from trainingrun.api.agent_plan import RETURN_FILE
from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.hashes import digest
from trainingrun.api.merge import tidy
from trainingrun.api.mlflow import Tracking
from trainingrun.api.status import Phase, RegisteredModel
from trainingrun.client import installation
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import BadKubeconfig, downloading
from trainingrun.client.results import model_registry
from trainingrun.client.results.artifacts import ServedArtifacts, StoredArtifacts
from trainingrun.client.results.mlflow_server import ADDRESS_VARIABLE, MlflowServer, own_server, server_of
from trainingrun.client.results.model_registry import ModelReference
from trainingrun.client.results.outputs import StoredOutput, open_own_store, output_in
from trainingrun.client.runs import RunView, get_run
from trainingrun.client.storage.stores import needs_cluster, open_run_store
from trainingrun.errors import TrainingRunError
from trainingrun.storage.files import checked
from trainingrun.storage.store import ObjectStore, split_uri
from trainingrun.tracking.registry import TAG_REVISION_KEY
from trainingrun.tracking.schema import Version

ModelFiles = StoredOutput | ServedArtifacts | StoredArtifacts


@dataclass(frozen=True)
class FoundModel:
    files: ModelFiles
    # `name/version`, if it was found through the registry.
    version: str | None = None
    # What the user should know before relying on it.
    remark: str | None = None


@dataclass
class ModelFinder:
    # Called only if a cluster is needed.
    connect: Callable[[], Connection]
    # Only this file or folder of the model.
    path: str = ""
    endpoint: str | None = None
    region: str | None = None
    # Whether the user named a cluster, whose storage settings then serve a registered model too.
    cluster_named: bool = False

    @cached_property
    def _cluster(self) -> Connection:
        return self.connect()

    def find(self, reference: str) -> FoundModel:
        with downloading("the model"):
            if reference.startswith(model_registry.PREFIX):
                return self._registered(ModelReference.parse(reference))
            if ":/" in reference:
                uri, endpoint = from_mlflow(reference)
                return FoundModel(output_in(self._open_store(uri, None, endpoint), uri, self.path))
            return self._of_run(get_run(self._cluster, reference))

    def of_run(self, run: RunView) -> FoundModel:
        with downloading("the model"):
            return self._of_run(run)

    def output_of(self, run: RunView, uri: str) -> StoredOutput:
        with downloading("the output"):
            return output_in(self._open_store(uri, _result_spec(run)), uri, self.path)

    def _registered(self, wanted: ModelReference) -> FoundModel:
        if server := own_server():
            spec: Obj | None = {} if self.cluster_named else None
        else:
            server, spec = self._default_server(), {}
        return self._of_version(server, model_registry.find_version(server, wanted), spec)

    def _default_server(self) -> MlflowServer:
        fix = f"Set {ADDRESS_VARIABLE} to the MLflow server that has the model"
        try:
            server = server_of(self._cluster, self._tracking({}))
        except BadKubeconfig as error:
            raise TrainingRunError(f"{fix}. No cluster's defaults can name one: {error}") from None
        if server is None:
            raise TrainingRunError(f"{fix}. The defaults of namespace {self._cluster.namespace} name none.")
        return server

    def _tracking(self, spec: Obj) -> Tracking:
        layers = installation.default_layers(self._cluster, installation.find_operator(self._cluster))
        try:
            return parse(Tracking, apply_defaults(tidy(spec), layers).get("tracking", {}), root=("tracking",))
        except InvalidSpec as invalid:
            raise TrainingRunError(str(invalid)) from None

    def _of_run(self, run: RunView) -> FoundModel:
        """Its stored output, or if that is empty the version that it registered."""
        status, spec = run.status, _result_spec(run)
        remark = None
        if status.phase != Phase.SUCCEEDED:
            remark = f"{run.name} has not succeeded: it is {status.phase} ({status.reason})"
        elif not run.observed:
            remark = f"this is revision {status.revision}, from before the latest edit of {run.name}"
        # Of a step that was deleted, a pipeline keeps only the address.
        output = status.output
        only_a_value = output and status.model and output.paths == [RETURN_FILE]
        if output and not only_a_value and (output.files or (output.files is None and run.succeeded)):
            return FoundModel(self.output_of(run, output.uri), remark=remark)
        if status.model is None:
            raise TrainingRunError(_nothing_to_pull(run))
        own = None if self._cluster.isolated else own_server()
        server = own or server_of(self._cluster, self._tracking(spec))
        if server is None:
            raise TrainingRunError(f"Set {ADDRESS_VARIABLE} to the server that has {status.model.reference}.")
        found = self._of_version(server, _version_of(server, status.model), spec)
        return FoundModel(found.files, found.version, remark)

    def _of_version(self, server: MlflowServer, version: Version, spec: Obj | None) -> FoundModel:
        name, where = f"{version.name}/{version.version}", model_registry.location(server, version)
        if (served := model_registry.served_path(server, where)) is not None:
            return FoundModel(ServedArtifacts(server, checked(f"./{served}/{self.path}", "--path")), name)
        uri, endpoint = from_mlflow(where)
        if not is_stored(uri):
            raise TrainingRunError(
                f"The files of {name} are at {where}, which is neither in storage that trainingrun reads nor "
                f"served by MLflow. Try `mlflow artifacts download`."
            )
        store = self._open_store(uri, spec, endpoint)
        if records.locate(store, uri):
            return FoundModel(output_in(store, uri, self.path), name)
        return FoundModel(
            StoredArtifacts(store, checked(f"./{split_uri(uri)[1]}/{self.path}", "--path")), name
        )

    def _open_store(self, uri: str, spec: Obj | None, endpoint: str | None = None) -> ObjectStore:
        """With the settings of `spec` and the cluster's defaults; with no spec, or with --endpoint, the user's."""
        if needs_cluster(uri):
            return open_run_store(self._cluster, spec or {}, uri)
        if spec is None or self.endpoint:
            return open_own_store(uri, self.endpoint or endpoint, self.region)
        if self.region:
            spec = spec | {"storage": spec.get("storage", {}) | {"region": self.region}}
        if endpoint:
            spec = apply_defaults({"storage": {"uri": uri, "endpoint": endpoint}}, [spec])
        return open_run_store(self._cluster, spec, uri)


def _result_spec(run: RunView) -> Obj:
    """The run's `storage` and `tracking`, under those of the step that stands for it."""
    named = run.spec.get("register", {}).get("step")
    if run.status.output:
        named = next(
            (step.name for step in run.status.steps if step.output_uri == run.status.output.uri), named
        )
    step: Obj = next((step for step in run.spec.get("steps", []) if step.get("name") == named), {})
    own, inherited = (
        tidy({key: each[key] for key in ("storage", "tracking") if key in each}) for each in (step, run.spec)
    )
    return apply_defaults(own, [inherited])


def _version_of(server: MlflowServer, model: RegisteredModel) -> Version:
    version = model_registry.find_version(server, ModelReference(model.name, version=model.version))
    if model.source not in (None, digest(version.tag(TAG_REVISION_KEY), 8)):
        raise TrainingRunError(
            f"{model.reference} at {server.address} is another run's model. "
            f"Set {ADDRESS_VARIABLE} to the server that this run used, or unset it."
        )
    return version


def _nothing_to_pull(run: RunView) -> str:
    status = run.status
    if not status.finished:
        why = f"it has not finished. `trainingrun checkpoint pull {run.name}` gets a checkpoint"
    elif not run.succeeded:
        why = f"it failed ({status.reason}). `trainingrun describe {run.name}` says why"
    else:
        why = "it stored no output and registered nothing. If it logged a model to MLflow, add register"
    earlier = next((each.output_uri for each in reversed(status.history) if each.output_uri), None)
    return f"{run.name} has no model: {why}." + (f" An earlier revision's is at {earlier}" if earlier else "")
