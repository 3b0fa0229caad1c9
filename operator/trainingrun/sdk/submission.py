"""From what `Client.submit` was given to a stored object. Everything is checked before anything is sent."""

import os
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.client import installation, manifest_files
from trainingrun.client.apply import apply_other, apply_run
from trainingrun.client.cluster import Connection
from trainingrun.client.code import run_code
from trainingrun.client.text import printable
from trainingrun.errors import InvalidManifest
from trainingrun.manifest import lint
from trainingrun.manifest.source_map import Document
from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.fields import manifest_fields
from trainingrun.sdk.functions.call import call_fields, check_arguments, is_parameter, plain, swept_arguments
from trainingrun.sdk.functions.packaging import PackagedFunction, package

Trainable = Callable[..., object] | str | os.PathLike[str] | Mapping[str, Any] | Spec
_IN_PYTHON = "<python>"
_SET_FOR_A_FUNCTION = ("command", "args", "parameterStyle", "workingDir")


@dataclass
class Submission:
    document: Document
    # Such as the Secrets in the same file.
    others: list[Document] = field(default_factory=list)

    @classmethod
    def of(cls, what: Trainable | None) -> "Submission":
        if isinstance(what, str | os.PathLike):
            documents = manifest_files.read([os.fspath(what)])
            ours = [each for each in documents if lint.is_ours(each.body)]
            if len(ours) != 1:
                raise InvalidManifest(
                    f"{os.fspath(what)} holds {len(ours)} runs and schedules, and this takes one. "
                    "`trainingrun submit` takes several."
                )
            return cls(ours[0], [each for each in documents if each is not ours[0]])
        body: Obj = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {}}
        if isinstance(what, Mapping) and what.keys() & {"apiVersion", "kind", "spec"}:
            body |= plain(dict(what), "manifest")
        elif isinstance(what, Mapping | Spec):
            body["spec"] = manifest_fields(dict(what) if isinstance(what, Mapping) else _written(what))
        elif what is None or callable(what):
            body["spec"] = {"function": what} if what else {}
        else:
            raise InvalidManifest(
                f"Submit a function, a path, a dict or a Spec, not a {type(what).__name__}."
            )
        return cls(Document(_IN_PYTHON, body))

    @property
    def spec(self) -> Obj:
        if not isinstance(spec := lint.run_spec(self.document.body), dict):
            raise InvalidManifest(f"{self.document.source}: spec must be a map, with at least `image`")
        return spec

    @property
    def metadata(self) -> Obj:
        if not isinstance(metadata := self.document.body.setdefault("metadata", {}), dict):
            raise InvalidManifest(f"{self.document.source}: metadata must be a map with a `name`")
        return metadata

    def override(self, name: str | None, labels: Mapping[str, str] | None, fields: Obj) -> None:
        """Parameters and labels add to the manifest's own, and any other field replaces it."""
        spec, fields = self.spec, manifest_fields(fields)
        if requirements := fields.pop("requirements", None):
            fields["code"] = (fields.get("code") or spec.get("code") or {}) | {"requirements": requirements}
        if given := fields.pop("parameters", None):
            spec["parameters"] = (spec.get("parameters") or {}) | dict(given)
        spec |= fields
        # How the file spelt a value that has been replaced no longer matters.
        replaced = {*fields, *(given or ()), *(labels or ()), *["name"] * bool(name)}
        self.document.typed = {
            at: text for at, text in self.document.typed.items() if replaced.isdisjoint(at)
        }
        if labels:
            self.metadata["labels"] = (self.metadata.get("labels") or {}) | dict(labels)
        if name:
            self.metadata["name"] = name
        elif self.document.source == _IN_PYTHON and not self.metadata.keys() & {"name", "generateName"}:
            hint = re.sub("[^a-z0-9]+", "-", getattr(spec.get("function"), "__name__", "").lower())
            self.metadata["generateName"] = f"{hint[:40].strip('-') or 'run'}-"

    def make_schedule(self, settings: Obj) -> None:
        """A run becomes the template of a schedule that has these settings."""
        body = self.document.body
        if not lint.is_schedule(body):
            template = {"spec": self.spec, "metadata": {"labels": self.metadata.get("labels") or {}}}
            body |= {"kind": names.SCHEDULE_KIND, "spec": {"template": template}}
        body["spec"] |= settings

    def send(self, cluster: Connection, code: Path | None) -> Obj:
        cluster = cluster.within(str(self.metadata.get("namespace") or cluster.namespace))
        layers = installation.default_layers(cluster, installation.find_operator(cluster))
        functions = _pack_functions(self.spec, code, layers)
        body = self.document.body
        self.spec.update(plain(self.spec, "spec"))
        self._check(layers)
        # To the API server, 1.0 in place of the 1 that it stored would be an edit.
        stored = tidy(self.spec)
        self.spec.clear()
        self.spec.update(stored)
        if functions or code:
            if code and not code.is_dir():
                raise InvalidManifest(f"code={str(code)!r} is not a folder.")
            storage = apply_defaults(tidy(self.spec), layers).get("storage", {})
            if "uri" not in storage:
                raise InvalidManifest(
                    "A function or a folder needs storage to travel through. Pass storage={'uri': ...}, "
                    "or put it in the namespace's defaults."
                )
            if code and None not in functions:
                run_code.attach(cluster, body, storage, code)
            for step, function in functions.items():
                with tempfile.TemporaryDirectory() as folder:
                    function.write_to(Path(folder))
                    uri = run_code.upload_alone(cluster, self.spec, storage, Path(folder))
                owner = self.spec if step is None else self.spec["steps"][step]
                owner["code"] = (owner.get("code") or {}) | {"uri": uri}
        else:
            run_code.refuse_to_drop(cluster, body)
        for other in self.others:
            home = (other.body.get("metadata") or {}).get("namespace") or cluster.namespace
            apply_other(cluster.within(home), other.body, dry_run=False)
        return apply_run(cluster, body, dry_run=False)[0]

    def _check(self, layers: list[Obj]) -> None:
        verdict = lint.check(self.document, layers, cluster_decides=True)
        texts = {
            printable(str(each).removeprefix(f"{_IN_PYTHON}:1: {each.severity}: ")): each.severity
            for each in verdict.findings
        }
        if not verdict.valid:
            raise InvalidManifest("\n".join(text for text, severity in texts.items() if severity == "error"))
        for text in texts:
            warnings.warn(text, stacklevel=4)


