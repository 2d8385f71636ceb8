# A stand-in, written for these tests, that takes the same values as NVIDIA's chart and selects nodes alike.
apiVersion: v2
name: nvidia-device-plugin
version: 0.20.0
