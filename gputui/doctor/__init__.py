"""Why GPUs are missing: checks on nodes and their pods."""
