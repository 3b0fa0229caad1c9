"""What the pods run: DDP on gloo, with steps of a fixed duration, as when a GPU sets the pace.

It saves every SAVE_EVERY steps and when it is told to stop. Each stage prints `reached STAGE TIME STEP`.
"""

import os
import signal
import sys
import time
from pathlib import Path


def reached(stage: str, step: int = 0) -> None:
    print("reached", stage, time.time(), step, flush=True)


def main() -> int:
    reached("script")
    import torch
    import torch.distributed as dist

    tracked = os.environ["RANK"] == "0" and "MLFLOW_TRACKING_URI" in os.environ
    if tracked:
        import mlflow

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    dist.init_process_group("gloo")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    if tracked:
        mlflow.start_run()
    reached("group")

    step, steps, every = 0, int(os.environ["STEPS"]), int(os.environ["SAVE_EVERY"])
    folder = os.environ.get("TRAININGRUN_CHECKPOINT_DIR")
    if folder and Path(folder, "last.pt").exists():
        saved = torch.load(Path(folder, "last.pt"))
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    crash = Path(os.environ["SIGNALS"], f"crash-{os.environ.get('TRAININGRUN_ATTEMPT')}")

    while step < steps:
        due = time.monotonic() + float(os.environ["STEP_SECONDS"])
        reached("step", step)
        if dist.get_rank() == 1 and crash.exists():
            raise RuntimeError("The benchmark asked for a crash.")
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(parallel(torch.randn(32, 256)), torch.randint(10, (32,)))
        loss.backward()
        optimizer.step()
        # Only one pod may have been told, and all must stop after the same step.
        stopping = torch.tensor(len(told))
        dist.all_reduce(stopping)
        time.sleep(max(0, due - time.monotonic()))
        reached("stepped", step)
        step += 1
        if folder and dist.get_rank() == 0 and (stopping or step % every == 0):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, Path(folder, "last.pt"))
        if stopping:
            return 128 + signal.SIGTERM
    if tracked:
        mlflow.log_metric("loss", loss.item(), step)
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
