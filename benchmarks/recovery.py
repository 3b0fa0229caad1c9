"""Times a real two-node PyTorch run from a fault to its next step, and measures its goodput under evictions.

docs/reference/performance.md has the method. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import signal
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from restarts import clusters, goodput, starts
from restarts.results import Results

SECTIONS = ("starts", "goodput")


def measure(options: argparse.Namespace) -> int:
    results, sections = Results(), options.sections or SECTIONS
    engines = options.engine or starts.ENGINES
    with clusters.cluster(options.cluster, options.sandbox) as cluster:
        try:
            if "starts" in sections:
                starts.measure(cluster, results, engines, options.rounds)
            if "goodput" in sections:
                goodput.measure(cluster, results, engines[0], options.minutes)
        finally:
            print(results)
    setting = {"kubelets": cluster.has_kubelets, "cores": os.cpu_count()}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(setting | results.samples, indent=1) + "\n")
    print(f"\nAs JSON: {options.json}")
    return int(not all(each.met for each in results.targets))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="starts or goodput; default both")
    parser.add_argument("--engine", action="append", choices=starts.ENGINES, help="goodput takes the first")
    parser.add_argument("--rounds", type=int, default=3, help="of starts; default %(default)s")
    parser.add_argument("--minutes", type=float, default=10, help="of goodput; default %(default)s")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--sandbox", action="store_true", help="even where real kubelets can run")
    where.add_argument(
        "--cluster", type=Path, help="the folder of a kubelet cluster, whose timings it resets"
    )
    parser.add_argument("--json", type=Path, default=Path("build/recovery.json"), help="default %(default)s")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.rounds < 1 or not 3 <= options.minutes <= 60:
        parser.error("--rounds must be 1 or more, and --minutes from 3 to 60")
    # So that the cluster is taken down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    return measure(options)


if __name__ == "__main__":
    sys.exit(main())
