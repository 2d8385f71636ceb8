{{/* The metadata of an object. Takes the root context, the object's name, and whether it is in a namespace. */}}
{{- define "metadata" }}
{{- $root := index . 0 }}
metadata:
  name: {{ index . 1 }}
  {{- if index . 2 }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels:
    app.kubernetes.io/name: {{ $root.Chart.Name }}
    app.kubernetes.io/instance: {{ $root.Release.Name }}
    app.kubernetes.io/version: {{ quote $root.Chart.AppVersion }}
    app.kubernetes.io/managed-by: Helm
    helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version }}
{{- end }}

{{/* A container that links the node's config into /config. With a process to signal it stays on, as a sidecar. */}}
{{- define "config-manager" }}
        - name: {{ .name }}
          image: {{ .image }}
          command: [config-manager]
          env:
            - {name: ONESHOT, value: {{ empty .signals | quote }}}
            - {name: KUBECONFIG, value: ""}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_LABEL, value: nvidia.com/device-plugin.config}
            - {name: CONFIG_FILE_SRCDIR, value: /available-configs}
            - {name: CONFIG_FILE_DST, value: /config/config.yaml}
            - {name: DEFAULT_CONFIG, value: {{ toJson .default }}}
            - {name: FALLBACK_STRATEGIES, value: "named,single"}
            - {name: SEND_SIGNAL, value: {{ empty .signals | not | quote }}}
            - {name: SIGNAL, value: "{{ if .signals }}1{{ end }}"}
            - {name: PROCESS_TO_SIGNAL, value: "{{ .signals }}"}
          volumeMounts:
            - {name: available-configs, mountPath: /available-configs}
            - {name: config, mountPath: /config}
{{- end }}
