"""MNIST with TensorFlow's MultiWorkerMirroredStrategy: alone, or on the workers that TF_CONFIG names.

The loop is written out because Keras 3's `fit` does not support this strategy.
"""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import mnist
import numpy as np
import tensorflow as tf

SHAPES = [(mnist.PIXELS, mnist.HIDDEN), (mnist.HIDDEN,), (mnist.HIDDEN, mnist.DIGITS), (mnist.DIGITS,)]


def scores(weights: Sequence[Any], pixels: Any) -> tf.Tensor:
    hidden = tf.nn.relu(tf.matmul(pixels, weights[0]) + weights[1])
    return tf.matmul(hidden, weights[2]) + weights[3]


class Classifier(tf.Module):
    """The trained network, free of the strategy, for serving."""

    def __init__(self, weights: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.weights = [tf.Variable(array) for array in weights]

    @tf.function(input_signature=[tf.TensorSpec([None, mnist.PIXELS])], autograph=False)
    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        return scores(self.weights, pixels)


def starting_state(seed: int, leads: bool) -> list[np.ndarray]:
    """The number of epochs done, the weights, then their velocities: new, or from the checkpoint."""
    path = mnist.checkpoint_path("checkpoint.npz")
    if leads and path and path.exists():
        with np.load(path) as saved:
            return list(saved.values())
    random = np.random.default_rng(seed)
    weights = [random.uniform(-0.05, 0.05, shape).astype(np.float32) for shape in SHAPES]
    return [np.array(0), *weights, *map(np.zeros_like, weights)]


def save_checkpoint(epoch: int, variables: Sequence[tf.Variable]) -> None:
    if path := mnist.checkpoint_path("checkpoint.npz"):
        with mnist.replacing(path) as file:
            np.savez(file, epoch, *(variable.numpy() for variable in variables))


def save_model(weights: Sequence[np.ndarray], path: str, signature: Any) -> None:
    import mlflow.tensorflow

    # Left out, the requirements are inferred by loading the model in a second Python.
    requirements = [f"tensorflow=={tf.__version__}"]
    mlflow.tensorflow.save_model(
        Classifier(weights), path, signature=signature, pip_requirements=requirements
    )


def train(epochs: int, lr: float, momentum: float, batch_size: int, seed: int = 0, pause: float = 0) -> None:
    flags = argparse.Namespace(
        epochs=epochs, lr=lr, momentum=momentum, batch_size=batch_size, seed=seed, pause=pause
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    leads, world = strategy.extended.should_checkpoint, strategy.num_replicas_in_sync
    training, held_out = mnist.load()
    with strategy.scope():
        # The strategy gives every worker the leader's initial values, and so its checkpoint.
        epochs_done, *variables = (tf.Variable(array) for array in starting_state(flags.seed, leads))
    weights, velocities = variables[: len(SHAPES)], variables[len(SHAPES) :]
    done = int(epochs_done.numpy())

    def gradients(pixels: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        share = slice(tf.distribute.get_replica_context().replica_id_in_sync_group, None, world)
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                labels[share], scores(weights, pixels[share])
            )
            loss = tf.nn.compute_average_loss(losses)
        return list(tape.gradient(loss, weights))

    @tf.function(autograph=False)
    def step(pixels: tf.Tensor, labels: tf.Tensor) -> None:
        parts = strategy.run(gradients, (pixels, labels))
        for weight, velocity, part in zip(weights, velocities, parts, strict=True):
            moved = flags.momentum * velocity + strategy.reduce("SUM", part, axis=None)
            velocity.assign(moved)
            weight.assign_sub(flags.lr * moved)

    report = mnist.Report(flags, world_size=world, start_epoch=done) if leads else None

    def evaluate(epoch: int) -> None:
        if report:
            report.epoch(epoch, scores(weights, held_out.pixels).numpy(), held_out.labels)

    # Also gives a result to an attempt that finds every epoch done.
    evaluate(done)
    for epoch in range(done + 1, flags.epochs + 1):
        # Whole batches: a worker has a replica for each of its GPUs, and each takes its own share.
        for batch in mnist.batches(training, flags, epoch, rank=0, world=1):
            step(*batch)
        if leads:
            save_checkpoint(epoch, variables)
        evaluate(epoch)
        time.sleep(flags.pause)

    if report:
        trained = [weight.numpy() for weight in weights]
        mnist.write_model(lambda path, signature: save_model(trained, path, signature))
        report.finish(trained)
    # A worker that leaves early counts as a failure of the others, so all meet once more.
    tf.function(lambda: strategy.reduce("SUM", strategy.run(tf.ones, ([],)), axis=None), autograph=False)()


if __name__ == "__main__":
    train(**vars(mnist.parse_flags()))
