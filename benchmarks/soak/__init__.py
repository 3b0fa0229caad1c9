"""The parts of `make chaos`."""
