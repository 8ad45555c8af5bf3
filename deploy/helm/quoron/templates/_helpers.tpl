{{- define "quoron.name" -}}
{{- (contains "quoron" .Release.Name | ternary .Release.Name (printf "%s-quoron" .Release.Name)) -}}
{{- end }}

{{- define "quoron.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "quoron.release" -}}
app.kubernetes.io/name: quoron
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT), as the next does. */}}
{{- define "quoron.selector" -}}
{{ include "quoron.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "quoron.labels" -}}
{{ include "quoron.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ SUFFIX COMPONENT). */}}
{{- define "quoron.metadata" -}}
{{- $ := first . -}}
name: {{ include "quoron.name" $ }}{{ with index . 1 }}-{{ . }}{{ end }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- include "quoron.labels" (list $ (last .)) | nindent 2 }}
{{- end }}

{{- define "quoron.serviceHost" -}}
{{ include "quoron.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "quoron.peerDomain" -}}
{{ include "quoron.name" . }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "quoron.peers" -}}
{{- range $ordinal := until (int .Values.replicas) -}}
{{ if $ordinal }},{{ end }}{{ include "quoron.name" $ }}-{{ $ordinal }}.{{ include "quoron.peerDomain" $ }}
{{- end }}
{{- end }}

{{/* What the nodes' certificate is for, as a JSON list. Probes dial localhost. */}}
{{- define "quoron.certificateNames" -}}
{{- $name := include "quoron.name" . -}}
{{- $service := list $name (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s.svc" $name .Release.Namespace) -}}
{{- $own := list (include "quoron.serviceHost" .) (printf "*.%s" (include "quoron.peerDomain" .)) "localhost" -}}
{{ concat $service $own .Values.tls.extraNames | toJson }}
{{- end }}

{{- define "quoron.secret" -}}
{{ .Values.secrets.existingSecret | default (printf "%s-secrets" (include "quoron.name" .)) }}
{{- end }}

{{- define "quoron.nodeTlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "quoron.name" .)) }}
{{- end }}

{{/* Without mutual TLS, a client takes only ca.crt from it. */}}
{{- define "quoron.clientTlsSecret" -}}
{{- if .Values.tls.mutual -}}
{{ .Values.tls.existingClientSecret | default (printf "%s-client-tls" (include "quoron.name" .)) }}
{{- else -}}
{{ include "quoron.nodeTlsSecret" . }}
{{- end }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "quoron.secretEnv" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ last . }}}
{{- end }}

{{/* Takes (list $ HAS_OWN_CERTIFICATE). */}}
{{- define "quoron.commonEnv" -}}
- {name: QUORON_LOG_FORMAT, value: {{ (first .).Values.logFormat }}}
{{- if ne (first .).Values.tls.source "none" }}
- {name: QUORON_TLS_CA, value: /etc/quoron/tls/ca.crt}
{{- if last . }}
- {name: QUORON_TLS_CERT, value: /etc/quoron/tls/tls.crt}
- {name: QUORON_TLS_KEY, value: /etc/quoron/tls/tls.key}
{{- end }}
{{- end }}
{{- end }}

{{- define "quoron.clientTlsVolume" -}}
- name: tls
{{- if eq .Values.tls.source "none" }}
  emptyDir: {}
{{- else }}
  secret:
    secretName: {{ include "quoron.clientTlsSecret" . }}
    {{- if not .Values.tls.mutual }}
    items: [{key: ca.crt, path: ca.crt}]
    {{- end }}
{{- end }}
{{- end }}

{{- define "quoron.pod" -}}
# Kubernetes would otherwise set variables that begin with QUORON_.
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "quoron.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "quoron.container" -}}
image: {{ include "quoron.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "quoron.restricted" . }}
{{- end }}

{{/* A pod that runs one `quoron` command once the cluster serves. Takes (list $ ARGUMENTS VOLUME_OR_NIL). */}}
{{- define "quoron.task" -}}
{{- $ := first . -}}
{{- $volume := last . -}}
{{ include "quoron.pod" $ }}
automountServiceAccountToken: false
restartPolicy: Never
nodeSelector: {{ toJson $.Values.nodeSelector }}
tolerations: {{ toJson $.Values.tolerations }}
{{- range $kind, $arguments := dict "initContainers" (list "health" "--wait" "4m") "containers" (index . 1) }}
{{ $kind }}:
  - name: {{ eq $kind "containers" | ternary "task" "wait" }}
    {{- include "quoron.container" $ | nindent 4 }}
    command: {{ prepend $arguments "quoron" | toJson }}
    terminationMessagePolicy: FallbackToLogsOnError
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    env:
      - {name: QUORON_SERVER, value: {{ include "quoron.serviceHost" $ }}}
      {{- include "quoron.secretEnv" (list "QUORON_TOKEN" (include "quoron.secret" $) "root-token") | nindent 6 }}
      {{- include "quoron.commonEnv" (list $ $.Values.tls.mutual) | nindent 6 }}
    volumeMounts:
      - {name: tls, mountPath: /etc/quoron/tls, readOnly: true}
      {{- if $volume }}
      - {name: files, mountPath: /files}
      {{- end }}
{{- end }}
volumes:
  {{- include "quoron.clientTlsVolume" $ | nindent 2 }}
  {{- with $volume }}
  - {{ set . "name" "files" | toJson }}
  {{- end }}
{{- end }}
