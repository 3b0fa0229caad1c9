"""What carries over word for word, and may still be wrong."""

import re
from collections.abc import Iterator
from typing import Any

from trainingrun.api.errors import Path
from trainingrun.convert.source import SourceJob

_SECRET_WORD = (
    r"(password|passwd|secret|token|api[-_]?key|access[-_]?key([-_]id)?|secret[-_]key|private[-_]key)"
)
_SECRET_NAME = re.compile(rf"(?i)(^|[-_.])(pg|hf)?{_SECRET_WORD}$")
_SECRET_TEXT = re.compile(
    rf"(?i:\b(\w{{1,40}}[-_])?{_SECRET_WORD})(=[\"']?[^\s$\"'<]{{6}})"
    rf"|(?i:--(\w{{1,40}}[-_])?{_SECRET_WORD}) [\"']?[^\s$\"'<-]{{6}}"
    r"|\b(AKIA[0-9A-Z]{16}|hf_[A-Za-z0-9]{30}|gh[pousr]_[A-Za-z0-9]{30})"
    r"|://[^\s/:@]{1,100}:[^\s/@$]{1,200}@"
)
_COMPLETION_INDEX = re.compile("JOB_COMPLETION_INDEX|job-completion-index")
_JOB_NAME_LABELS = ("training.kubeflow.org/job-name", "jobset.sigs.k8s.io/jobset-name")


def note_hazards(job: SourceJob) -> None:
    name = re.escape(str(job.metadata.get("name")))
    host = re.compile(rf"\b{name}-(master-|worker-|chief-|ps-|evaluator-|node-0-)")
    seen = set()

    def once(path: Path, about: str, message: str) -> None:
        if (about, message) not in seen:
            seen.add((about, message))
            job.note(path, message)

    for at, written in job.written:
        for path, label, text in texts(written, at):
            literal = text and "$" not in text and text.lower() not in ("true", "false")
            if (literal and _SECRET_NAME.search(label)) or _SECRET_TEXT.search(text):
                advice = (
                    "looks like a literal credential. Put it in a Secret, and name that under `credentials`"
                )
                once(path, text, f"{label} {advice}".strip())
            if host.search(text):
                once(
                    path,
                    text,
                    "names a pod of the job. Use MASTER_ADDR or TF_CONFIG",
                )
            if "replica-index" in text and job.kind == "PyTorchJob" and not job.role("Leader"):
                once(path, text, "is now 0 for both the Master and the first worker. Use RANK")
            if "PET_RDZV_" in text:
                once(path, text, "uses a PET_RDZV_ variable, which a run does not set. Use MASTER_ADDR")
            if _COMPLETION_INDEX.search(text):
                once(path, text, "relies on the Job's completion index, which is not a run's rank. Use RANK")
            if label in (*_JOB_NAME_LABELS, "job-name") or any(each in text for each in _JOB_NAME_LABELS):
                once(
                    path,
                    "",
                    "relies on the job's name, which changes with each attempt. Use trainingrun.dev/run",
                )


def texts(value: Any, path: Path, label: str = "") -> Iterator[tuple[Path, str, str]]:
    """Every scalar as text, with the variable, flag or label that it is the value of."""
    if isinstance(value, dict):
        for key, item in value.items():
            named = str(value.get("name", "")) if key == "value" else key if "/" in key else ""
            yield from texts(item, (*path, key), named)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            before = str(value[position - 1]) if position else ""
            flag = before if re.fullmatch(r"--[-\w]+", before) and not str(item).startswith("-") else ""
            yield from texts(item, (*path, position), flag)
    elif value is not None:
        yield path, label, str(value)
