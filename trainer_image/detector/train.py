"""Fine-tunes the detector on the input `data`, and leaves an MLflow model in the folder `model`."""

import argparse
import os
from pathlib import Path

import mlflow.pytorch
import numpy as np
import torch
from mlflow.models import infer_signature

from detector.network import Detector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--lr", type=float, default=0.005)
    flags = parser.parse_args()
    mlflow.log_params(vars(flags))
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with np.load(Path(os.environ["TRAININGRUN_INPUT_DATA"], "train.npz")) as saved:
        images, objects = (torch.from_numpy(saved[key]).to(device).float() for key in ("images", "objects"))
    model = Detector().to(device).eval()
    with torch.no_grad():
        features = torch.cat([model.frozen(batch) for batch in images.split(flags.batch_size)])

    optimizer = torch.optim.AdamW([*model.layer2.parameters(), *model.head.parameters()], fused=True)
    steps = max(len(images) // flags.batch_size, 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, flags.lr, steps * flags.epochs, pct_start=0.15)
    model.train()
    for epoch in range(1, flags.epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(images)).tensor_split(steps):
            loss = model.loss(features[batch], objects[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss={total / steps:.4f}")
        mlflow.log_metric("loss", total / steps, step=epoch)

    # Two images: export would fix a batch dimension of one for good.
    model, example = model.cpu().eval().requires_grad_(False), images[:2].cpu()
    mlflow.pytorch.save_model(
        model,
        os.path.join(os.environ["TRAININGRUN_OUTPUT_DIR"], "model"),
        signature=infer_signature(example.numpy(), model(example).numpy()),
        input_example=example.numpy(),
        serialization_format="pt2",
        pip_requirements=[f"torch=={torch.__version__.split('+')[0]}"],
    )


if __name__ == "__main__":
    main()
