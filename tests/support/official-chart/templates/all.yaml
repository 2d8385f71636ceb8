{{- $v := .Values }}
{{- $name := $v.fullnameOverride }}
{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}-account}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}-configs}
data: {{ toJson $v.config.map }}
{{- range $program := list "nvidia-device-plugin" "mps-control-daemon" }}
{{- $mps := eq $program "mps-control-daemon" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ $name }}{{ if $mps }}-mps-control-daemon{{ end }}}
spec:
  selector: {matchLabels: {{ toJson $labels }}}
  updateStrategy: {{ toJson $v.updateStrategy }}
  template:
    metadata: {labels: {{ toJson $labels }}, annotations: {{ toJson $v.podAnnotations }}}
    spec:
      serviceAccountName: {{ $name }}-account
      priorityClassName: {{ toJson $v.priorityClassName }}
      {{- with $v.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      affinity: {{ toJson $v.affinity }}
      tolerations: {{ toJson $v.tolerations }}
      nodeSelector: {{ merge (ternary (dict "nvidia.com/mps.capable" "true") dict $mps) $v.nodeSelector | toJson }}
      containers:
        - name: main
          image: {{ $v.image.repository }}:{{ $v.image.tag }}
          command: [{{ $program }}]
          securityContext: {{ ternary (dict "privileged" true) $v.securityContext $mps | toJson }}
          env:
            - {name: CONFIG_FILE, value: /config/default}
            - {name: MPS_ROOT, value: /run/nvidia/mps}
            - {name: MIG_STRATEGY, value: {{ $v.migStrategy }}}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: mps, mountPath: /mps}
            {{- if not $mps }}
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-configs}}
        - {name: mps, hostPath: {path: /run/nvidia/mps}}
        {{- if not $mps }}
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
        {{- end }}
{{- end }}
