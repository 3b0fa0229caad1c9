"""Writes MNIST to the output folder, as train.npz and test.npz."""

import argparse
import os
from pathlib import Path

import mnist
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images", type=int, default=4000, help="to train on; a quarter as many are for tests"
    )
    count = parser.parse_args().images
    output = Path(os.environ["TRAININGRUN_OUTPUT_DIR"])
    for name, part, size in zip(("train", "test"), mnist.load(), (count, count // 4), strict=True):
        images, labels = part.pixels[:size].reshape(-1, 1, 28, 28), part.labels[:size]
        np.savez_compressed(output / f"{name}.npz", images=images, labels=labels)
        print(f"{name}: {len(labels)} images")


if __name__ == "__main__":
    main()
