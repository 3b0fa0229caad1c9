"""The `trainingrun` command, also installed as `kubectl-trainingrun`."""
