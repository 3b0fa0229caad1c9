"""Pipelines and sweeps."""

import json
import time
from itertools import pairwise

from rig.stage import PLAIN, stage
from sections.setting import BUSY, Bench
from sections.tracking import open_run, tracked
from trainingrun.expand.children import child_name


async def pipeline(bench: Bench) -> None:
    """From the end of a step's pod to the next step's job, with the results read from MLflow between."""
    steps = [f"step-{index}" for index in range(11)]
    chain = [{"name": steps[0]}, *({"name": name, "after": [before]} for before, name in pairwise(steps))]
    async with stage(bench.servers.kube) as scene:
        await bench.ready("operator", scene)
        await scene.apply(BUSY, "chain", tracked(bench.servers.mlflow) | {"steps": chain})
        await scene.reached("chain", "Pending")
        uid, ended, delays = scene.runs["chain"]["metadata"]["uid"], None, []
        for name in (child_name("chain", uid, step) for step in steps):
            started = await scene.reached(name, "job")
            delays += [started - ended] if ended else []
            await scene.bring_up(name)
            await bench.trainer.log(await open_run(bench, scene, name), loss=0.5)
            ended = time.monotonic()
            await scene.finish(name)
        await scene.reached("chain", "Succeeded")
    bench.report.add("A step's end to the next step's job, slowest of 10, s", max(delays), 1)


async def sweep(bench: Bench) -> None:
    trials, sizes = bench.count(500), []
    search = {
        "strategy": "Random",
        "parameters": [{"name": "lr", "min": 0.0001, "max": 0.1, "scale": "Log"}],
        "objective": {"metric": "accuracy", "direction": "Maximize"},
        "maxTrials": trials,
        "parallelism": 16,
    }

    async def train(name: str) -> None:
        await scene.bring_up(name)
        await bench.trainer.log(await open_run(bench, scene, name), accuracy=len(sizes) / 1e5)
        await scene.finish(name)

    def observe(run: dict) -> None:
        if run["metadata"]["name"] == "search":
            sizes.append(len(json.dumps(run.get("status"), separators=(",", ":"))))

    async with stage(bench.servers.kube) as scene:
        operator = await bench.ready("operator", scene)
        scene.on_run, scene.on_job = observe, lambda name: scene.tasks.create_task(train(name))
        spec = tracked(bench.servers.mlflow) | {"parameters": {"epochs": PLAIN["parameters"]["epochs"]}}
        cpu = operator.cpu_seconds
        await scene.apply(BUSY, "search", spec | {"sweep": search})
        await scene.reached("search", "Succeeded")
        if (done := scene.runs["search"]["status"]["sweep"]["succeeded"]) != trials:
            raise RuntimeError(f"only {done} of {trials} trials succeeded")
        bench.report.add(f"Sweep of {trials}: largest status, KiB", max(sizes) / 1024, 8)
        bench.report.add(f"Sweep of {trials}: CPU a trial, ms", 1000 * (operator.cpu_seconds - cpu) / trials)
