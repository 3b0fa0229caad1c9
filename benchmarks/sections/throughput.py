"""One run at a time, and thousands at once."""

import asyncio
import functools
import itertools
import statistics
from collections import defaultdict

from rig.stage import Stage, each_of, stage
from sections.setting import BUSY, CONTENDERS, QUIET, Bench, writes

# Long enough for a contender to finish what follows the job, so that it does not slow the next.
_BETWEEN_SAMPLES = 0.03
_BETWEEN_PROBES = 0.5
# One burst's time varies by more than the targets' margin. No target rests on the baseline, so it runs once.
_BURST_TURNS = (*("floor", "operator") * 5, "baseline")


async def latency(bench: Bench) -> None:
    """The contenders take turns, each in a namespace of its own, so that all meet the same noise."""
    samples: dict[str, list[float]] = defaultdict(list)
    async with stage(bench.servers.kube) as scene:
        for contender in CONTENDERS:
            await bench.servers.namespace(contender)
            await bench.ready(contender, scene, contender)
        for index, contender in itertools.product(range(max(20, bench.count(100))), CONTENDERS):
            await asyncio.sleep(_BETWEEN_SAMPLES)
            samples[contender].append(1000 * await scene.time_to_job(contender, f"{contender}-{index}"))
    medians = {contender: statistics.median(each) for contender, each in samples.items()}
    bench.report.add("Apply to job created, median, ms", medians, 1.5, relative=True)
    tails = {contender: statistics.quantiles(each, n=20)[-1] for contender, each in samples.items()}
    bench.report.add("Apply to job created, 95th percentile, ms", tails)


async def burst(bench: Bench) -> None:
    """Time and CPU are medians of the turns. Every other figure is a limit, so the worst turn counts."""
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for contender in _BURST_TURNS:
        async with stage(bench.servers.kube) as scene:
            for figure, value in (await _one_burst(bench, scene, contender)).items():
                samples[figure, contender].append(value)
        await bench.clear()
    results: dict[str, dict[str, float]] = defaultdict(dict)
    for (figure, contender), values in samples.items():
        results[figure][contender] = (
            statistics.median(values) if figure in ("seconds", "cpu") else max(values)
        )
    size, add = f"{bench.count(1000):,}", bench.report.add
    add(f"Burst of {size}: until every job exists, s", results["seconds"], 1.25, relative=True)
    add(f"Burst of {size}: CPU over a run's life, ms", results["cpu"], 3, relative=True)
    add(f"Burst of {size}: longest wait in another namespace, s", results["neighbour"], 1)
    add("Writes over a run's life", results["writes"], 7)
    add("Events over a run's life", results["events"], 3)
    add("Reads over a run's life", results["reads"])
    add(f"Peak memory, {size} waiting, MiB", results["waiting"], 100)
    add(f"Peak memory, {size} run to the end, MiB", results["finished"], 100)


async def _one_burst(bench: Bench, scene: Stage, contender: str) -> dict[str, float]:
    """All runs go through each state together, so that no contender can skip one."""
    process, runs = await bench.ready(contender, scene), bench.names("run", 1000)
    audit, cpu, waits = bench.servers.audit(), process.cpu_seconds, []

    async def apply_all() -> float:
        began = asyncio.get_running_loop().time()
        await each_of(runs, lambda name: scene.apply(BUSY, name))
        return await scene.all_reach(runs, "job") - began

    applying = scene.tasks.create_task(apply_all())
    while not applying.done():
        waits.append(await scene.time_to_job(QUIET, f"probe-{len(waits)}"))
        await asyncio.wait([applying], timeout=_BETWEEN_PROBES)
    await each_of(runs, scene.create_pods)
    waiting = process.peak_mib
    for act, phase in ((scene.start, "Running"), (scene.finish, "Succeeded")):
        await each_of(runs, act)
        await scene.all_reach(runs, phase)
    # The probes' timers would keep the baseline busy for ever.
    await (asyncio.sleep(1) if contender == "baseline" else process.settle())
    requests = [each for each in audit.requests() if each.get("objectRef", {}).get("namespace") == BUSY]
    written, events = writes(requests)
    return {
        "seconds": applying.result(),
        "cpu": 1000 * (process.cpu_seconds - cpu) / len(runs),
        "neighbour": max(waits),
        "writes": written / len(runs),
        "events": events / len(runs),
        "reads": sum(each["verb"] in ("get", "list") for each in requests) / len(runs),
        "waiting": waiting,
        "finished": process.peak_mib,
    }


async def flood(bench: Bench) -> None:
    """A small burst before and after the large one, because the machine's speed drifts."""
    costs, seconds = [], []
    for size in (1000, 10_000, 1000):
        async with stage(bench.servers.kube) as scene:
            process, runs = await bench.ready("operator", scene), bench.names("run", size)
            cpu, began = process.cpu_seconds, asyncio.get_running_loop().time()
            await each_of(runs, functools.partial(_apply, scene))
            seconds.append(await scene.all_reach(runs, "job") - began)
            await process.settle()
            costs.append((process.cpu_seconds - cpu) / len(runs))
        await bench.clear()
    title, growth = f"Burst of {bench.count(10_000):,}", costs[1] / statistics.mean(costs[::2]) - 1
    bench.report.add(f"{title}: until every job exists, s", {"operator": seconds[1]})
    bench.report.add(
        f"{title}: growth of a run's CPU over the burst of a tenth, %", {"operator": 100 * growth}, 20
    )


async def _apply(scene: Stage, name: str) -> None:
    await scene.apply(BUSY, name)