def _written(spec: Spec) -> Obj:
    return spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _pack_functions(spec: Obj, code: Path | None, layers: list[Obj]) -> dict[int | None, PackagedFunction]:
    """Replaces each `function` in the spec by the fields that call it. The keys are positions of steps."""
    steps = spec.get("steps") if isinstance(spec.get("steps"), list) else []
    owners: dict[int | None, Obj] = {None: spec, **dict(enumerate(steps or ()))}
    owners = {at: each for at, each in owners.items() if isinstance(each, dict) and "function" in each}
    if None in owners and steps:
        raise CannotTravel("A pipeline has no function of its own. Give each step a `function`.")
    shared = plain(dict(spec.get("parameters") or {}), "parameters") if owners else {}
    packed = {}
    for at, owner in owners.items():
        if not callable(function := owner.pop("function")):
            raise CannotTravel(f"`function` must be a Python function, not a {type(function).__name__}.")
        packed[at] = package(function, code)
        sources = [f"code.{key}" for key in owner.get("code") or {} if key != "requirements"]
        if taken := [*(name for name in _SET_FOR_A_FUNCTION if name in owner), *sources]:
            raise CannotTravel(f"A function brings its own {taken[0]}. Remove it.")
        own = plain(dict(owner.get("parameters") or {}), "parameters")
        swept = swept_arguments(owner.get("sweep"))
        if lost := [name for name in own if not is_parameter(own[name]) and is_parameter(shared.get(name))]:
            raise CannotTravel(
                f"The step's {lost[0]} is not a number, a string or a flat list, so the pipeline's would replace "
                f"it. Give {lost[0]} to each step that takes it, and not to the pipeline."
            )
        check_arguments(function, [*own, *swept], shared, bool(owner.get("parametersFrom")))
        settings = (owner, spec, *reversed(layers))
        processes = next((each["processesPerNode"] for each in settings if "processesPerNode" in each), 1)
        floats = {name: value for name, value in swept.items() if value is not None}
        owner |= call_fields(packed[at], shared | own | floats, processes)
        if at is not None and (inherited := (spec.get("code") or {}).get("requirements")):
            owner["code"] = {"requirements": inherited} | (owner.get("code") or {})
    for owner in (spec, *owners.values()) if owners else ():
        given = plain(dict(owner.pop("parameters", None) or {}), "parameters")
        if kept := {name: value for name, value in given.items() if is_parameter(value)}:
            owner["parameters"] = kept
    return packed
