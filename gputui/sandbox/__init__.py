"""A real control plane on loopback, with simulated kubelets and cards."""
