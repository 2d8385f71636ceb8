"""Carrying out a plan through the GPU Operator or someone's Helm release."""
