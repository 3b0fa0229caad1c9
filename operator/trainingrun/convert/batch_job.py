"""Reads a Kubernetes Job, and the settings that a JobSet's Jobs share with it."""

from trainingrun.api.base import Obj
from trainingrun.convert.fields import Fields
from trainingrun.convert.metadata import take_queue
from trainingrun.convert.policy import RESTARTS_WHOLE, duration_text
from trainingrun.convert.source import SourceJob, SourceRole, as_map, pod_template, refusal

_DEFAULT_BACKOFF_LIMIT = 6
NO_EQUIVALENT = {
    "podFailurePolicy": "a run tells failures from disruptions itself. See `retry`",
    "successPolicy": "the leader decides the outcome, and the workers then get a few minutes to finish",
}


def read(job: SourceJob, main_container: str) -> None:
    spec = Fields(job.rest, ("spec",))
    at = spec.at("template")
    written = as_map(spec.take("template"), at)
    job.written.append((at, written))
    job.roles.append(SourceRole("Leader", 1, True, pod_template(job, at, written, main_container), spec.path))
    for key in ("parallelism", "completions"):
        if spec.count(key) not in (None, 1):
            raise refusal(
                spec.at(key), "only a Job of one pod can be converted. Remove it, and then set nodes"
            )
    job.fields = {"placement": take_queue(job), "retry": retry(job, spec)} | limits(spec)
    take_suspend(job, spec)
    spec.report(job, NO_EQUIVALENT)


def retry(job: SourceJob, spec: Fields) -> Obj:
    key = "backoffLimitPerIndex" if "backoffLimitPerIndex" in spec else "backoffLimit"
    limit = spec.count(key)
    if not (retries := min(_DEFAULT_BACKOFF_LIMIT if limit is None else limit, 10_000)):
        return {}
    lead = f"is {retries} by default, which " if limit is None else ""
    whole = f". {RESTARTS_WHOLE}" if len(job.roles) > 1 else ""
    job.note(spec.at(key), f"{lead}became retry.maxFailures: {retries}{whole}")
    return {"maxFailures": retries}


def limits(spec: Fields) -> Obj:
    """Also takes the settings that every run has anyway."""
    spec.take("completionMode")
    spec.take("podReplacementPolicy")
    seconds = {
        "timeout": spec.count("activeDeadlineSeconds"),
        "cleanupAfter": spec.count("ttlSecondsAfterFinished"),
    }
    return {field: duration_text(count) for field, count in seconds.items() if count is not None}


def take_suspend(job: SourceJob, spec: Fields) -> None:
    if not isinstance(suspended := spec.take("suspend", False), bool):
        raise refusal(spec.at("suspend"), "must be true or false, without quotes")
    # A job is handed to Kueue suspended, and the operator does that itself.
    placement = job.fields["placement"]
    job.fields["suspend"] = suspended and ("queueName" not in placement or "schedulerName" in placement)
