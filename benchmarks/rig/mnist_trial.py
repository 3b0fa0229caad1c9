"""One trial of the MNIST comparison: the reference trainers' network and data, in NumPy.

It follows the tests' trainer_prelude.py, which gives it PARAMETERS and log_metric. PyTorch and MLflow's client
would take several times longer to import than this takes to train.
"""

# ruff: noqa: F821
import argparse

import mnist
import numpy as np

flags = argparse.Namespace(**PARAMETERS)
training, held_out = mnist.load()
chance = np.random.default_rng(flags.seed)
weights = [
    chance.normal(0, mnist.PIXELS**-0.5, (mnist.PIXELS, flags.hidden)).astype(np.float32),
    np.zeros(flags.hidden, np.float32),
    chance.normal(0, flags.hidden**-0.5, (flags.hidden, mnist.DIGITS)).astype(np.float32),
    np.zeros(mnist.DIGITS, np.float32),
]
speeds = [np.zeros_like(each) for each in weights]
np.seterr(all="ignore")  # some trials diverge


def forward(pixels):
    hidden = np.maximum(pixels @ weights[0] + weights[1], 0)
    return hidden, hidden @ weights[2] + weights[3]


def gradients(batch):
    hidden, scores = forward(batch.pixels)
    error = np.exp(scores - scores.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(error)), batch.labels] -= 1
    error /= len(error)
    inner = error @ weights[2].T * (hidden > 0)
    return batch.pixels.T @ inner, inner.sum(axis=0), hidden.T @ error, error.sum(axis=0)


for epoch in range(1, flags.epochs + 1):
    due = time.monotonic() + flags.epoch_seconds
    for batch in mnist.batches(training, flags, epoch, 0, 1):
        for weight, speed, gradient in zip(weights, speeds, gradients(batch), strict=True):
            speed *= flags.momentum
            speed += gradient
            weight -= flags.lr * speed
    time.sleep(max(0, due - time.monotonic()))
    # Counted here, so that an epoch counts even if the trial is stopped before MLflow has it.
    with open(os.path.join(os.environ["TEST_SIGNALS"], f"{flags.sweep}.epochs"), "a") as tally:
        tally.write(f"{len(training.labels) // flags.batch_size}\n")
    log_metric(
        "accuracy", float(np.mean(forward(held_out.pixels)[1].argmax(axis=1) == held_out.labels)), epoch
    )
