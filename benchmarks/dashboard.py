"""Measures the dashboard in Chromium, and the import of the package.

docs/reference/performance.md has the method. Exits with 1 if a target is missed.
"""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path

from playwright.async_api import Page, async_playwright

from rig.servers import run, servers
from rig.stage import run_path
from sections.report import BenchReport
from sections.setting import BUSY, Bench
from trainingrun import Client
from trainingrun.api import names

RUNS, POINTS, LOG_LINES = 10_000, 1_000_000, 1_000_000
# What a person would call frozen.
_FROZEN_SECONDS = 1
_TRIES = 5
_NOTE_LONG_TASKS = """
window.longest = 0;
new PerformanceObserver((tasks) => {
  for (const task of tasks.getEntries()) window.longest = Math.max(window.longest, task.duration);
}).observe({ type: "longtask", buffered: true });
"""


async def seconds(*steps: Awaitable[object]) -> float:
    began = time.monotonic()
    for step in steps:
        await step
    return time.monotonic() - began


async def shows(page: Page, selector: str, text: str = "") -> None:
    """Looks at every frame, whereas Playwright's own waits back off."""
    found = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    await page.wait_for_function(found, arg=[selector, text], timeout=300_000)


@contextlib.asynccontextmanager
async def dashboard(kubeconfig: object) -> AsyncIterator[str]:
    flags = ["ui", "--no-browser", f"--kubeconfig={kubeconfig}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "AWS_"))}
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "trainingrun",
        *flags,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=env,
    )
    assert process.stdout
    try:
        yield (await process.stdout.readline()).decode().strip()
    finally:
        process.terminate()
        await process.wait()


async def many_runs(page: Page, report: BenchReport) -> None:
    async with servers(False, None) as rig:
        bench = Bench(rig, 1)
        await bench.prepare()
        await bench.store.put(
            map(_with_metrics, (r for r in bench.finished_runs(range(RUNS)) if r["kind"] == names.KIND))
        )
        async with dashboard(rig.layout.kubeconfig) as address:
            first = await seconds(page.goto(address), shows(page, "#list tbody tr"))
            report.add("A new server: the first rows, s", first, 2)
            report.add(
                "A new server: all 10,000 read, s", first + await seconds(shows(page, "#position", "10,000"))
            )
            opened, searched, sorted_, changed = [], [], [], []
            for turn in range(_TRIES):
                opened.append(await seconds(page.goto(address), shows(page, "#position", "10,000")))
                sorted_.append(
                    await seconds(
                        page.select_option("#choose-metric", "score"),
                        shows(page, "#list tbody tr", "done-9999"),
                    )
                )
                patch = {"status": {"summary": f"changed-{turn}"}}
                write = rig.kube.call(
                    "PATCH", run_path(BUSY, "done-9999") + "/status", patch, "application/merge-patch+json"
                )
                changed.append(await seconds(write, shows(page, "#list", f"changed-{turn}")))
                searched.append(
                    await seconds(
                        page.fill("#search", "done-4242"), shows(page, "#list tbody tr", "done-4242")
                    )
                )
            for title, times in [
                ("Opening the list", opened),
                ("Sorting by a metric", sorted_),
                ("Searching", searched),
                ("A change shows", changed),
            ]:
                report.add(f"{title}, slowest of {_TRIES}, s", max(times), 2)
            report.add(
                "Opening the GPUs, s",
                await seconds(page.goto(address.replace("/?", "/gpus?")), shows(page, "#namespaces")),
            )
            await page.goto("about:blank")


def _with_metrics(body: dict) -> dict:
    score = body["metadata"]["name"].removeprefix("done-")
    body["status"]["tracking"] = {"runId": "none", "metrics": {"score": score, "loss": "0.5"}}
    return body


async def large_run(page: Page, report: BenchReport) -> None:
    script = f"import mlflow; mlflow.log_metric('loss', 1)\nfor n in range({LOG_LINES}): print(f'{{n:>99}}')"
    with Client.local() as client:
        large = client.submit(name="large", command=["python", "-c", script])
        await asyncio.to_thread(large.wait, 600, progress=False)
        assert large.status.tracking and client.kubeconfig
        _log_points(Path(client.kubeconfig).parent / "data" / "mlflow.db", large.status.tracking.run_id)
        async with dashboard(client.kubeconfig) as address:
            for title, below, selector, text in [
                ("A curve of a million points", "", ".scatterlayer .trace", ""),
                ("A log of 100 MB, its last 5,000 lines", "/logs", "#log", str(LOG_LINES - 1)),
            ]:
                target = address.replace("/?", f"/runs/default/large{below}?lines=5000&")
                report.add(
                    f"{title}: shown, s", await seconds(page.goto(target), shows(page, selector, text))
                )
                await page.evaluate(
                    "new Promise((done) => requestAnimationFrame(() => requestIdleCallback(done)))"
                )
                report.add(
                    f"{title}: the page's longest task, s",
                    await page.evaluate("longest") / 1000,
                    _FROZEN_SECONDS,
                )
            began = time.monotonic()
            async with page.expect_download() as download:
                await page.get_by_text("Download all").click()
            size = (await (await download.value).path()).stat().st_size
            report.add(f"Downloading that log ({size / 1e6:.0f} MB), s", time.monotonic() - began)


def _log_points(database: Path, run_id: str) -> None:
    """Straight into MLflow's database, as its API would take many minutes."""
    now = int(time.time() * 1000)
    rows = ((1 / (1 + step / 1e5), now + step, run_id, step) for step in range(1, POINTS))
    insert = (
        "INSERT INTO metrics (key, value, timestamp, run_uuid, step, is_nan) VALUES ('loss', ?, ?, ?, ?, 0)"
    )
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as base, base:
        base.executemany(insert, rows)


def import_seconds(statement: str) -> float:
    timed = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(_TRIES)
    )


async def measure() -> int:
    report = BenchReport()
    report.add("import trainingrun, s", import_seconds("import trainingrun"), 0.1)
    report.add("from trainingrun import Client, s", import_seconds("from trainingrun import Client"))
    async with async_playwright() as playwright:
        offline = [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-quic",
            "--disable-gpu",
        ]
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = await browser.new_page()
        await page.add_init_script(_NOTE_LONG_TASKS)
        try:
            await many_runs(page, report)
            await large_run(page, report)
        finally:
            print(report.table())
    return int(any(figure.met is False for figure in report.figures))


if __name__ == "__main__":
    sys.exit(run(measure()) if shutil.which("chromium") else "This needs chromium on PATH.")
