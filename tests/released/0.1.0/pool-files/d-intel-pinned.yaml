# D: Intel's plugin at a pinned version. Before 0.28.0 it comes with its init container.
version: 1
pools:
  - name: intel
    vendor: intel
    selector: {intel.feature.node.kubernetes.io/gpu: "true"}
    image: docker.io/intel/intel-gpu-plugin:0.24.0
