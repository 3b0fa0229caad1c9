"""Digit classifiers: a small network trained from scratch, or a new head on a pretrained backbone."""
