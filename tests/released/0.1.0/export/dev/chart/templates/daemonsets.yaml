{{- range $role, $own := .Values.daemonSets }}
{{- $labels := dict "app.kubernetes.io/name" "gputui-pool" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $role }}
{{- $annotations := deepCopy $.Values.podAnnotations }}
{{- if $.Values.config }}
{{- /* Plugins read their config once, so an edit has to change the pod template. */}}
{{- $_ := set $annotations "checksum/config" (toJson $.Values.config | sha256sum | trunc 16) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  updateStrategy:
    type: {{ $.Values.updateStrategy }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- toYaml $own | nindent 6 }}
      {{- with $.Values.pod }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
