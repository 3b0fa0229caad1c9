"""`code.requirements`: pip, in the run's own image, into a volume that the trainer then imports from."""

import copy
import shlex
from importlib import resources

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import refuse
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import WORK_DIR, WORK_VOLUME, Attempt
from trainingrun.expand.pod.environment import literal, variable

_FOLDER = f"{WORK_DIR}/requirements"
_VOLUME = f"{WORK_VOLUME}-requirements"

_FIND_PYTHON = """\
for python in python python3; do command -v $python >/dev/null && exec $python -c "$0" "$@"; done
echo 'code.requirements needs Python and pip in the image' >&2; exit 1"""

_INSTALL = literal((resources.files("trainingrun") / "agent" / "install_requirements.py").read_text())
_MESSAGE_FILE = "/dev/termination-log"

# Only a shell can add to the image's own PATH and PYTHONPATH.
_ACTIVATE = 'export PATH="$0/bin:$PATH" PYTHONPATH="$0/packages${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'


def attach(pod: Obj, spec: Spec) -> None:
    if not (spec.code and spec.code.requirements):
        return
    words = [
        literal(word)
        for position, line in enumerate(spec.code.requirements)
        for word in _words(line, position)
    ]
    pod["volumes"].append({"name": _VOLUME, "emptyDir": {}})
    pod["containers"][0]["volumeMounts"].append({"name": _VOLUME, "mountPath": _FOLDER})
    installer = {
        "name": names.REQUIREMENTS_CONTAINER,
        "command": ["/bin/sh", "-c", _FIND_PYTHON, _INSTALL, _FOLDER],
        "args": words,
        "terminationMessagePath": _MESSAGE_FILE,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod["initContainers"].insert(0, installer)


def finish(pod: Obj, attempt: Attempt) -> None:
    """pip runs as the trainer would, after the podTemplate has had its say, but takes no GPU."""
    if not (installer := container_of(pod)):
        return
    trainer = pod["containers"][0]
    for field in (
        "image",
        "imagePullPolicy",
        "workingDir",
        "env",
        "envFrom",
        "volumeMounts",
        "securityContext",
    ):
        if field in trainer:
            installer.setdefault(field, copy.deepcopy(trainer[field]))
    # What suits one image need not exist for another's Python.
    shared = installer["image"] == attempt.spec.image
    installer["command"] += [_MESSAGE_FILE, " ".join(attempt.requirements)] if shared else ["/dev/null", ""]
    ordinary = {
        side: {name: n for name, n in amounts.items() if name in ("cpu", "memory", "ephemeral-storage")}
        for side, amounts in trainer["resources"].items()
        if side in ("requests", "limits")
    }
    installer.setdefault("resources", {side: amounts for side, amounts in ordinary.items() if amounts})
    if trainer.get("command"):
        trainer["command"] = ["/bin/sh", "-c", _ACTIVATE, _FOLDER, *trainer["command"]]
    elif own := next((each for each in trainer["env"] if each["name"] == "PYTHONPATH"), None):
        if "value" not in own:
            raise refuse(("env",), "PYTHONPATH must be a plain value for code.requirements; or set command")
        own["value"] = f"{_FOLDER}/packages:{own['value']}"
    else:
        trainer["env"].append(variable("PYTHONPATH", f"{_FOLDER}/packages"))


def container_of(pod: Obj) -> Obj | None:
    return next(
        (each for each in pod["initContainers"] if each["name"] == names.REQUIREMENTS_CONTAINER), None
    )


def _words(line: str, position: int) -> list[str]:
    """A requirement is one word, whatever spaces it has. An option, such as `-r FILE`, may be several."""
    try:
        return shlex.split(line) if line.startswith("-") else [line]
    except ValueError:
        raise refuse(
            ("code", "requirements", position), "has a quote that is never closed; close it"
        ) from None
