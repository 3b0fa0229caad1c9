"""The operator process: every read from and write to the cluster."""
