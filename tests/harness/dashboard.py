"""`trainingrun ui` as a process, and Chromium to look at it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.cluster import TRAININGRUN
from harness.waiting import DEADLINE

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def dashboard(kubeconfig: Path, *flags: str, **env: str) -> Iterator[str]:
    """Yields the address that it prints."""
    command = [*TRAININGRUN, "ui", "--no-browser", f"--kubeconfig={kubeconfig}", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | env) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def browser_page() -> Iterator:
    """Fails at the end if the page logged an error, opened an alert, or asked anything of another server."""
    from playwright.sync_api import expect, sync_playwright

    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        offline = [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-quic",
            "--disable-gpu",
        ]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=offline).new_page()
        page.set_default_timeout(DEADLINE * 1000)
        page.errors, servers = [], set()
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("dialog", lambda dialog: (page.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: servers.add(request.url.split("/")[2]))
        yield page
    assert page.errors == []
    assert len(servers) == 1
