# C: AKS, where the driver is present and the plugin is not. The taint sku=gpu is tolerated by itself.
version: 1
pools:
  - name: aks
    vendor: nvidia
    selector: {accelerator: nvidia}
    # Put your mirror and the image's digest here.
    image: mirror.example/nvidia/k8s-device-plugin@sha256:0000000000000000000000000000000000000000000000000000000000000000
    # Only where the plugin is Ready and logs "No devices found".
    privileged: true
    options:
      failOnInitError: false
      env: {NVIDIA_DRIVER_CAPABILITIES: all}
