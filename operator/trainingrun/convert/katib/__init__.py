"""A Katib Experiment as a sweep."""
