"""Reads an Experiment: its trial's job, with a sweep over it."""

from collections.abc import Sequence

from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, InvalidSpec, Path
from trainingrun.api.merge import merge
from trainingrun.convert import jobs, source
from trainingrun.convert.fields import Fields
from trainingrun.convert.katib import placeholders, search
from trainingrun.convert.source import SourceJob, as_map, refusal
from trainingrun.manifest import load

_NO_EQUIVALENT = {
    "successCondition": "a trial succeeds when its leader exits with 0",
    "failureCondition": "a trial fails when a pod does, once its retries are used up",
    "primaryPodLabels": "metrics come from MLflow, whichever pod logs them",
    "resumePolicy": "raising sweep.maxTrials carries on at any time",
}


def is_experiment(body: Obj) -> bool:
    """Other projects have a kind of that name too."""
    return body.get("kind") == "Experiment" and str(body.get("apiVersion")).startswith("kubeflow.org/")


def read(body: Obj, documents: Sequence[Obj]) -> SourceJob:
    experiment = source.start(body)
    if body.get("apiVersion") != "kubeflow.org/v1beta1":
        raise refusal(
            ("apiVersion",), "only kubeflow.org/v1beta1 can be converted. Rewrite the Experiment as that"
        )
    spec = Fields(experiment.rest, ("spec",))
    sweep = search.read(experiment, spec)
    template = spec.map("trialTemplate")
    trial, at = _trial(experiment, template, documents)
    if trial.get("kind") not in jobs.TRIAL_KINDS:
        raise refusal(
            (*at, "kind"), f"cannot be converted. A trial must be one of: {', '.join(jobs.TRIAL_KINDS)}"
        )
    references = placeholders.references(template, trial, sweep["parameters"])
    placeholders.check(trial, at, references)
    job = _job(experiment, trial, at, documents, template.text("primaryContainerName", ""))
    job.fields |= placeholders.fill(job, references, sweep, at)
    template.take("retain")
    if spec.rest.get("resumePolicy") == "Never":
        spec.take("resumePolicy")
    spec.report(job, _NO_EQUIVALENT)
    return job


def _trial(experiment: SourceJob, template: Fields, documents: Sequence[Obj]) -> tuple[Obj, Path]:
    """The job, and where it is written."""
    if "configMap" not in template:
        at = template.at("trialSpec")
        return as_map(template.take("trialSpec"), at), at
    reference = template.map("configMap")
    name, key = reference.text("configMapName"), reference.text("templatePath")
    namespace = reference.text("configMapNamespace", str(experiment.metadata.get("namespace", "default")))
    for position, document in enumerate(documents):
        metadata, data = document.get("metadata"), document.get("data")
        if (
            document.get("kind") != "ConfigMap"
            or not isinstance(metadata, dict)
            or not isinstance(data, dict)
        ):
            continue
        if (metadata.get("name"), metadata.get("namespace", namespace)) == (name, namespace):
            at = (position, "data", key)
            if not isinstance(text := data.get(key), str):
                raise refusal(reference.at("templatePath"), f"is no key of the ConfigMap {name}")
            try:
                return as_map(load.setting(text), at), at
            except ValueError as error:
                raise refusal(at, str(error)) from error
    raise refusal(
        reference.path,
        f"is not in the input. Add what `kubectl get configmap {name} -n {namespace} -o yaml` prints",
    )


def _job(experiment: SourceJob, trial: Obj, at: Path, documents: Sequence[Obj], main: str) -> SourceJob:
    """The trial's job, under the Experiment's name and with its notes."""

    def placed(note: FieldError) -> FieldError:
        elsewhere = bool(note.path) and isinstance(note.path[0], int)
        return note if elsewhere else FieldError((*at, *note.path), note.message)

    try:
        job = jobs.read(trial | {"metadata": trial.get("metadata") or {}}, documents, main)
    except InvalidSpec as invalid:
        raise InvalidSpec(map(placed, invalid.faults)) from invalid
    job.notes = [*experiment.notes, *map(placed, job.notes)]
    # Those of the trial's labels that only a run keeps would be lost otherwise.
    kept = {
        section: job.metadata[section] for section in ("labels", "annotations") if section in job.metadata
    }
    job.metadata = merge(kept, experiment.metadata)
    return job
