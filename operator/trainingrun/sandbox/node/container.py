"""A container through its waits, lives and restarts, and the status that a kubelet would report."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress

from trainingrun.sandbox.kube import EventRecorder, Object, SandboxApiError, now
from trainingrun.sandbox.node import images
from trainingrun.sandbox.node.launch import Surroundings
from trainingrun.sandbox.node.logs import Log
from trainingrun.sandbox.node.process import ContainerProcess, Launch
from trainingrun.sandbox.node.sources import NotYet, quantity

RETRY_SECONDS = 2
MIN_GRACE_SECONDS = 2


async def first(*events: asyncio.Event, seconds: float | None = None) -> None:
    """Wait for any of the events, or until the time is up."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class NodeContainer:
    def __init__(
        self,
        spec: Object,
        pod: Object,
        around: Surroundings,
        recorder: EventRecorder,
        changed: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.is_init = spec in pod.get("initContainers", [])
        self.is_sidecar = self.is_init and spec.get("restartPolicy") == "Always"
        self._policy = spec.get("restartPolicy", pod["restartPolicy"])
        if self.is_init and not self.is_sidecar and self._policy == "Always":
            self._policy = "OnFailure"
        self._grace = pod["terminationGracePeriodSeconds"]
        self._around = around
        self._recorder = recorder
        self._changed = changed
        self._process: ContainerProcess | None = None
        self._task: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()
        self.started = asyncio.Event()
        self.done = asyncio.Event()
        self.log: Log | None = None
        self.previous_log: Log | None = None
        reason = "PodInitializing" if pod.get("initContainers") else "ContainerCreating"
        self.status: Object = {"name": self.name, "image": spec["image"], "imageID": "", "restartCount": 0}
        self.status |= {"state": {"waiting": {"reason": reason}}, "ready": False, "started": False}

    @property
    def exit_code(self) -> int | None:
        ended = self.status["state"].get("terminated")
        return int(ended["exitCode"]) if ended else None

    @property
    def running(self) -> ContainerProcess | None:
        return self._process if "running" in self.status["state"] else None

    def _report(self, **fields: object) -> None:
        if not fields.items() <= self.status.items():
            self.status |= fields
            self._changed()

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self.done.set())

    async def stop(self, seconds: float) -> None:
        self._stopping.set()
        if self._task:
            if self._process:
                self._process.signal(signal.SIGTERM)
            await first(self.done, seconds=max(seconds, MIN_GRACE_SECONDS))
            self.kill()
            await self._task

    def kill(self) -> None:
        if self._process:
            self._process.signal(signal.SIGKILL)

    def abandon(self) -> None:
        """What a kubelet reports for a container that a deleted pod never started."""
        if "waiting" in self.status["state"]:
            message = "The container could not be located when the pod was terminated"
            ended = {"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message}
            self._report(state={"terminated": ended})

    async def _run(self) -> None:
        delay = 0
        while launch := await self._prepare():
            if self.log:
                self._report(restartCount=self.status["restartCount"] + 1)
            ended = await self._live(launch)
            succeeded = ended["exitCode"] == 0
            ready = succeeded and self.is_init and not self.is_sidecar
            self._report(state={"terminated": ended}, started=False, ready=ready)
            if (
                self._stopping.is_set()
                or self._policy == "Never"
                or (self._policy == "OnFailure" and succeeded)
            ):
                return
            waiting = {
                "reason": "CrashLoopBackOff",
                "message": f"back-off {delay}s restarting failed container={self.name}",
            }
            self._report(state={"waiting": waiting}, lastState={"terminated": ended})
            await first(self._stopping, seconds=delay)
            delay = min(max(2 * delay, 10), 300)
        if last := self.status.get("lastState"):
            self._report(state=last)

    async def _prepare(self) -> Launch | None:
        """Wait until the container can start; None if it is stopped first."""
        image, tried = self.spec["image"], False
        while not self._stopping.is_set():
            if error := images.pull_error(image):
                reason, message = error
                if reason == "ErrImagePull" and tried:
                    reason, message = (
                        "ImagePullBackOff",
                        f'Back-off pulling image "{image}": {reason}: {message}',
                    )
            else:
                try:
                    launch = await self._around.prepare(self.spec)
                    return None if self._stopping.is_set() else launch
                except (NotYet, SandboxApiError, OSError, ValueError) as cause:
                    reason, message = "CreateContainerConfigError", str(cause)
            state = {"waiting": {"reason": reason, "message": message}}
            if state != self.status["state"]:
                self._report(state=state)
                await self._recorder.record("Warning", "Failed", f"Error: {reason if error else message}")
                if reason == "ImagePullBackOff":
                    await self._recorder.record("Normal", "BackOff", f'Back-off pulling image "{image}"')
            tried = True
            await first(self._stopping, seconds=RETRY_SECONDS)
        return None

    async def _live(self, launch: Launch) -> Object:
        self.previous_log, self.log = self.log, Log()
        process, began = ContainerProcess(launch, self.log), now()
        self._report(containerID=f"sandbox://{process.id}")
        try:
            await process.start()
        except (OSError, ValueError) as error:
            message = _start_error(launch.command[0], error)
            times = {"startedAt": "1970-01-01T00:00:00Z", "finishedAt": now()}
            return {"exitCode": 128, "reason": "StartError", "message": message} | times
        self._process = process
        if self._stopping.is_set():
            process.signal(signal.SIGTERM)
        self._report(state={"running": {"startedAt": began}})
        watchers = [asyncio.create_task(self._probe(process, launch.probes))]
        if limit := self.spec.get("resources", {}).get("limits", {}).get("memory"):
            watchers.append(asyncio.create_task(process.enforce_memory(quantity(limit) or float("inf"))))
        code = await process.wait()
        for watcher in watchers:
            watcher.cancel()
        text = b""
        with suppress(OSError):
            text = launch.message_file.read_bytes()[-4096:]
        if not text and code and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            text = self.log.tail(80)[-2048:]
        return {
            "exitCode": code,
            "reason": "OOMKilled" if process.out_of_memory else "Error" if code else "Completed",
            "message": text.decode(errors="replace"),
            "startedAt": began,
            "finishedAt": now(),
        }

    async def _probe(self, process: ContainerProcess, probes: dict[str, Object]) -> None:
        async def reaches(kind: str, *wanted: bool) -> bool:
            """Repeat a probe until it has given one of the wanted verdicts often enough in a row."""
            probe, verdict, streak = probes[kind], False, 0
            while True:
                passed = await process.passes(probe)
                verdict, streak = passed, streak + 1 if passed == verdict else 1
                if passed in wanted and streak >= probe["successThreshold" if passed else "failureThreshold"]:
                    return passed
                await asyncio.sleep(probe["periodSeconds"])

        async def fail(kind: str) -> None:
            if kind == "postStart":
                await self._recorder.record("Warning", "FailedPostStartHook", "PostStartHook failed")
            else:
                await self._recorder.record("Warning", "Unhealthy", f"{kind.capitalize()} probe failed")
            process.signal(signal.SIGTERM)
            await asyncio.sleep(self._grace)
            process.signal(signal.SIGKILL)

        async def watch(kind: str) -> None:
            await asyncio.sleep(probes[kind].get("initialDelaySeconds", 0))
            while kind == "readiness":
                self._report(ready=await reaches(kind, not self.status["ready"]))
            await reaches(kind, False)
            await fail(kind)

        if "postStart" in probes and not await process.passes(probes["postStart"]):
            return await fail("postStart")
        if "startup" in probes:
            await asyncio.sleep(probes["startup"].get("initialDelaySeconds", 0))
            if not await reaches("startup", True, False):
                return await fail("startup")
        self._report(started=True, ready="readiness" not in probes and (self.is_sidecar or not self.is_init))
        self.started.set()
        await asyncio.gather(*(watch(kind) for kind in probes.keys() - {"postStart", "startup"}))
        return None


def _start_error(program: str, error: Exception) -> str:
    if not isinstance(error, FileNotFoundError):
        cause = str(getattr(error, "strerror", error)).lower()
    elif "/" in program:
        cause = f"stat {program}: no such file or directory"
    else:
        cause = "executable file not found in $PATH"
    return f'unable to start container process: exec: "{program}": {cause}: unknown'
