"""Run the stand-in controllers against the cluster that KUBECONFIG names."""

import argparse
import asyncio
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from trainingrun.sandbox import SandboxError
from trainingrun.sandbox.kube import connect
from trainingrun.sandbox.standin import kueue, trainer
from trainingrun.sandbox.standin.controller import StandIn
from trainingrun.sandbox.standin.crds import FOLDER_VARIABLE, stand_in_crds
from trainingrun.sandbox.standin.replicas import INIT_COMMAND, INIT_IMAGE, WorkerInit


async def serve(kubeconfig: Path, args: argparse.Namespace) -> None:
    async with connect(kubeconfig) as kube:
        await asyncio.gather(
            StandIn(kube, WorkerInit(args.init_image, args.init_command)).run(),
            trainer.run(kube),
            kueue.run(kube),
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m trainingrun.sandbox.standin", description=__doc__)
    parser.add_argument("--init-image", default=INIT_IMAGE, help="image of PyTorch workers' init container")
    parser.add_argument(
        "--init-command", default=INIT_COMMAND, help="its shell command; {master} is the master's name"
    )
    parser.add_argument(
        "--print-crds",
        action="store_true",
        help=f"only print the CRDs: minimal ones, or for PyTorchJob and TFJob those in ${FOLDER_VARIABLE}",
    )
    args = parser.parse_args()
    if not args.print_crds and not os.environ.get("KUBECONFIG"):
        parser.error("set KUBECONFIG to the kubeconfig of a test cluster")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        if args.print_crds:
            print(json.dumps({"apiVersion": "v1", "kind": "List", "items": stand_in_crds()}))
            return
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(Path(os.environ["KUBECONFIG"]), args))
    except SandboxError as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
