{{- $v := .Values }}
{{- $name := $v.fullnameOverride | default (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- $image := printf "%s:%s" $v.image.repository $v.image.tag }}
{{- /* Both DaemonSets have this one selector, so either adopts the other's orphans. */}}
{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $annotations := merge (dict) $v.podAnnotations }}
{{- if $v.config.map }}
{{- $_ := set $annotations "checksum/config" (toJson $v.config.map | sha256sum) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{- include "metadata" (list $ (print $name "-service-account") true) }}
{{- if $v.config.map }}
---
apiVersion: v1
kind: ConfigMap
{{- include "metadata" (list $ (print $name "-configs") true) }}
data:
  {{- range $key, $text := $v.config.map }}
  {{ $key }}: {{ trimSuffix "\n" $text | toJson }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{- include "metadata" (list $ (print $name "-role") false) }}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{- include "metadata" (list $ (print $name "-role-binding") false) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-role}
subjects: [{kind: ServiceAccount, name: {{ $name }}-service-account, namespace: {{ .Release.Namespace }}}]
{{- range $program := list "nvidia-device-plugin" "mps-control-daemon" }}
{{- $mps := eq $program "mps-control-daemon" }}
{{- $plugin := not $mps }}
---
apiVersion: apps/v1
kind: DaemonSet
{{- include "metadata" (list $ (ternary (print $name "-" $program) $name $mps) true) }}
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  updateStrategy: {{ toJson $v.updateStrategy }}
  template:
    metadata: {labels: {{ toJson $selector }}, annotations: {{ toJson $annotations }}}
    spec:
      serviceAccountName: {{ $name }}-service-account
      securityContext: {}
      {{ ternary "hostPID" "shareProcessNamespace" $mps }}: true
      {{- range $key := list "priorityClassName" "runtimeClassName" "imagePullSecrets" "tolerations" }}
      {{- with get $v $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      affinity: {{ toJson $v.affinity }}
      nodeSelector: {{ merge (ternary (dict "nvidia.com/mps.capable" "true") dict $mps) $v.nodeSelector | toJson }}
      initContainers:
        {{- if $mps }}
        - name: mps-control-daemon-mounts
          image: {{ $image }}
          command: [mps-control-daemon, mount-shm]
          securityContext: {privileged: true}
          volumeMounts: [{name: mps-root, mountPath: /mps, mountPropagation: Bidirectional}]
          {{- with $v.resources }}
          resources: {{ toJson . }}
          {{- end }}
        {{- end }}
        {{- include "config-manager" (dict "name" (print $program "-init") "image" $image "default" $v.config.default "signals" "") }}
      containers:
        {{- $process := ternary "/usr/bin/mps-control-daemon" $program $mps }}
        {{- include "config-manager" (dict "name" (print $program "-sidecar") "image" $image "default" $v.config.default "signals" $process) }}
          {{- if $plugin }}
          securityContext: {{ toJson $v.securityContext }}
          {{- end }}
        - name: {{ $program }}-ctr
          image: {{ $image }}
          imagePullPolicy: IfNotPresent
          command: [{{ $program }}]
          securityContext: {{ ternary (dict "privileged" true) $v.securityContext $mps | toJson }}
          {{- with $v.resources }}
          resources: {{ toJson . }}
          {{- end }}
          env:
            - {name: CONFIG_FILE, value: /config/config.yaml}
            - {name: MIG_STRATEGY, value: {{ $v.migStrategy }}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- if ne $v.migStrategy "none" }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- if $mps }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            {{- else }}
            - {name: MPS_ROOT, value: /run/nvidia/mps}
            - {name: DEVICE_LIST_STRATEGY, value: {{ quote $v.deviceListStrategy }}}
            {{- if kindIs "bool" $v.failOnInitError }}
            - {name: FAIL_ON_INIT_ERROR, value: {{ quote $v.failOnInitError }}}
            {{- end }}
            {{- with $v.nvidiaDriverRoot }}
            - {name: NVIDIA_DRIVER_ROOT, value: {{ . }}}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: available-configs, mountPath: /available-configs}
            - {name: config, mountPath: /config}
            - {name: mps-root, mountPath: /mps}
            - {name: mps-shm, mountPath: /dev/shm}
            {{- if $plugin }}
            - {name: kubelet-device-plugins-dir, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cdi-root, mountPath: /var/run/cdi}
            {{- if $v.nvidiaDriverRoot }}
            - {name: driver-root, mountPath: /driver-root, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: available-configs, configMap: {name: {{ $v.config.name | default (print $name "-configs") }}}}
        - {name: config, emptyDir: {}}
        - {name: mps-root, hostPath: {path: /run/nvidia/mps, type: DirectoryOrCreate}}
        - {name: mps-shm, hostPath: {path: /run/nvidia/mps/shm}}
        {{- if $plugin }}
        - {name: kubelet-device-plugins-dir, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: cdi-root, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        {{- with $v.nvidiaDriverRoot }}
        - {name: driver-root, hostPath: {path: {{ . }}, type: Directory}}
        {{- end }}
        {{- end }}
{{- end }}
