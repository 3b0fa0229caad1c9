"""MNIST with PyTorch DistributedDataParallel: alone, one process per node, or under torchrun.

A resumed run ends with the same weights, bit for bit, as one that was never interrupted.
"""

import os
import time
from typing import Any

import mnist
import numpy as np
import torch
import torch.distributed as dist
from torch import nn


def join() -> tuple[int, int, torch.device]:
    """This process's rank, the number of processes, and its device."""
    # The network is too small to gain from more threads, and their number would change the sums.
    torch.set_num_threads(1)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return 0, 1, device
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return dist.get_rank(), dist.get_world_size(), device


def restore(model: nn.Module, optimizer: torch.optim.Optimizer, rank: int) -> int:
    """Load the leader's checkpoint on every rank, and return the number of epochs done."""
    path = mnist.checkpoint_path("checkpoint.pt")
    shared: list[Any] = [None]
    if rank == 0 and path and path.exists():
        shared[0] = torch.load(path, map_location="cpu", weights_only=True)
    if dist.is_initialized():
        dist.broadcast_object_list(shared)
    if (state := shared[0]) is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["epoch"])


def save_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer, epoch: int) -> None:
    if path := mnist.checkpoint_path("checkpoint.pt"):
        with mnist.replacing(path) as file:
            torch.save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, file
            )


def parallelise(model: nn.Module, device: torch.device) -> nn.Module:
    if not dist.is_initialized():
        return model
    parallel = nn.parallel.DistributedDataParallel(model)
    # DDP rearranges its gradient buckets after the first backward pass, which changes the order of the
    # sums. Getting that over with makes the first step after a resume like any other.
    parallel(torch.zeros(1, mnist.PIXELS, device=device)).sum().backward()
    return parallel


def save_model(model: nn.Module, path: str, signature: Any) -> None:
    import mlflow.pytorch

    mlflow.pytorch.save_model(
        model.cpu().eval(),
        path,
        signature=signature,
        # Two rows: export would fix a batch dimension of one for good.
        input_example=np.zeros((2, mnist.PIXELS), np.float32),
        serialization_format="pt2",
        # Left out, these are inferred by loading the model in a second Python.
        pip_requirements=[f"torch=={torch.__version__.split('+')[0]}"],
    )


def main() -> None:
    flags = mnist.parse_flags()
    rank, world, device = join()
    training, held_out = mnist.load()
    torch.manual_seed(flags.seed)
    model = nn.Sequential(
        nn.Linear(mnist.PIXELS, mnist.HIDDEN), nn.ReLU(), nn.Linear(mnist.HIDDEN, mnist.DIGITS)
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=flags.lr, momentum=flags.momentum)
    done = restore(model, optimizer, rank)
    parallel = parallelise(model, device)
    report = (
        mnist.Report(flags, world_size=world, device=device.type, start_epoch=done) if rank == 0 else None
    )

    def evaluate(epoch: int) -> None:
        if report:
            with torch.no_grad():
                scores = model(torch.from_numpy(held_out.pixels).to(device))
            report.epoch(epoch, scores.cpu().numpy(), held_out.labels)

    # Also gives a result to an attempt that finds every epoch done.
    evaluate(done)
    for epoch in range(done + 1, flags.epochs + 1):
        for batch in mnist.batches(training, flags, epoch, rank, world):
            pixels, labels = (torch.from_numpy(array).to(device) for array in batch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(pixels), labels).backward()
            optimizer.step()
        if rank == 0:
            save_checkpoint(model, optimizer, epoch)
        evaluate(epoch)
        time.sleep(flags.pause)

    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
    if report:
        mnist.write_model(lambda path, signature: save_model(model, path, signature))
        report.finish(tensor.cpu().numpy() for tensor in model.state_dict().values())


if __name__ == "__main__":
    main()
