"""Plans for a pool that is delivered through the GPU Operator or someone's Helm release of NVIDIA's chart."""
