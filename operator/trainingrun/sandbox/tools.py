"""The cluster's programs, installed from conda-forge once per user."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from trainingrun.sandbox import SandboxError

KUBERNETES_VERSION = "1.34.3"

SANDBOX_SPECS = (
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    "kubernetes-helm 4.2.*",
    "etcd 3.4.*",
    "seaweedfs 4.18.*",
)


def cache_dir() -> Path:
    if chosen := os.environ.get("TRAININGRUN_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainingrun"


def ensure_tools(
    specs: Sequence[str] = SANDBOX_SPECS, announce: Callable[[str], object] = lambda _: None
) -> Path:
    """Return the `bin` folder of a conda prefix that holds `specs`, installing them if need be.

    Each list of specs gets its own prefix, and all share one package cache. Concurrent callers wait
    for the first, and an interrupted installation is started again.
    """
    digest = hashlib.sha256("\n".join([platform.machine(), *sorted(specs)]).encode()).hexdigest()
    prefix = cache_dir() / f"tools-{digest[:12]}"
    receipt = prefix / ".complete"
    if receipt.exists():
        return prefix / "bin"
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        lock = (cache_dir() / "tools.lock").open("w")
    except OSError as error:
        raise SandboxError(
            f"cannot write to {cache_dir()} ({error.strerror}): set TRAININGRUN_CACHE_DIR to another folder"
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not receipt.exists():
            announce(f"Downloading Kubernetes and its tools into {prefix} (once, about 1 GB)")
            shutil.rmtree(prefix, ignore_errors=True)
            receipt.write_text(asyncio.run(_install(specs, prefix)))
    return prefix / "bin"


async def _install(specs: Sequence[str], prefix: Path) -> str:
    from rattler import Gateway, VirtualPackage, install, solve

    try:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=cache_dir() / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(
            f"cannot install {', '.join(specs)} from conda-forge for {platform.system()} "
            f"{platform.machine()}; check the network and the free disk space: {error}"
        ) from error
    return "".join(sorted(f"{record.name.normalized} {record.version}\n" for record in records))
