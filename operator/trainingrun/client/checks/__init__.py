"""The checks of `doctor` that concern other projects: Kubeflow, Trainer, JobSet and Kueue."""
