# Tunes TensorFlow MNIST on a chief and a worker, and registers the best model. Set-up and serving: docs/how-to/examples.md.
apiVersion: trainingrun.dev/v1alpha1
kind: TrainingRun
metadata:
  name: train-here-serve-there
spec:
  framework: TensorFlow
  image: tensorflow/tensorflow:2.20.0  # a stock image: nothing is built
  code:
    configMapName: mnist-code
    requirements: [mlflow, mlxtend]
  command: [python, train_tf.py]
  parameters: {epochs: 20}
  nodes: 2
  resources:  # the namespace's quota refuses a pod without these
    requests: {cpu: 1}
    limits: {memory: 2Gi}
  sweep:
    strategy: Bayesian
    parameters:
      - {name: lr, min: 0.001, max: 0.3, scale: Log}
      - {name: momentum, min: 0.5, max: 0.9, step: 0.1}
      - {name: batch-size, min: 20, max: 100, type: Integer, step: 20}
    objective: {metric: accuracy, direction: Maximize, goal: 0.96}
    earlyStopping: {rule: Halving, minSteps: 2}  # a step is an epoch
    maxTrials: 14
    parallelism: 2
  gates: [{metric: accuracy, min: 0.9}]
  register: {name: mnist-tf, alias: best}
