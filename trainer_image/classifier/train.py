"""Trains on the input `data`, with a checkpoint after each epoch. Leaves weights.safetensors."""

import argparse
import os
from pathlib import Path

import mlflow
import mnist
import numpy as np
import torch
from safetensors.torch import save_file

from classifier import networks


def read(name: str, device: torch.device) -> list[torch.Tensor]:
    with np.load(Path(os.environ["TRAININGRUN_INPUT_DATA"], f"{name}.npz")) as saved:
        return [torch.from_numpy(saved[key]).to(device) for key in ("images", "labels")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backbone", help="a model on Hugging Face; without one, the small network is trained"
    )
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=50)
    parser.add_argument("--lr", type=float, default=0.002)
    flags = parser.parse_args()
    mlflow.log_params(vars(flags))
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    (inputs, labels), (test_inputs, test_labels) = read("train", device), read("test", device)
    if flags.backbone:
        # The backbone is frozen, so one pass through it serves every epoch.
        inputs, test_inputs = map(networks.Backbone(flags.backbone, device), (inputs, test_inputs))
    model = (networks.head(inputs.shape[1]) if flags.backbone else networks.small()).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), flags.lr)

    done, checkpoint = 0, Path(os.environ["TRAININGRUN_CHECKPOINT_DIR"], "checkpoint.pt")
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]
    mlflow.log_param("start_epoch", done)

    @torch.no_grad()
    def evaluate(epoch: int) -> None:
        accuracy = (model.eval()(test_inputs).argmax(dim=1) == test_labels).float().mean().item()
        print(f"epoch {epoch}: accuracy={accuracy:.4f}")
        mlflow.log_metric("accuracy", accuracy, step=epoch)

    # Also gives a result to an attempt that finds every epoch done.
    evaluate(done)
    for epoch in range(done + 1, flags.epochs + 1):
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(epoch))
        for batch in order.tensor_split(max(len(order) // flags.batch_size, 1)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model.train()(inputs[batch]), labels[batch]).backward()
            optimizer.step()
        with mnist.replacing(checkpoint) as file:
            torch.save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, file
            )
        evaluate(epoch)

    weights = Path(os.environ["TRAININGRUN_OUTPUT_DIR"], "weights.safetensors")
    save_file(model.state_dict(), weights, metadata={"backbone": flags.backbone or ""})


if __name__ == "__main__":
    main()
