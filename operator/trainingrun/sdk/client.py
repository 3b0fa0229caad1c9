"""`trainingrun.Client`."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.schedule import ScheduleSpec
from trainingrun.client import schedules
from trainingrun.client.cluster import Connection
from trainingrun.client.runs import RunView, get_run, list_runs
from trainingrun.client.text import one_line
from trainingrun.errors import InvalidManifest, TrainingRunError
from trainingrun.manifest import lint
from trainingrun.sdk.fields import manifest_fields
from trainingrun.sdk.run import RunHandle, RunList
from trainingrun.sdk.schedule import ScheduleHandle
from trainingrun.sdk.submission import Submission, Trainable

# A folder to upload, or the spec's `code`.
CodeArgument = str | os.PathLike[str] | Mapping[str, Any] | None
_SANDBOX_IMAGE = "trainingrun/trainer"
_SCHEDULE_FIELDS = {field.alias for field in ScheduleSpec.model_fields.values()} - {"template"}


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


class Client:
    """Submits and finds runs. It logs in as kubectl does, or with the pod's account."""

    def __init__(
        self,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self.kubeconfig = os.fspath(kubeconfig) if kubeconfig else None
        self._cluster = Connection(
            kubeconfig=self.kubeconfig, context=context, namespace=namespace, on_delay=_say
        )
        self._stop_sandbox: Callable[[], object] | None = None

    @classmethod
    def local(cls) -> Self:
        """Starts a sandbox, in which this Python stands in for every image. It ends with `close` or the process."""
        from trainingrun.sandbox import SandboxError, control

        _say("Starting a local cluster, MLflow and S3")
        with ExitStack() as stack:
            try:
                layout = stack.enter_context(control.temporary(_say, {"TRAININGRUN_POLL_INTERVAL": "1s"}))
            except SandboxError as error:
                raise TrainingRunError(str(error)) from error
            client = cls(kubeconfig=layout.kubeconfig)
            client._cluster.isolated = True
            # Tied to the module and not the client, whose runs' handles may outlive it.
            client._stop_sandbox = weakref.finalize(control, stack.pop_all().close)
        _say(f"To see its runs in a browser: trainingrun ui --kubeconfig {layout.kubeconfig}")
        return client

    @property
    def namespace(self) -> str:
        return self._cluster.namespace

    def close(self) -> None:
        """Stops the sandbox of `Client.local()` and deletes its data. Runs on any other cluster go on."""
        if self._stop_sandbox:
            self._stop_sandbox()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of namespace {self.namespace} at {self._cluster.host}>"

    def submit(
        self,
        what: Trainable | None = None,
        /,
        *,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        code: CodeArgument = None,
        labels: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> RunHandle:
        """Starts a run of a function or a manifest, and returns at once.

        `fields` are those of the spec, such as `image`, `nodes`, `sweep` or `steps`, and `requirements`.
        Without a name each call makes a new run. With one, the same submission trains only once.
        """
        submission = self._prepare(what, name, code, labels, fields | {"parameters": parameters})
        if lint.is_schedule(submission.document.body):
            raise InvalidManifest("This is a TrainingSchedule. Pass it to `schedule` in place of `submit`.")
        return self._handle(RunView(submission.send(self._cluster, _folder(code))))

    def schedule(
        self,
        what: Trainable | None = None,
        cron: str | None = None,
        /,
        *,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        code: CodeArgument = None,
        labels: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> ScheduleHandle:
        """Like `submit`, at each time of `cron`. `fields` may also be a schedule's, such as `time_zone`."""
        settings = manifest_fields(fields | ({"schedule": cron} if cron else {}), ScheduleSpec)
        of_run = {key: settings.pop(key) for key in settings.keys() - _SCHEDULE_FIELDS}
        submission = self._prepare(what, name, code, labels, of_run | {"parameters": parameters})
        if not submission.metadata.get("name"):
            raise InvalidManifest(
                "A schedule needs a `name`, so that running this again makes no second one."
            )
        submission.make_schedule(settings)
        return ScheduleHandle(
            self._cluster, schedules.ScheduleView(submission.send(self._cluster, _folder(code)))
        )

    def get(self, name: str) -> RunHandle:
        return self._handle(get_run(self._cluster, name))

    def get_schedule(self, name: str) -> ScheduleHandle:
        return ScheduleHandle(self._cluster, schedules.get_schedule(self._cluster, name))

    def list_schedules(
        self, selector: str | None = None, *, all_namespaces: bool = False
    ) -> list[ScheduleHandle]:
        found = schedules.list_schedules(self._cluster, selector, all_namespaces)
        return [ScheduleHandle(self._cluster, each) for each in found]

    def _prepare(
        self,
        what: Trainable | None,
        name: str | None,
        code: CodeArgument,
        labels: Mapping[str, str] | None,
        fields: Obj,
    ) -> Submission:
        submission = Submission.of(what)
        submission.override(
            name, labels, fields | ({"code": dict(code)} if isinstance(code, Mapping) else {})
        )
        if self._stop_sandbox:
            submission.spec.setdefault("image", _SANDBOX_IMAGE)
        return submission

    def _handle(self, run: RunView) -> RunHandle:
        return RunHandle(self._cluster, run)

    def list(
        self, selector: str | None = None, *, all_namespaces: bool = False, children: bool = False
    ) -> RunList:
        """Oldest first. `selector` is one of labels, like `team=vision`. `children` adds steps and trials."""
        wanted = ",".join(filter(None, [selector, None if children else f"!{names.LABEL_PARENT_UID}"]))
        runs = list_runs(self._cluster, wanted or None, all_namespaces)
        return RunList(
            map(self._handle, sorted(runs, key=lambda run: run.body["metadata"]["creationTimestamp"]))
        )


def _folder(code: CodeArgument) -> Path | None:
    return Path(code).expanduser() if isinstance(code, str | os.PathLike) else None
