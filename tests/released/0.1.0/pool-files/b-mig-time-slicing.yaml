# B: plugin v0.16.2 with MIG strategy mixed. Each card that is not partitioned counts twice.
version: 1
pools:
  - name: mig
    vendor: nvidia
    nodes: [mig-mixed]
    image: nvcr.io/nvidia/k8s-device-plugin:v0.16.2
    sharing: {mode: time-slicing, replicas: 2}
    options:
      migStrategy: mixed
      failOnInitError: false
