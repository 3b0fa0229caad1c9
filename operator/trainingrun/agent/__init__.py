"""Runs in pods and in the CLI: moves code, inputs, checkpoints and outputs.

Every pod of a run with storage starts this twice, so nothing here imports pydantic, kopf or kubernetes.
"""
