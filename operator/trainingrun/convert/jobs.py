"""Reads a job of any kind that trains."""

from collections.abc import Sequence

from trainingrun.api.base import Obj
from trainingrun.convert import batch_job, source, training_operator
from trainingrun.convert.hazards import note_hazards
from trainingrun.convert.metadata import take_job_metadata
from trainingrun.convert.trainer import trainjob

KINDS = (*training_operator.KINDS, "TrainJob")
# Alone, a Job could be anything, so it is converted only as a trial.
TRIAL_KINDS = ("Job", *KINDS)


def read(body: Obj, documents: Sequence[Obj], main_container: str = "") -> source.SourceJob:
    job = source.start(body)
    if job.kind == "TrainJob":
        trainjob.read(job, documents)
    elif job.kind == "Job":
        batch_job.read(job, main_container)
    else:
        training_operator.read(job)
    note_hazards(job)
    job.fields["jobMetadata"] = take_job_metadata(job)
    return job
