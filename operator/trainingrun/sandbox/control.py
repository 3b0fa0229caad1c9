"""Starting and stopping a sandbox from outside."""

import fcntl
import importlib.util
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from trainingrun.sandbox import SandboxError
from trainingrun.sandbox.layout import Layout, State
from trainingrun.sandbox.tools import ensure_tools

Announce = Callable[[str], object]

_MODULES = ("cryptography", "mlflow", "psutil", "rattler")
# These would point the sandbox's servers at the caller's own cluster, MLflow or cloud account.
_FOREIGN = ("AWS_", "MLFLOW_", "KUBE", "ETCD_", "WEED_", "TRAININGRUN_OPERATOR_KUBECONFIG")


def up(root: Path, announce: Announce, *, operator: bool = True, stand_in: bool = True) -> Layout:
    """Start a sandbox that lives until `down`, and return when it is ready."""
    _check_machine()
    layout = Layout(root)
    flags = ["operator"] * operator + ["stand-in"] * stand_in
    with _supervised(layout, ensure_tools(announce=announce), flags, {}, announce):
        return layout


@contextmanager
def temporary(announce: Announce, settings: Mapping[str, str]) -> Iterator[Layout]:
    """A sandbox that ends with the block, or with this process however it dies."""
    _check_machine()
    tools = ensure_tools(announce=announce)
    layout = Layout(Path(tempfile.mkdtemp(prefix="trainingrun-")))
    with _supervised(layout, tools, ["operator", "stand-in", "temporary"], settings, announce):
        yield layout


def down(root: Path) -> bool:
    """End every process of the sandbox and delete its data. Returns whether there was one."""
    layout = Layout(root)
    if (state := layout.read_state()) is None:
        return False
    import psutil

    from trainingrun.sandbox.processes import SANDBOX_MARK, kill_all, marked

    with suppress(OSError, ValueError, psutil.Error):
        supervisor = psutil.Process(int(layout.lock.read_text()))
        if supervisor.environ().get(SANDBOX_MARK) == state.id:  # else its number has been reused
            supervisor.terminate()
            with layout.lock.open() as lock:
                _wait_for_lock(lock)
    if survivors := kill_all(lambda: marked(SANDBOX_MARK, state.id)):
        raise SandboxError(f"processes {survivors} survived SIGKILL; run `down` again once they are gone")
    layout.clear()
    return True


def _wait_for_lock(lock: IO[str], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not _take(lock) and time.monotonic() < deadline:
        time.sleep(0.05)


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _check_machine() -> None:
    if sys.platform != "linux":
        raise SandboxError("the sandbox runs only on Linux; use a Linux container or virtual machine")
    if missing := [name for name in _MODULES if importlib.util.find_spec(name) is None]:
        raise SandboxError(
            f"the sandbox needs {', '.join(missing)}: install trainingrun with the extra [sandbox]"
        )


def _claim(layout: Layout) -> IO[str]:
    """Take the folder. The supervisor inherits the lock, so it is held exactly as long as that lives."""
    try:
        layout.root.mkdir(parents=True, exist_ok=True)
        if not layout.lock.exists() and any(layout.root.iterdir()):
            raise SandboxError(f"{layout.root} holds other files: name a new or empty folder")
        lock = layout.lock.open("a+")
    except OSError as error:
        raise SandboxError(f"cannot use {layout.root} as a folder: {error.strerror}") from error
    if not _take(lock):
        lock.close()
        raise SandboxError(
            f"a sandbox is already running in {layout.root}: stop it with `trainingrun sandbox down`, "
            "or name another folder"
        )
    lock.truncate(0)
    down(layout.root)  # what a killed supervisor or a reboot left
    for folder in (layout.logs, layout.data):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700)
    return lock


def _make_scratch() -> str:
    """A folder for pods. Their paths end up in shell commands and socket names: keep it short and plain."""
    usual = os.path.realpath(tempfile.gettempdir())
    return tempfile.mkdtemp(prefix="pods-", dir=usual if re.fullmatch(r"[\w/.-]{1,40}", usual) else "/tmp")


@contextmanager
def _supervised(
    layout: Layout, tools: Path, flags: list[str], settings: Mapping[str, str], announce: Announce
) -> Iterator[None]:
    """Enter once the sandbox is ready. A temporary one, or one that never was, ends with the block."""
    from trainingrun.sandbox.processes import SANDBOX_MARK

    with _claim(layout) as lock, layout.log("supervisor").open("ab") as log:
        state = State(secrets.token_hex(16), _make_scratch(), "temporary" in flags)
        layout.state.write_text(json.dumps(asdict(state)))
        layout.pods.symlink_to(state.scratch)
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_FOREIGN) or name.endswith("_CA_BUNDLE")
        }
        if crds := env.get("TRAININGRUN_KUBEFLOW_CRDS"):
            env["TRAININGRUN_KUBEFLOW_CRDS"] = str(Path(crds).absolute())
        bypass = ",".join(filter(None, ["127.0.0.1,localhost", env.get("no_proxy") or env.get("NO_PROXY")]))
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "trainingrun.sandbox.supervisor", layout.root, tools, *flags],
            env={**settings, **env, "no_proxy": bypass, "NO_PROXY": bypass, SANDBOX_MARK: state.id},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(supervisor.pid))
    assert supervisor.stdin and supervisor.stdout
    with supervisor.stdin, supervisor.stdout:
        lives_on = False
        try:
            _follow(supervisor.stdout, layout, announce)
            if not state.temporary:
                lives_on = bool(supervisor.stdin.write(b"x"))
            yield
        finally:
            if not lives_on:
                down(layout.root)
                supervisor.wait()


def _follow(reports: IO[bytes], layout: Layout, announce: Announce) -> None:
    for line in reports:
        match json.loads(line):
            case {"progress": text}:
                announce(text)
            case {"error": text}:
                raise SandboxError(text)
            case {"ready": _}:
                return
    raise SandboxError(f"the sandbox stopped while starting; see {layout.log('supervisor')}")
