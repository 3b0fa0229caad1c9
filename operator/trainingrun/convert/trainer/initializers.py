"""Dataset and model initializers as `inputs`."""

import posixpath
import re

from trainingrun.api.base import Obj
from trainingrun.api.errors import Path
from trainingrun.convert.fields import Fields
from trainingrun.convert.pods import accepts
from trainingrun.convert.source import SourceJob, check_shape
from trainingrun.convert.trainer.runtime import ReplicatedJob, SourceRuntime

_URI = "STORAGE_URI"
_WORKSPACE = "/workspace"
_KUBEFLOWS_IMAGE = re.compile(r"(^|[/-])(dataset|model)-initializer([:@]|$)")
_HUB_KEYS = "the token under `token` or HF_TOKEN, where Trainer reads ACCESS_TOKEN"
_S3_KEYS = (
    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_ENDPOINT_URL and AWS_REGION, "
    "where Trainer reads ACCESS_KEY_ID, SECRET_ACCESS_KEY, ENDPOINT and REGION"
)


def inputs(job: SourceJob, initializer: Fields, runtime: SourceRuntime) -> list[Obj]:
    found = []
    for name in ("dataset", "model"):
        asked, own = name in initializer, initializer.map(name)
        if not (step := runtime.step(f"{name}-initializer")):
            if own.take_all():
                job.note(
                    own.path,
                    f"was left out: the runtime has no {name}-initializer, so Trainer ignores it too",
                )
        elif (asked or runtime.given) and (
            entry := _input(job, name, own, step, own.path if asked else step.path)
        ):
            found.append(entry)
    return found


def _input(job: SourceJob, name: str, own: Fields, step: ReplicatedJob, path: Path) -> Obj | None:
    containers = step.pod["spec"].get("containers") or [{}]
    container = next((each for each in containers if each.get("name") == step.step), containers[0])
    added = {"env": own.items("env")}
    check_shape(added, own.path)
    variables = {each["name"]: each.get("value") for each in (*container.get("env", []), *added["env"])}
    uri = own.text("storageUri", str(variables.pop(_URI, None) or ""))
    secret = own.map("secretRef").text("name", "") or _secret_of(container)
    entry = {"name": name, "uri": _address(name, uri)}
    if problem := _problem(container, entry):
        job.note(path, f"the {name} initializer was left out: {problem}")
        return None
    entry["path"] = _folder(name, container, job.roles[0].trainer)
    keys = _HUB_KEYS if uri.startswith("hf://") else _S3_KEYS if uri.startswith("s3://") else ""
    if secret:
        entry["secretName"] = secret
        if keys:
            job.note(path, f"the Secret {secret} must hold {keys}")
    if variables:
        advice = f". The input's Secret can hold {keys}" if keys and not secret else ""
        job.note(path, f"the {name} initializer's {', '.join(variables)} did not carry over{advice}")
    if name == "model" and uri.startswith(("hf://", "s3://")):
        job.note(
            path,
            "every file of the model is fetched, where Trainer skips weights in other formats than safetensors",
        )
    if unused := [key for key in step.pod["spec"] if key not in ("containers", "volumes", "restartPolicy")]:
        job.note(
            path,
            f"the {name} is fetched in the trainer's pods, without the initializer's {', '.join(unused)}",
        )
    return entry


def _problem(container: Obj, entry: Obj) -> str | None:
    if container.keys() & {"command", "args"} or not _KUBEFLOWS_IMAGE.search(
        str(container.get("image", "model-initializer"))
    ):
        return "it runs a program of its own. Make that the first of the run's `steps`"
    if not entry["uri"]:
        return "it has no storageUri"
    if not accepts({"inputs": [entry]}):
        return "`inputs` cannot read its storageUri. They take hf://OWNER/NAME, s3://, gs://, az://, pvc:// and https://"
    return None


def _address(name: str, uri: str) -> str:
    if not uri.startswith("hf://"):
        return uri
    repository = uri.removeprefix("hf://").strip("/")
    # Trainer fetches a whole data set, even where the address goes on to name a folder of it.
    return (
        f"hf://datasets/{'/'.join(repository.split('/')[:2])}" if name == "dataset" else f"hf://{repository}"
    )


def _secret_of(container: Obj) -> str:
    references = [each.get("secretRef") for each in container.get("envFrom", []) if isinstance(each, dict)]
    return next((str(each.get("name", "")) for each in references if isinstance(each, dict)), "")


def _folder(name: str, initializer: Obj, trainer: Obj) -> str:
    """Where the trainer sees what the initializer writes to /workspace/NAME."""
    written = f"{_WORKSPACE}/{name}"
    for theirs in initializer.get("volumeMounts", []):
        if (inside := _below(written, str(theirs.get("mountPath")))) is None:
            continue
        in_volume = posixpath.join("/", str(theirs.get("subPath", "")), inside)
        for ours in trainer.get("volumeMounts", []):
            seen = _below(in_volume, posixpath.join("/", str(ours.get("subPath", ""))))
            if ours["name"] == theirs["name"] and seen is not None:
                return posixpath.normpath(posixpath.join(str(ours.get("mountPath")), seen))
    return written


def _below(path: str, folder: str) -> str | None:
    path, folder = f"{path.rstrip('/')}/", f"{folder.rstrip('/')}/"
    return path.removeprefix(folder) if path.startswith(folder) else None
