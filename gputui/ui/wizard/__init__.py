"""The steps from a bare cluster to schedulable GPUs."""
