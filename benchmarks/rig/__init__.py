"""What the benchmark and the soak share: real servers, and a driver that plays everything else."""
