"""Capacity on another cluster, for as long as a pipeline needs it."""
