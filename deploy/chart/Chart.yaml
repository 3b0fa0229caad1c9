apiVersion: v2
name: trainingrun
description: Train a model from one short manifest, and read the MLflow result in kubectl get
version: 0.1.0
appVersion: 0.1.0
# The agent is a native sidecar, and those are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
