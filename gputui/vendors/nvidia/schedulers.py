"""Stacks that share NVIDIA's cards through a scheduler of their own: HAMi, Volcano and KAI."""

HAMI_REGISTER = "hami.io/node-nvidia-register"
VOLCANO_REGISTER = "volcano.sh/node-vgpu-register"
KAI_FRACTION, KAI_MEMORY = KAI_ANNOTATIONS = ("gpu-fraction", "gpu-memory")
