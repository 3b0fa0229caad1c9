# What `make demo` trains: PyTorch DDP on two nodes, on 4,000 MNIST images, scored on 1,000 others.
apiVersion: trainingrun.dev/v1alpha1
kind: TrainingRun
metadata:
  name: mnist
spec:
  image: trainingrun/trainer
  command: [python, train.py]
  parameters:
    epochs: 8
    lr: 0.03
    pause: 0.5  # seconds after each epoch, so that there is something to watch
  nodes: 2
  gates:
    - {metric: accuracy, min: 0.9}
  register: {name: mnist, alias: candidate}
