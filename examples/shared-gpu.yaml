# Three classifiers train at once, each on a Kiwi vGPU of the same card. It needs no set-up.
apiVersion: trainingrun.dev/v1alpha1
kind: TrainingRun
metadata:
  name: shared-gpu
spec:
  image: trainingrun/trainer
  command: [python, -m, classifier.train]
  gpu: {class: kiwi, count: 1}
  placement:
    colocate: {group: shared-gpu}  # Kiwi has one card on each node, so one node means one card
  steps:
    - name: load
      command: [python, -m, classifier.load]
      parameters: {images: 1600}
      gpu: {count: 0}

    - name: small
      parameters: {epochs: 30}
      inputs: [{name: data, step: load}]

    - name: resnet
      parameters: {backbone: microsoft/resnet-50, epochs: 30}
      inputs: [{name: data, step: load}]

    - name: dinov2
      parameters: {backbone: facebook/dinov2-small, epochs: 30, lr: 0.01}
      inputs: [{name: data, step: load}]
