"""A Kubeflow Trainer v2 TrainJob, laid over its runtime."""
