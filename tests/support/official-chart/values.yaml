image: {repository: nvcr.io/nvidia/k8s-device-plugin, tag: v0.20.0}
updateStrategy: {type: RollingUpdate}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]
        - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: system-node-critical
migStrategy: none
deviceListStrategy: envvar
nodeSelector: {}
podAnnotations: {}
securityContext: {}
