"""Kubeflow's jobs and Katib's Experiments as TrainingRuns: plain data in, plain data and notes out."""
