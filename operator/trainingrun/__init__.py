"""TrainingRun: a Kubernetes operator that trains a model from one short manifest."""

__version__ = "0.1.0"
