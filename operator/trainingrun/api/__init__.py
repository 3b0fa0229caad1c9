"""The TrainingRun API: spec, status, defaults, hashes and the CRD. Pure."""
