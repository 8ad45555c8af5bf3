{{- define "quoron.monitored" -}}
{{ include "quoron.metadata" (list . "" "node") }}
{{- with .Values.monitoring.labels }}
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "quoron.monitored" . | nindent 2 }}
spec:
  # The peers' Service, which also lists nodes that are not ready.
  selector:
    matchLabels: {{- include "quoron.selector" (list . "node") | nindent 6 }}
  endpoints:
    - port: quoron
      # `namespace` stays Quoron's, so `job` must tell the releases apart.
      honorLabels: true
      relabelings: [{targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ include "quoron.name" . }}"}]
      authorization:
        credentials: {name: {{ include "quoron.secret" . }}, key: metrics-token}
      {{- if ne .Values.tls.source "none" }}
      {{- $secret := include "quoron.clientTlsSecret" . }}
      scheme: https
      tlsConfig:
        serverName: {{ include "quoron.serviceHost" . }}
        ca: {secret: {name: {{ $secret }}, key: ca.crt}}
        {{- if .Values.tls.mutual }}
        cert: {secret: {name: {{ $secret }}, key: tls.crt}}
        keySecret: {name: {{ $secret }}, key: tls.key}
        {{- end }}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "quoron.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "quoron.selector" (list . "executor") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
      relabelings: [{targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ include "quoron.name" . }}"}]
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "quoron.monitored" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quoron.metadata" (list . "dashboard" "node") | nindent 2 }}
    grafana_dashboard: "1"
data:
  quoron.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
