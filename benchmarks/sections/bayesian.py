"""What choosing a Bayesian sweep's last trials, of 1,000, costs the operator and another namespace."""

import asyncio
import itertools
import json
import random
import statistics
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from rig.stage import LABEL_STORED, Stage, run_path, stage
from sections.setting import BUSY, QUIET, Bench
from sections.tracking import open_run, tracked
from trainingrun.api import names
from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.expand.children import child_name
from trainingrun.expand.search_space import SearchSpace
from trainingrun.sandbox.kube import MERGE, Object

_NAME = "search"
_MEASURED = 10
_BETWEEN_PROBES = 0.05
_SEARCH = {
    "strategy": "Bayesian",
    "parameters": [{"name": f"x{n}", "min": 0.0001, "max": 0.1, "scale": "Log"} for n in range(6)],
    "objective": {"metric": "accuracy"},
}


async def choosing(bench: Bench) -> None:
    total, add = max(bench.count(1000), 3 * _MEASURED), bench.report.add
    numbers, quiet, busy, waits = itertools.count(), [], [], []

    async def probe() -> float:
        await asyncio.sleep(_BETWEEN_PROBES)
        return await scene.time_to_job(QUIET, f"probe-{next(numbers)}")

    async with stage(bench.servers.kube) as scene:
        operator = await bench.ready("operator", scene)
        await scene.apply(BUSY, _NAME, tracked(bench.servers.mlflow) | {"sweep": _SEARCH | {"maxTrials": 1}})
        await scene.reached(_NAME, "Pending")
        uid = scene.runs[_NAME]["metadata"]["uid"]
        trials = [child_name(_NAME, uid, f"1-{index}") for index in range(total)]
        await _train(bench, scene, trials[0])
        await scene.finish(trials[0])
        await scene.reached(_NAME, "receipt")
        await bench.store.put(_copies(scene.runs[trials[0]], trials[: total - _MEASURED]))
        await _skip_to(scene, total - _MEASURED)
        await operator.settle()
        process = psutil.Process(operator.pid)
        add("Sampler processes before a trial needs one", len(process.children()), 0)

        sweep = {"spec": {"sweep": {"maxTrials": total}}}
        await scene.kube.call("PATCH", run_path(BUSY, _NAME), sweep, MERGE)
        for name in trials[-_MEASURED:]:
            began, before = time.monotonic(), len(busy)
            while name not in scene.jobs or len(busy) == before:
                busy.append(await probe())
            waits.append(await scene.reached(name, "job") - began)
            await _train(bench, scene, name)
            quiet += [await probe() for _ in range(len(busy) - before)]
            sampler = sum(child.memory_info().rss for child in process.children()) / 2**20
            await scene.finish(name)
        await scene.reached(trials[-1], "receipt")
        status = (await scene.kube.call("GET", run_path(BUSY, _NAME)))["status"]
        title, usual = f"Bayesian sweep of {total:,}", statistics.median(quiet)
        add(f"{title}: another run's delay while a trial is chosen, longest, s", max(busy) - usual, 0.1)
        add(f"{title}: the same, median of {len(busy)}, s", statistics.median(busy) - usual)
        add(f"{title}: the same while none is chosen, longest, s", max(quiet) - usual)
        add(f"{title}: a trial's end to the next one's job, median, s", statistics.median(waits))
        add(f"{title}: status, KiB", len(json.dumps(status, separators=(",", ":"))) / 1024)
        add(f"{title}: the sampler's memory, MiB", sampler)
        mapped = Path(f"/proc/{operator.pid}/maps").read_text().splitlines()
        add(f"{title}: NumPy's files in the operator's memory", sum("/numpy" in line for line in mapped), 0)


async def _train(bench: Bench, scene: Stage, name: str) -> None:
    await scene.bring_up(name)
    await bench.trainer.log(await open_run(bench, scene, name), accuracy=0.5)


def _copies(first: Object, trials: list[str]) -> Iterator[Object]:
    for index, name in enumerate(trials[1:], 1):
        text = json.dumps(first).replace(trials[0], name).replace(first["metadata"]["uid"], str(uuid.uuid4()))
        copy = json.loads(text)
        copy["metadata"]["labels"] |= {names.LABEL_TRIAL: str(index), LABEL_STORED: "true"}
        yield copy


async def _skip_to(scene: Stage, count: int) -> None:
    """Gives the sweep the status that it would have after this many trials, with made-up values and scores."""
    status, chance = SweepStatus.model_validate(scene.runs[_NAME]["status"]["sweep"]), random.Random(0)
    space = SearchSpace(Sweep.model_validate(_SEARCH | {"maxTrials": count}).parameters)
    for index in range(1, count):
        status = status.replace(
            points=status.points + space.pack(chance.randrange(space.size)),
            scores=status.scores_with(index, chance.random() / 2),
        )
    body = {"status": {"sweep": status.replace(trials="s" * count, succeeded=count).to_json()}}
    await scene.kube.call("PATCH", f"{run_path(BUSY, _NAME)}/status", body, MERGE)
