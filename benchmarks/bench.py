"""Measures the operator on a real API server and MLflow, beside a bare client and ordinary kopf.

docs/reference/performance.md has the method. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from rig.servers import run, servers
from sections import bayesian, families, history, schedules, throughput, tracking
from sections.setting import Bench

# The section that leaves the most behind comes last.
SECTIONS = {
    "latency": throughput.latency,
    "burst": throughput.burst,
    "flood": throughput.flood,
    "few": tracking.few,
    "pipeline": families.pipeline,
    "sweep": families.sweep,
    "bayesian": bayesian.choosing,
    "live": tracking.many,
    "schedules": schedules.schedules,
    "history": history.history,
}
NEED_MLFLOW = {"few", "pipeline", "sweep", "bayesian", "live"}


async def measure(options: argparse.Namespace) -> int:
    chosen = [name for name in SECTIONS if name in (options.sections or SECTIONS)]
    async with servers(bool(NEED_MLFLOW.intersection(chosen)), options.logs) as rig:
        bench, seconds = Bench(rig, options.scale), {}
        await bench.prepare()
        try:
            for name in chosen:
                began = time.monotonic()
                await SECTIONS[name](bench)
                if name != chosen[-1]:
                    await bench.clear()
                seconds[name] = round(time.monotonic() - began)
                print(f"{name}: {seconds[name]} s, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
        finally:
            print(bench.report.table())
    result = {"scale": options.scale, "cores": os.cpu_count(), "seconds": seconds}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(result | {"figures": bench.report.to_json()}, indent=1) + "\n")
    print(f"\nAs JSON: {options.json}")
    return int(any(figure.met is False for figure in bench.report.figures))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default all"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count; targets are for 1")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), help="default %(default)s")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the logs")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if not 0 < options.scale <= 2:
        parser.error("--scale must be above 0 and at most 2")
    return run(measure(options))


if __name__ == "__main__":
    sys.exit(main())
