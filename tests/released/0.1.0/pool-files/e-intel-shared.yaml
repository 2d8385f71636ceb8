# E: Intel's plugin, shared, without its operator or Node Feature Discovery.
version: 1
pools:
  - name: media
    vendor: intel
    selector: {example.com/role: media}
    tolerations:
      - {key: dedicated, value: media, effect: NoSchedule}
    sharing: {mode: time-slicing, replicas: 10}
    options: {allocationPolicy: balanced, monitoring: true, logLevel: 2}
