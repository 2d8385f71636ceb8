{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}.config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: gputui-pool
    app.kubernetes.io/instance: {{ $.Release.Name }}
data: {{ toJson . }}
{{- end }}
