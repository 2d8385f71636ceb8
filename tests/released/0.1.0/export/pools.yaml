version: 1
pools:
- name: dev
  vendor: nvidia
  nodes:
  - a
  sharing:
    mode: time-slicing
    replicas: 3
