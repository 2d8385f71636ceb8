# A: one NVIDIA machine, known by its address, without Node Feature Discovery; NVIDIA's own chart.
version: 1
pools:
  - name: homelab
    vendor: nvidia
    nodes: [192.0.2.20]
    chart: official
