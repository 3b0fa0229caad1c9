"""Assembles the TrainingRun."""

from collections.abc import Sequence
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError
from trainingrun.convert import jobs
from trainingrun.convert.katib import experiment
from trainingrun.convert.metadata import run_metadata
from trainingrun.convert.pods import pod_fields

# As people read a manifest: what runs, on what, with what, and then policy.
_ORDER = """framework image imagePullPolicy imagePullSecrets command args parameterStyle sweep workingDir nodes
processesPerNode gpu resources inputs env credentials tracking volumes volumeMounts sidecars serviceAccountName
jobMetadata podMetadata placement roles podTemplate retry timeout cleanupAfter suspend"""


class Conversion(NamedTuple):
    run: Obj
    # A path points into the converted document, or, if it starts with a number, into that one of `documents`.
    notes: list[FieldError]
    # The positions of the documents that the run replaces too: a TrainJob's runtime.
    merged: set[int]


def is_convertible(body: Obj) -> bool:
    return body.get("kind") in jobs.KINDS or experiment.is_experiment(body)


def convert(body: Obj, documents: Sequence[Obj] = ()) -> Conversion:
    """`documents` are those that `body` may refer to. Raises InvalidSpec for what cannot be converted."""
    job = (jobs.read if body["kind"] in jobs.KINDS else experiment.read)(body, documents)
    metadata, pods = run_metadata(job), pod_fields(job)
    spec = pods | job.fields | {"placement": job.fields["placement"] | pods.get("placement", {})}
    if "uri" in spec["tracking"]:
        job.note(
            ("spec",), "MLFLOW_TRACKING_URI became tracking.uri. The administrator must allow that server"
        )
    for key in ("nodes", "processesPerNode"):
        if spec.get(key) == 1:
            del spec[key]
    run = {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": metadata,
        "spec": {key: spec[key] for key in sorted(spec, key=_ORDER.split().index) if spec[key]},
    }
    return Conversion(run, job.notes, job.merged)
